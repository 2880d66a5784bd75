//! Stado's agent: host capacity, the job runner, logs, checkpoints and outputs.
//!
//! This crate is internal to Stado, and has no stable API.
//!
//! One task, in `agent`, holds what the coordinator is told. The link, each attempt and the GPU
//! probe are tasks beside it, and whatever takes time in step with a folder's size runs on a
//! blocking thread.
#![doc(hidden)]

mod absence;
mod agent;
mod boot;
mod checkpoint;
mod content;
mod delivery;
mod download;
mod folder;
mod funding;
mod host;
mod inputs;
mod job;
mod kept;
mod link;
mod linux;
mod notice;
mod process;
mod recovery;
mod results;
mod scratch;
mod temp_dirs;
mod trouble;
mod workdir;

use std::io;
use std::path::{Path, PathBuf};

pub use linux::use_builtin_resolver;

/// How the agent reaches its coordinator.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Route {
    /// The coordinator's Unix socket on this host.
    Socket(PathBuf),
    /// Pinned TLS, as the enrolment in the agent's folder says.
    Enrolled,
}

#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    #[error("another agent is already running in this folder; its process id is in agent.lock")]
    AlreadyRunning,
    #[error("cannot use {}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("{} is not an enrolment: {reason}; run the startup script again", path.display())]
    Enrolment { path: PathBuf, reason: String },
    #[error("cannot start the agent: {0}")]
    System(io::Error),
}

impl AgentError {
    fn file(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::File { path: path.to_owned(), cause }
    }
}

/// Runs jobs in `dir` until the agent is dismissed or signalled or, on a socket, its coordinator
/// has gone and no job runs.
///
/// It must be the whole of its process, with no other thread yet, since it sets the environment,
/// handles signals and reaps every child.
pub async fn run(dir: PathBuf, route: Route) -> Result<(), AgentError> {
    let folder = folder::Folder::lock(&dir)?;
    if route == Route::Enrolled {
        use_builtin_resolver();
    }
    let endpoint = link::Endpoint::new(route, &folder)?;
    boot::prepare(folder.root());
    agent::run(&folder, endpoint).await
}
