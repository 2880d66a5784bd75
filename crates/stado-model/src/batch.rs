//! A batch: one submission of a range of jobs.

use std::sync::Arc;

use derive_more::{Deref, DerefMut};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    BatchId, BatchState, Counts, FailureCounts, IndexRange, Job, JobId, JobSpec, JobState, Lineage,
    Pipeline, PipelineStage, Rerun,
};

/// One submission. A job has no record of its own until it is claimed or cancelled alone.
#[derive(Debug, Clone, PartialEq)]
pub struct Batch {
    pub id: BatchId,
    /// Chosen by the client, so that a submit whose answer was lost can be sent again.
    pub request_key: String,
    pub spec: Arc<BatchSpec>,
    pub range: IndexRange,
    pub submitted_at: Timestamp,
    /// Every job below this index has a record.
    pub next_index: u32,
    pub counts: Counts,
    /// Whether the jobs without a record are cancelled.
    pub cancelled: bool,
    /// Why its queued jobs, or the results of its running jobs, wait. This is the text of
    /// [`BatchState::waits`], joined for display.
    pub waiting: Option<String>,
    pub state: BatchState,
}

impl Batch {
    /// The job at `index` as it is while it has no record.
    pub fn unrecorded_job(&self, index: u32) -> Job {
        let state = if self.cancelled { JobState::Cancelled } else { JobState::Queued };
        let reason = if self.state.has_given_up {
            Some("nothing took it within --queue-timeout".to_owned())
        } else if self.state.cancel_reason.is_some() {
            self.state.cancel_reason.clone()
        } else {
            (self.cancelled && self.has_reached_max_failures())
                .then(|| "its batch reached --max-failures".to_owned())
        };
        let id = JobId { batch: self.id, index };
        Job {
            id,
            state,
            attempts: 0,
            failure_counts: FailureCounts::default(),
            exit_code: None,
            reason,
        }
    }

    /// The `--discard` patterns of its spec, then those added by updates.
    pub fn discard_patterns(&self) -> Vec<String> {
        [&self.spec.discard[..], &self.state.discard[..]].concat()
    }

    pub fn has_reached_max_failures(&self) -> bool {
        self.state.limits.max_failures.is_some_and(|max| self.counts.failed >= max.into())
    }

    /// Whether it may start no job yet, because of a prerequisite or a source.
    pub fn is_held(&self) -> bool {
        !self.state.awaited.is_empty() || self.spec.needs_lookup
    }

    pub fn pipeline(&self) -> Option<Pipeline> {
        self.spec.stage.as_ref().map(|stage| stage.pipeline)
    }

    pub fn stage_name(&self) -> Option<&str> {
        self.spec.stage.as_ref().map(|stage| stage.name.as_str())
    }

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

/// A job's spec as it is stored: what the user asked for, and what the coordinator added.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, Deref, DerefMut)]
pub struct BatchSpec {
    #[deref]
    #[deref_mut]
    #[serde(flatten)]
    pub job: JobSpec,
    /// The user whose token submitted it. None for the owner.
    pub user: Option<String>,
    /// The job's `env`, encrypted.
    pub sealed_env: Option<String>,
    /// Whether it was submitted as a sweep, whose jobs are packed onto cores. A rerun keeps this.
    #[serde(default)]
    pub shares_cores: bool,
    #[serde(default)]
    pub is_single_job: bool,
    pub rerun: Option<Rerun>,
    /// The batch that it reruns, which may itself be a rerun. The first release did not store this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rerun_of: Option<BatchId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stage: Option<PipelineStage>,
    /// Whether its sources are still to be looked up, once its prerequisites are met.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_lookup: bool,
}

impl From<JobSpec> for BatchSpec {
    fn from(job: JobSpec) -> Self {
        Self {
            job,
            user: None,
            sealed_env: None,
            shares_cores: false,
            is_single_job: false,
            rerun: None,
            rerun_of: None,
            stage: None,
            needs_lookup: false,
        }
    }
}
