//! One attempt, from waiting for its working folder to its report.

mod command;
mod log;
mod mask;

use std::fs;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::WaitStatus;
use stado_api::archive::pack_outputs;
use stado_core::Size;
use stado_model::{AttemptId, JobSpec, Outcome, Report, SecretValues};
use tokio::net::unix::pipe::Receiver;
use tokio::sync::watch;

use self::command::Launch;
pub use self::command::shell;
pub use self::log::Log;
use crate::folder::{AttemptFiles, Note};
use crate::host::{self, Gpus};
use crate::process::{Children, Tree};
use crate::workdir::Workdir;
use crate::{linux, scratch, trouble};

pub const OUTPUT_VARIABLE: &str = "STADO_OUTPUT_DIR";
/// How long what a job left running may go on before it is stopped. A `tee` that carries the
/// job's last lines needs a moment.
const LINGER: Duration = Duration::from_millis(250);
const MOST_SKIPPED_LINES: usize = 20;

/// What the agent wants of an attempt. It only ever moves down this list.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Order {
    Run,
    /// End it, and keep what it left.
    Stop,
    /// End it: nobody wants what it left.
    Abandon,
}

pub struct Job {
    pub id: AttemptId,
    pub spec: Arc<JobSpec>,
    pub gpus: Vec<u32>,
    pub secrets: SecretValues,
    /// Those of the agent's variables that hold the machine's own key.
    pub hidden_variables: Vec<String>,
    pub files: AttemptFiles,
    pub order: watch::Receiver<Order>,
}

impl Job {
    pub async fn run(
        self,
        mut workdir: Workdir,
        mut log: Log,
        children: Children,
        gpus: Gpus,
    ) -> Report {
        log.hide(&self.secrets);
        let ready = tokio::select! {
            biased;
            () = self.told_to_end() => Err(Outcome::Cancelled),
            ready = workdir.ready() => ready.map_err(Outcome::Broke),
        };
        let mut outcome = match ready {
            Ok(workdir) => self.execute(workdir, &mut log, &children).await,
            Err(outcome) => outcome,
        };
        // A job that fills the disk dies of its own error, which there may be no room to log.
        if matches!(outcome, Outcome::Exited(1..) | Outcome::Signalled(_))
            && host::disk(self.files.root()).is_some_and(|(_, free)| free == Size::ZERO)
        {
            let reason = outcome.reason().unwrap_or_default();
            outcome = Outcome::Broke(format!("disk full, and the job ended with {reason}"));
        }
        let mut output_bytes = 0;
        if *self.order.borrow() != Order::Abandon {
            match self.collect(&mut log).await {
                Ok(bytes) => output_bytes = bytes,
                Err(reason) => outcome = Outcome::Broke(reason),
            }
            if !self.gpus.is_empty() {
                gpus.refresh().await;
            }
        }
        log.finish();
        let outcome = log.failure().map_or(outcome, Outcome::Broke);
        Report { outcome, log_bytes: log.bytes(), output_bytes }
    }

    async fn told_to_end(&self) {
        let _ = self.order.clone().wait_for(|order| *order != Order::Run).await;
    }

    async fn execute(&self, workdir: &Path, log: &mut Log, children: &Children) -> Outcome {
        let (mut tree, mut pipe) = match self.start(workdir, log, children) {
            Ok(started) => started,
            Err(outcome) => return outcome,
        };
        let (pid, started) = (tree.leader.as_raw_pid(), tree.started);
        self.files.note(&Note::Started { pid, started, boot: linux::boot_id().to_owned() });

        let outcome = tokio::select! {
            biased;
            status = tree.exit() => outcome_of(status),
            () = self.told_to_end() => Outcome::Cancelled,
            () = tokio::time::sleep(self.spec.timeout.unwrap_or(Duration::MAX)) => Outcome::TimedOut,
            reason = log.follow(&mut pipe) => Outcome::Broke(reason),
        };
        let by_itself = matches!(outcome, Outcome::Exited(_) | Outcome::Signalled(_));
        let end = async {
            if !(by_itself && tree.is_gone_within(LINGER).await) {
                tree.stop().await;
            }
        };
        tokio::select! {
            biased;
            () = end => {}
            () = async { loop { log.follow(&mut pipe).await; } } => {}
        }
        log.drain(&pipe);
        outcome
    }

    fn start(
        &self,
        workdir: &Path,
        log: &mut Log,
        children: &Children,
    ) -> Result<(Tree, Receiver), Outcome> {
        let files = &self.files;
        [files.root().to_owned(), files.outputs(), files.checkpoint(), files.tmp()]
            .iter()
            .try_for_each(fs::create_dir_all)
            .map_err(|error| {
                Outcome::Broke(trouble::with_file("make the job's folders", &error))
            })?;
        let broke = |error: io::Error| Outcome::Broke(format!("cannot start the job: {error}"));
        let (reader, writer) = io::pipe().map_err(broke)?;
        let pipe = Receiver::from_owned_fd(reader.into()).map_err(broke)?;
        let launch = Launch::new(self, workdir);
        let tree = children.spawn(launch.command(writer).map_err(broke)?).map_err(|error| {
            let Some((code, complaint)) = launch.blame_program(&error) else { return broke(error) };
            log.say(&complaint);
            Outcome::Exited(code)
        })?;
        Ok((tree, pipe))
    }

    /// Packs the outputs, deletes the job's folders and returns the size of the archive.
    async fn collect(&self, log: &mut Log) -> Result<u64, String> {
        const DOING: &str = "keep the job's outputs";
        let files = self.files.clone();
        // A job that left nothing needs no other thread.
        let is_empty = |dir| fs::read_dir(dir).is_ok_and(|mut entries| entries.next().is_none());
        if [files.tmp(), files.checkpoint(), files.outputs()].into_iter().all(is_empty) {
            return Ok(0);
        }
        let packed = tokio::task::spawn_blocking(move || {
            // An output can be a link into the other two folders, so they go last.
            let packed = pack_outputs(&files.outputs(), &files.archive());
            if packed.is_err() {
                scratch::delete(&files.archive());
            }
            [files.outputs(), files.checkpoint(), files.tmp()]
                .iter()
                .for_each(|d| scratch::delete(d));
            packed
        });
        let packed = packed.await.map_err(|error| trouble::with_file(DOING, &error.into()))?;
        let packed = packed.map_err(|error| trouble::with_archive(DOING, &error))?;
        for skipped in packed.skipped.iter().take(MOST_SKIPPED_LINES) {
            log.say(&format!("left out of the outputs: {skipped}"));
        }
        if let more @ 1.. = packed.skipped.len().saturating_sub(MOST_SKIPPED_LINES) {
            log.say(&format!("left out of the outputs: {more} more"));
        }
        Ok(packed.bytes)
    }
}

fn outcome_of(status: WaitStatus) -> Outcome {
    match status.terminating_signal() {
        Some(signal) => Outcome::Signalled(signal),
        None => Outcome::Exited(status.exit_status().unwrap_or(1)),
    }
}
