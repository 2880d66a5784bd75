use std::sync::Arc;

use jiff::Timestamp;

use crate::{
    BatchId, BatchState, Counts, FailureCounts, IndexRange, Job, JobId, JobSpec, JobState, Lineage,
};

/// One submission. A job has no record of its own until it is claimed or cancelled alone.
#[derive(Debug, Clone, PartialEq)]
pub struct Batch {
    pub id: BatchId,
    /// Chosen by the client, so that a submit whose answer was lost can be sent again.
    pub request_key: String,
    pub spec: Arc<JobSpec>,
    pub range: IndexRange,
    pub submitted_at: Timestamp,
    /// Every job below this index has a record.
    pub next_index: u32,
    pub counts: Counts,
    /// Whether the jobs without a record are cancelled.
    pub cancelled: bool,
    /// Why its queued jobs, or the results of its running jobs, wait.
    pub waiting: Option<String>,
    pub course: BatchState,
}

impl Batch {
    /// The job at `index` as it stands while it has no record.
    pub fn unrecorded_job(&self, index: u32) -> Job {
        let state = if self.cancelled { JobState::Cancelled } else { JobState::Queued };
        let reason = if self.course.has_given_up {
            Some("nothing took it within --queue-timeout".to_owned())
        } else {
            (self.cancelled && self.has_failed_too_often())
                .then(|| "its batch reached --max-failures".to_owned())
        };
        let id = JobId { batch: self.id, index };
        Job { id, state, attempts: 0, setbacks: FailureCounts::default(), exit_code: None, reason }
    }

    /// The `--discard` patterns of its spec, then those that updates have added.
    pub fn discard_patterns(&self) -> Vec<String> {
        [&self.spec.discard[..], &self.course.discard[..]].concat()
    }

    pub fn has_failed_too_often(&self) -> bool {
        self.course.steering.max_failures.is_some_and(|most| self.counts.failed >= most.into())
    }
}

impl Batch {
    pub fn lineage(&self) -> Lineage {
        match &self.spec.rerun {
            Some(rerun) => rerun.lineage,
            None => Lineage {
                batch: self.id,
                submitted_at: self.submitted_at,
                is_sweep: self.range != IndexRange::default(),
            },
        }
    }
}
