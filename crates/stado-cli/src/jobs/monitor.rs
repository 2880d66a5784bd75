//! Waits for jobs to change, and reports what a waiting user needs to know.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::time::Duration;

use anyhow::Result;
use stado_client::{ChangeWatcher, Session, routes};
use stado_model::{AttemptId, Counts, JobId, Target};
use stado_protocol::Status;
use tokio::time::{Instant, sleep_until};

use super::transfer::Sample;
use super::{describe, machine_problems};
use crate::output;
use crate::progress::Progress;

/// Watching must not slow a sweep that changes a thousand times a second.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(30);
/// A sweep's jobs are similar, so only the first few are reported.
const MAX_SHOWN: usize = 3;

pub enum Notice {
    /// Why jobs wait.
    Waiting(String),
    /// What is wrong with one of their machines, or with a provider.
    Machine(String),
    /// Why a job's checkpoint is not being saved. The job's log has the same warning.
    Checkpoint(JobId, String),
    Other(String),
}

pub struct Monitor<'a> {
    session: &'a Session,
    target: Target,
    changes: ChangeWatcher,
    next_poll: Instant,
    reported: Reported,
}

/// What has been reported already.
#[derive(Default)]
struct Reported {
    waiting: Option<String>,
    stalled: Option<String>,
    machine_causes: BTreeSet<String>,
    checkpoint_warnings: BTreeSet<String>,
    transfers: BTreeMap<AttemptId, ShownTransfer>,
    transfers_shown: usize,
}

struct ShownTransfer {
    first: Sample,
    /// The sample that the rate is measured from.
    base: Sample,
    next_report: Instant,
}

impl Notice {
    pub fn into_line(self) -> String {
        match self {
            Self::Waiting(reason) => format!("waiting: {reason}"),
            Self::Checkpoint(job, warning) => format!("warning: {job}: {warning}"),
            Self::Machine(line) | Self::Other(line) => line,
        }
    }
}

impl<'a> Monitor<'a> {
    pub fn new(session: &'a Session, target: Target) -> Self {
        let next_poll = Instant::now() + POLL_INTERVAL;
        let changes = ChangeWatcher::default();
        Self { session, target, changes, next_poll, reported: Reported::default() }
    }

    /// Prints the notices and a progress bar until every job has ended.
    pub async fn wait_until_ended(&mut self) -> Result<Counts> {
        let mut progress = Progress::new();
        let announce = |notices: Vec<Notice>, progress: &mut Progress| {
            for notice in notices {
                progress.clear();
                output::note(notice.into_line());
            }
        };
        loop {
            let status = self.session.summary(Some(self.target)).await?;
            if status.counts.unfinished() == 0 {
                announce(self.finish(), &mut progress);
                return Ok(status.counts);
            }
            announce(self.observe(&status), &mut progress);
            progress.show(status.counts);
            announce(self.next_change().await?, &mut progress);
        }
    }

    /// Returns once something may have changed, or there is a notice.
    pub async fn next_change(&mut self) -> Result<Vec<Notice>> {
        let Self { session, target, changes, next_poll, reported } = self;
        let mut change = pin!(session.next_change(changes));
        tokio::select! {
            biased;
            () = sleep_until(*next_poll) => {}
            changed = &mut change => return Ok(changed.map(|()| Vec::new())?),
        }
        // The caller's own reads report a coordinator that does not answer.
        let status = session.call(routes::NOTABLE.at(*target), &()).await;
        *next_poll = Instant::now() + POLL_INTERVAL;
        let notices = status.map(|status| reported.poll(&status)).unwrap_or_default();
        if notices.is_empty() {
            change.await?;
        }
        Ok(notices)
    }

    /// The notices in `status` that must not wait for the next poll.
    pub fn observe(&mut self, status: &Status) -> Vec<Notice> {
        let mut notices = Vec::from_iter(self.reported.stalled(status));
        // While jobs run, a reason is worth a line only if it lasts.
        let batch = status.batches.first().filter(|it| it.paused || status.counts.running == 0);
        if let Some(batch) = batch.filter(|_| status.counts.queued > 0) {
            notices.extend(self.reported.waiting(batch.waiting.as_ref()));
        }
        notices
    }

    /// Called when an attempt starts, so that the same reason for waiting is reported again.
    pub fn reset_waiting(&mut self) {
        self.reported.waiting = None;
    }

    /// The last notices, once every job has ended.
    pub fn finish(&mut self) -> Vec<Notice> {
        self.reported.transfers(Vec::new())
    }

    pub fn has_shown_a_transfer(&self) -> bool {
        self.reported.transfers_shown > 0
    }
}

impl Reported {
    fn poll(&mut self, status: &Status) -> Vec<Notice> {
        let mut notices = Vec::from_iter(self.stalled(status));
        let problems = machine_problems::new_in(status, &mut self.machine_causes);
        notices.extend(problems.into_iter().map(Notice::Machine));
        notices.extend(self.waiting(status.batches.first().and_then(|it| it.waiting.as_ref())));
        for job in &status.jobs {
            if let Some(warning) = describe::checkpoint_warning(job)
                && self.checkpoint_warnings.len() < MAX_SHOWN
                && self.checkpoint_warnings.insert(warning.clone())
            {
                notices.push(Notice::Checkpoint(job.id, warning.clone()));
            }
        }
        notices.extend(self.transfers(Sample::all_in(status)));
        notices
    }

    fn waiting(&mut self, reason: Option<&String>) -> Option<Notice> {
        let reason = reason.filter(|reason| self.waiting.as_ref() != Some(reason))?;
        self.waiting = Some(reason.clone());
        Some(Notice::Waiting(reason.clone()))
    }

    fn stalled(&mut self, status: &Status) -> Option<Notice> {
        if self.stalled == status.stalled {
            return None;
        }
        self.stalled.clone_from(&status.stalled);
        Some(Notice::Other(match &status.stalled {
            Some(cause) => format!("warning: {}", describe::stalled(cause)),
            None => "The coordinator is working again.".to_owned(),
        }))
    }

    fn transfers(&mut self, samples: Vec<Sample>) -> Vec<Notice> {
        let is_over = |id: &AttemptId| samples.iter().all(|sample| sample.attempt != *id);
        let over = self.transfers.extract_if(.., |id, _| is_over(id));
        let mut lines: Vec<_> = over.map(|(_, shown)| shown.first.conclusion()).collect();
        let now = Instant::now();
        for sample in samples {
            let total = |sample: &Sample| sample.transfer.map(|transfer| transfer.total_bytes);
            match self.transfers.get_mut(&sample.attempt) {
                // Packing has ended, or the results were packed again without some files.
                Some(shown) if total(&shown.base) != total(&sample) => {
                    shown.base = sample;
                    shown.next_report = now;
                }
                Some(shown) if now >= shown.next_report => {
                    lines.push(sample.progress_since(&shown.base));
                    shown.next_report = now + PROGRESS_INTERVAL;
                }
                None if self.transfers_shown < MAX_SHOWN => {
                    self.transfers_shown += 1;
                    lines.push(sample.introduction());
                    let shown =
                        ShownTransfer { first: sample.clone(), base: sample, next_report: now };
                    self.transfers.insert(shown.first.attempt, shown);
                }
                _ => {}
            }
        }
        lines.into_iter().map(Notice::Other).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_stall_is_reported_when_it_starts_changes_and_ends() {
        let mut reported = Reported::default();
        let mut poll = |stalled: Option<&str>| {
            let status = json!({
                "counts": Counts::default(), "queue": "open", "stalled": stalled,
                "jobs": [], "batches": [], "machines": [], "providers": [],
            });
            let notices = reported.poll(&serde_json::from_value(status).unwrap());
            notices.into_iter().map(Notice::into_line).collect::<String>()
        };
        assert_eq!(poll(None), "");
        assert!(poll(Some("the disk is full")).ends_with("since the disk is full"));
        assert_eq!(poll(Some("the disk is full")), "");
        assert!(poll(Some("it is read-only")).ends_with("since it is read-only"));
        assert_eq!(poll(None), "The coordinator is working again.");
    }
}
