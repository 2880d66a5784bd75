//! A batch: one submission of a range of jobs.

use std::str::FromStr;
use std::sync::Arc;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{BatchId, BatchState, Counts, FailureCounts, Job, JobId, JobSpec, JobState};

/// The indexes of a batch, both ends included.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct IndexRange {
    first: u32,
    last: u32,
}

impl IndexRange {
    pub const MAX_JOBS: u32 = 1_000_000;

    /// None if it would be empty, or too long.
    pub fn new(first: u32, last: u32) -> Option<Self> {
        (last.checked_sub(first)? < Self::MAX_JOBS && last < u32::MAX)
            .then_some(Self { first, last })
    }

    pub fn first(self) -> u32 {
        self.first
    }

    pub fn last(self) -> u32 {
        self.last
    }

    pub fn count(self) -> u32 {
        self.last - self.first + 1
    }

    pub fn indexes(self) -> std::ops::RangeInclusive<u32> {
        self.first..=self.last
    }
}

impl FromStr for IndexRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let index = |part: &str| part.trim().parse::<u32>().ok().filter(|index| *index < u32::MAX);
        let ends = text.split_once('-').and_then(|(a, b)| Some((index(a)?, index(b)?)));
        let (first, last) = ends.filter(|(first, last)| first <= last).ok_or_else(|| {
            format!("`{text}` is not a range; write the first index and the last, as in 1-500")
        })?;
        if last - first >= Self::MAX_JOBS {
            return Err(format!("`{text}` is more than 1,000,000 jobs; split the submission"));
        }
        Ok(Self { first, last })
    }
}

impl TryFrom<String> for IndexRange {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<IndexRange> for String {
    fn from(range: IndexRange) -> Self {
        format!("{}-{}", range.first, range.last)
    }
}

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
    /// Why its queued jobs, or the results of its running jobs, wait. This is the text of
    /// [`BatchState::waits`], joined for display.
    pub waiting: Option<String>,
    pub course: BatchState,
}

impl Batch {
    /// The job at `index` as it is while it has no record.
    pub fn unrecorded_job(&self, index: u32) -> Job {
        let state = if self.cancelled { JobState::Cancelled } else { JobState::Queued };
        let reason = if self.course.has_given_up {
            Some("nothing took it within --queue-timeout".to_owned())
        } else {
            (self.cancelled && self.has_reached_max_failures())
                .then(|| "its batch reached --max-failures".to_owned())
        };
        let id = JobId { batch: self.id, index };
        Job { id, state, attempts: 0, setbacks: FailureCounts::default(), exit_code: None, reason }
    }

    /// The `--discard` patterns of its spec, then those added by updates.
    pub fn discard_patterns(&self) -> Vec<String> {
        [&self.spec.discard[..], &self.course.discard[..]].concat()
    }

    pub fn has_reached_max_failures(&self) -> bool {
        self.course.steering.max_failures.is_some_and(|max| self.counts.failed >= max.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_includes_both_ends_and_has_a_limit() {
        let count = |text: &str| text.parse::<IndexRange>().map(IndexRange::count);
        assert_eq!(count("1-500"), Ok(500));
        assert_eq!(count("1 - 1000000"), Ok(1_000_000));
        assert!(count("0-1000000").unwrap_err().contains("more than 1,000,000 jobs"));
        for text in ["5", "5-1", "-1-5", "a-b", "4294967295-4294967295"] {
            assert!(count(text).unwrap_err().contains("is not a range"), "{text}");
        }
    }
}
