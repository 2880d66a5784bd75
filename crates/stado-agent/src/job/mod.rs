//! One attempt, from waiting for its working folder to its report.

mod command;
mod diagnosis;
mod entrance;
mod log;
mod mask;
mod setup;

use std::fs;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::WaitStatus;
use stado_api::archive::pack_outputs;
use stado_core::Size;
use stado_model::{AttemptId, JobSpec, Outcome, Report, SecretValues, Stage};
use tokio::net::unix::pipe::Receiver;
use tokio::sync::watch;

use self::command::Launch;
pub use self::command::shell;
use self::diagnosis::Baseline;
pub use self::log::Log;
use crate::checkpoint::Checkpoint;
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
    /// The same, and whatever ended it meanwhile was no fault of its own.
    Interrupt,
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
        mut self,
        mut workdir: Workdir,
        mut checkpoint: Checkpoint,
        mut log: Log,
        children: Children,
        gpus: Gpus,
    ) -> Report {
        log.hide(&self.secrets);
        let (folder, prepared) = self.prepare(&mut workdir, &mut log, &children).await;
        let folder = folder.as_deref();
        let ready = match prepared.and(folder.ok_or(Outcome::Cancelled)) {
            Ok(workdir) => tokio::select! {
                biased;
                () = self.told_to_end() => Err(Outcome::Cancelled),
                restored = checkpoint.restore() => restored.map(|()| workdir).map_err(Outcome::Broke),
            },
            unready => unready,
        };
        let mut outcome = match ready {
            Ok(workdir) => {
                log.begin(Stage::Running);
                self.execute(workdir, Some(&mut checkpoint), &mut log, &children).await
            }
            Err(outcome) => outcome,
        };
        // A job that fills the disk dies of its own error, which there may be no room to log.
        if matches!(outcome, Outcome::Exited(1..) | Outcome::Signalled(_)) && self.disk_is_full() {
            let reason = outcome.reason().unwrap_or_default();
            outcome = Outcome::Broke(format!("disk full, and the job ended with {reason}"));
        }
        let mut output_bytes = 0;
        if *self.order.borrow() != Order::Abandon {
            let is_kept = self.spec.keep_on_failure.is_some() && outcome.is_failure();
            if let Some(folder) = folder.filter(|_| is_kept) {
                self.write_entrance(folder);
            }
            match self.collect(is_kept, &mut log).await {
                Ok(bytes) => output_bytes = bytes,
                Err(reason) => outcome = Outcome::Broke(reason),
            }
            if !self.gpus.is_empty() {
                gpus.refresh().await;
            }
        }
        log.finish();
        let outcome = log.failure().map_or(outcome, Outcome::Broke);
        Report { log_bytes: log.bytes(), output_bytes, ..Report::new(outcome) }
    }

    fn disk_is_full(&self) -> bool {
        host::disk(self.files.root()).is_some_and(|(_, free)| free == Size::ZERO)
    }

    async fn told_to_end(&self) {
        let _ = self.order.clone().wait_for(|order| *order != Order::Run).await;
    }

    /// A setup has no `checkpoint`: what it wrote there would replace the job's.
    async fn execute(
        &self,
        workdir: &Path,
        mut checkpoint: Option<&mut Checkpoint>,
        log: &mut Log,
        children: &Children,
    ) -> Outcome {
        let (baseline, silence) = (Baseline::take(log), log.silence(self.spec.stall_timeout));
        let (mut tree, mut pipe) = match self.start(workdir, log, children) {
            Ok(started) => started,
            Err(outcome) => return outcome,
        };
        let (pid, started) = (tree.leader.as_raw_pid(), tree.started);
        self.files.note(&Note::Started { pid, started, boot: linux::boot_id().to_owned() });

        let following = async {
            match &mut checkpoint {
                Some(checkpoint) => checkpoint.follow(log, &mut pipe).await,
                None => log.follow(&mut pipe).await,
            }
        };
        let outcome = tokio::select! {
            biased;
            status = tree.exit() => outcome_of(status),
            () = self.told_to_end() => Outcome::Cancelled,
            () = tokio::time::sleep(self.spec.timeout.unwrap_or(Duration::MAX)) => Outcome::TimedOut,
            reason = following => Outcome::Broke(reason),
            limit = silence => Outcome::Stalled(limit),
            never = self.offer_entrance(workdir) => match never {},
        };
        let by_itself = matches!(outcome, Outcome::Exited(_) | Outcome::Signalled(_));
        let end = async {
            if by_itself && tree.is_gone_within(LINGER).await {
                return false;
            }
            if let Some(checkpoint) = &mut checkpoint {
                checkpoint.before_stop(&tree).await;
            }
            tree.stop().await
        };
        // A shutdown can signal every process at once.
        let shared_the_signal = by_itself && *self.order.borrow() == Order::Interrupt;
        let took_sigkill = tokio::select! {
            biased;
            took_sigkill = end => took_sigkill,
            never = async { loop { log.follow(&mut pipe).await; } } => never,
        };
        log.drain(&pipe);

        // A shell tells of a child that a signal ended by a code above 128.
        let died = matches!(outcome, Outcome::Signalled(_) | Outcome::Exited(129..));
        let outcome = if shared_the_signal { Outcome::Cancelled } else { outcome };
        let Some(checkpoint) = checkpoint else { return baseline.explain(outcome, log) };
        let is_last = match outcome {
            Outcome::Exited(0) => true,
            Outcome::Exited(_) | Outcome::Signalled(_) => self.spec.retries == 0,
            _ => false,
        };
        if is_last || *self.order.borrow() == Order::Abandon {
            checkpoint.discard();
        } else {
            let was_cut_short = died || took_sigkill || self.disk_is_full();
            checkpoint.finish(tree.status().map(outcome_of), was_cut_short, log).await;
        }
        baseline.explain(outcome, log)
    }

    fn start(
        &self,
        workdir: &Path,
        log: &mut Log,
        children: &Children,
    ) -> Result<(Tree, Receiver), Outcome> {
        let files = &self.files;
        [files.root().to_owned(), files.outputs(), files.checkpoint(), files.tmp(), files.cache()]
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

    /// Packs the outputs, deletes the job's folders unless kept, and returns the archive's size.
    async fn collect(&self, is_kept: bool, log: &mut Log) -> Result<u64, String> {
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
            let folders = [files.outputs(), files.checkpoint(), files.tmp()];
            folders.iter().filter(|_| !is_kept).for_each(|folder| scratch::delete(folder));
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
