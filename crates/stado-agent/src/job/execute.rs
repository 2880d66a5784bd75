//! Runs one process of an attempt, with all that it starts, to its end.

use std::time::Duration;

use rustix::process::WaitStatus;
use stado_model::Outcome;

use super::command::Launch;
use super::diagnosis::Baseline;
use super::{Job, Log, Order};
use crate::checkpoint::{Exit, Saver};
use crate::folder::Note;
use crate::linux;

pub(super) struct Execution {
    pub outcome: Outcome,
    pub exit: Exit,
    /// The programs that were still running after it had ended by itself.
    pub left_running: Vec<String>,
}

impl Job {
    /// A setup has no `saver`: what it wrote there would replace the job's checkpoint.
    pub(super) async fn execute(
        &self,
        launch: &Launch<'_>,
        mut saver: Option<&mut Saver>,
        log: &mut Log,
    ) -> Execution {
        let (baseline, silence) = (Baseline::take(log), log.silence(self.spec.stall_timeout));
        let (mut tree, mut pipe) = match self.start(launch, log) {
            Ok(started) => started,
            Err(outcome) => {
                return Execution { outcome, exit: Exit::Failure, left_running: Vec::new() };
            }
        };
        let (pid, started) = (tree.leader.as_raw_pid(), tree.started);
        self.files.note(&Note::Started { pid, started, boot: linux::boot_id().to_owned() });

        let following = async {
            match &mut saver {
                Some(saver) => saver.follow(log, &mut pipe).await,
                None => log.follow(&mut pipe).await,
            }
        };
        let outcome = tokio::select! {
            biased;
            status = tree.exit() => outcome_of(status),
            () = self.told_to_end() => Outcome::Cancelled,
            () = tokio::time::sleep(self.spec.timeout.unwrap_or(Duration::MAX)) => Outcome::TimedOut,
            reason = following => Outcome::InfrastructureError(reason),
            limit = silence => Outcome::Stalled(limit),
            never = self.offer_entrance(launch) => match never {},
        };
        let by_itself = matches!(outcome, Outcome::Exited(_) | Outcome::Signalled(_));
        let mut left_running = Vec::new();
        let end = async {
            if by_itself {
                left_running = tree.let_finish().await;
                if tree.is_gone() {
                    return false;
                }
            }
            if let Some(saver) = &mut saver {
                saver.before_stop(&tree).await;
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

        // A shell reports a child that a signal ended by a code above 128.
        let died = matches!(outcome, Outcome::Signalled(_) | Outcome::Exited(129..));
        let exit = if died || took_sigkill || (outcome != Outcome::Exited(0) && self.disk_is_full())
        {
            Exit::Abrupt
        } else if tree.has_exited_cleanly() {
            Exit::Success
        } else {
            Exit::Failure
        };
        let outcome = if shared_the_signal { Outcome::Cancelled } else { outcome };
        Execution { outcome: baseline.explain(outcome, log), exit, left_running }
    }
}

fn outcome_of(status: WaitStatus) -> Outcome {
    match status.terminating_signal() {
        Some(signal) => Outcome::Signalled(signal),
        None => Outcome::Exited(status.exit_status().unwrap_or(1)),
    }
}
