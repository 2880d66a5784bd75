//! The part of a batch that changes while it runs, and the updates that users make to it.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stado_core::Money;
use stado_spec::{BatchLimits, Prerequisite};

use crate::Wait;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BatchState {
    #[serde(rename = "steering")]
    pub limits: BatchLimits,
    /// Whether the batch starts no job, because its first jobs all failed or for `pause_reason`.
    pub is_paused: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pause_reason: Option<String>,
    /// How many rented machines have failed the batch since a new one last worked.
    #[serde(default)]
    pub failed_machines: u32,
    /// How many times the batch has been resumed.
    #[serde(default)]
    pub resumes: u32,
    /// Whether its queued jobs were cancelled for having waited too long.
    pub has_given_up: bool,
    /// The cost of the machines that the batch no longer pays for. It is updated until it ends.
    /// Each stage of a pipeline has the sum for all of its stages.
    pub spent: Money,
    pub ended_at: Option<Timestamp>,
    /// The reasons why the batch waits.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waits: Vec<Wait>,
    /// The `--discard` patterns that updates have added to those of its spec.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub discard: Vec<String>,
    /// The prerequisites that are not met yet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub awaited: Vec<Prerequisite>,
    /// Why it could never start, if it was cancelled for that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cancel_reason: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Update {
    pub budget: Change<Money>,
    pub priority: Option<i32>,
    pub parallel: Change<u32>,
    /// Ends a pause.
    pub resume: bool,
    /// More patterns, as in a `.gitignore` file, of files that are not returned.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub discard: Vec<String>,
}

/// A change to an optional limit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
pub enum Change<T> {
    #[default]
    Keep,
    /// Removes the limit.
    Lift,
    Set(T),
}

impl<T> Change<T> {
    pub fn apply_to(self, limit: &mut Option<T>) {
        match self {
            Self::Keep => {}
            Self::Lift => *limit = None,
            Self::Set(value) => *limit = Some(value),
        }
    }
}

impl BatchState {
    /// A sweep pauses if this many jobs fail before any has succeeded.
    pub const MAX_INITIAL_FAILURES: u64 = 5;

    pub fn apply(&mut self, update: Update) {
        let BatchLimits { budget, priority, parallel, .. } = &mut self.limits;
        update.budget.apply_to(budget);
        update.parallel.apply_to(parallel);
        *priority = update.priority.unwrap_or(*priority);
        if update.resume {
            self.is_paused = false;
            self.pause_reason = None;
            self.failed_machines = 0;
        }
        self.resumes = self.resumes.saturating_add(update.resume.into());
        for pattern in update.discard {
            // A request may be sent twice. The last pattern that matches a file decides.
            self.discard.retain(|earlier| *earlier != pattern);
            self.discard.push(pattern);
        }
    }
}
