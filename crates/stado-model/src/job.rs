//! A job, its states, and counts of jobs by state.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{JobId, Prerequisite};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    Queued,
    Running,
    Succeeded,
    Failed,
    Cancelled,
}

impl JobState {
    pub const ALL: [Self; 5] =
        [Self::Queued, Self::Running, Self::Succeeded, Self::Failed, Self::Cancelled];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }

    pub fn is_final(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }
}

/// How many jobs are in each state.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Counts {
    pub queued: u64,
    pub running: u64,
    pub succeeded: u64,
    pub failed: u64,
    pub cancelled: u64,
}

impl Counts {
    /// The counts of a single job.
    pub fn of_one(state: JobState) -> Self {
        let mut counts = Self::default();
        *counts.get_mut(state) = 1;
        counts
    }

    pub fn get_mut(&mut self, state: JobState) -> &mut u64 {
        match state {
            JobState::Queued => &mut self.queued,
            JobState::Running => &mut self.running,
            JobState::Succeeded => &mut self.succeeded,
            JobState::Failed => &mut self.failed,
            JobState::Cancelled => &mut self.cancelled,
        }
    }

    pub fn unfinished(&self) -> u64 {
        self.queued + self.running
    }

    /// The jobs that have ended without succeeding.
    pub fn unsuccessful(&self) -> u64 {
        self.failed + self.cancelled
    }

    pub fn total(&self) -> u64 {
        self.unfinished() + self.succeeded + self.failed + self.cancelled
    }
}

/// How a prerequisite stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    Pending,
    Met,
    /// It had to succeed, and one of its jobs has not.
    Impossible,
}

impl Progress {
    /// `counts` are those of the prerequisite's target.
    pub fn of(prerequisite: Prerequisite, counts: Counts) -> Self {
        if prerequisite.must_succeed && counts.unsuccessful() > 0 {
            Self::Impossible
        } else if counts.unfinished() == 0 {
            Self::Met
        } else {
            Self::Pending
        }
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut counts = *self;
        let parts = JobState::ALL.map(|state| (*counts.get_mut(state), state.as_str()));
        let parts = parts.iter().filter(|(count, _)| *count > 0);
        let parts: Vec<_> = parts.map(|(count, state)| format!("{count} {state}")).collect();
        f.write_str(&if parts.is_empty() { "no jobs".to_owned() } else { parts.join(", ") })
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Job {
    pub id: JobId,
    pub state: JobState,
    /// The number of its latest attempt.
    pub attempts: u32,
    pub failure_counts: FailureCounts,
    pub exit_code: Option<i32>,
    /// Why its latest attempt ended, unless it succeeded.
    pub reason: Option<String>,
}

/// The attempts that count towards failing a job. An attempt stopped by a limit does not count.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FailureCounts {
    /// The attempts that failed by the job's own fault.
    pub failures: u32,
    /// The attempts lost with their machine or agent since the job last saved a new checkpoint.
    pub losses: u32,
}
