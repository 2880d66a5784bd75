//! How a job's command is started, watched and stopped.
//!
//! A new runtime is a module beside [`process`] that implements [`Runtime`] and [`Execution`], and
//! is listed in [`select`] and [`Handle`].

mod process;
pub mod shell;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use stado_model::{Command, Outcome};
use tokio::net::unix::pipe::Receiver;

pub use self::process::{Children, ProcessTree};
use crate::data::mounts::Bind;
use crate::environment::Environment;

/// The runtime that this machine's jobs run in.
pub fn select(children: Children) -> Arc<dyn Runtime> {
    Arc::new(process::ProcessRuntime { children })
}

#[async_trait]
pub trait Runtime: Send + Sync {
    /// Starts a command, and returns it with the pipe that it prints to.
    fn start(
        &self,
        launch: &Launch,
        binds: &[Bind],
    ) -> Result<(Box<dyn Execution>, Receiver), StartError>;

    /// The `sh` script by which `stado ssh` enters a job. It runs its arguments, or else a shell.
    fn exec_script(&self, workdir: &Path, environment: &Environment) -> Vec<u8>;

    /// The files that jobs have open for writing, by their paths on this machine. It blocks.
    fn files_open_for_writing(&self) -> Vec<PathBuf>;

    /// Stops the jobs that an earlier run of the agent left running. Their folders are in
    /// `attempts_dir`, by which a job is also found if its handle was never recorded.
    async fn stop_leftovers(&self, handles: &[Handle], attempts_dir: &Path);
}

/// A started command, with everything that it starts. Dropping it stops nothing.
#[async_trait]
pub trait Execution: Send + Sync {
    fn handle(&self) -> Handle;

    /// Waits for the command itself to exit. It is safe to cancel.
    async fn wait(&mut self) -> Outcome;

    /// After the command has exited, lets a `tee` or a `gzip` finish writing its last output.
    /// Returns the names of the programs that still run, or `None` if nothing is left to stop.
    async fn drain(&mut self) -> Option<Vec<String>>;

    /// Pauses everything until [`stop`](Self::stop) is called.
    fn freeze(&self);

    /// Sends SIGTERM, and SIGKILL after a grace period. Returns whether SIGKILL was needed.
    async fn stop(&mut self) -> bool;

    /// Whether the command exited with 0, or the programs that handled its SIGTERM did.
    fn has_exited_cleanly(&self) -> bool;

    /// Whether the kernel's out-of-memory killer has acted since the command started.
    fn had_oom_kill(&self) -> bool;
}

/// A job's or a setup's command, ready to start.
pub struct Launch {
    pub command: Command,
    pub workdir: PathBuf,
    pub environment: Environment,
    /// How to run `command` if it is a shell script.
    pub shell: shell::Options,
}

/// What is recorded of an execution, so that a later run of the agent can stop it.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum Handle {
    Process(process::Leader),
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// The job's own fault, with the exit code that a shell would give.
    #[error("{program}: {problem}")]
    Program { program: String, problem: &'static str, code: i32 },
    #[error("cannot start the job: {0}")]
    System(#[from] io::Error),
}
