//! What the jobs of a batch reported about their results, condensed to a bounded size.

use std::cmp::Reverse;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stado_model::{JobId, PathSize, Report};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ResultNotes {
    /// Largest first. Jobs that left the same path for the same reason share an entry.
    pub left_behind: Vec<LeftBehindNote>,
    /// How many more paths were left behind than are listed.
    pub more_left_behind: u64,
    pub warnings: Vec<WarningNote>,
    pub more_warnings: u64,
    /// The largest of the results that are large.
    pub largest: Option<LargeResults>,
    /// How many started jobs lie past the requested limit.
    pub unchecked_jobs: u32,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LeftBehindNote {
    pub path: String,
    /// The total of all of these jobs.
    pub bytes: u64,
    pub reason: String,
    #[serde(flatten)]
    pub group: JobGroup,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WarningNote {
    pub message: String,
    #[serde(flatten)]
    pub group: JobGroup,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct JobGroup {
    /// The first few jobs.
    pub jobs: Vec<JobId>,
    pub job_count: u64,
    #[serde(skip)]
    last_added: Option<JobId>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LargeResults {
    pub job: JobId,
    pub paths: Vec<PathSize>,
}

impl ResultNotes {
    const MAX_LISTED: usize = 100;

    /// Adds the report of one attempt. The attempts of a job must be added consecutively.
    pub fn add(&mut self, job: JobId, report: &Report) {
        let summary = &report.summary;
        self.more_left_behind = self.more_left_behind.saturating_add(summary.more_left_behind);
        for left in &summary.left_behind {
            let mut notes = self.left_behind.iter_mut();
            match notes.find(|note| note.path == left.path && note.reason == left.reason) {
                Some(note) => {
                    if note.group.add(job) {
                        note.bytes = note.bytes.saturating_add(left.bytes);
                    }
                }
                None => self.left_behind.push(LeftBehindNote {
                    path: left.path.clone(),
                    bytes: left.bytes,
                    reason: left.reason.clone(),
                    group: JobGroup::new(job),
                }),
            }
        }
        if !summary.left_behind.is_empty() {
            // Small files of early jobs must not hide the model that a late one lost.
            self.left_behind.sort_by_key(|note| Reverse(note.bytes));
            for note in self.left_behind.drain(self.left_behind.len().min(Self::MAX_LISTED)..) {
                self.more_left_behind = self.more_left_behind.saturating_add(note.group.job_count);
            }
        }
        for message in &summary.warnings {
            if let Some(note) = self.warnings.iter_mut().find(|note| note.message == *message) {
                note.group.add(job);
            } else if self.warnings.len() < Self::MAX_LISTED {
                let note = WarningNote { message: message.clone(), group: JobGroup::new(job) };
                self.warnings.push(note);
            } else {
                self.more_warnings += 1;
            }
        }
        let so_far = self.largest.as_ref().map_or(0, |largest| total_bytes(&largest.paths));
        if total_bytes(&summary.largest) > so_far {
            self.largest = Some(LargeResults { job, paths: summary.largest.clone() });
        }
    }
}

impl JobGroup {
    const MAX_LISTED: usize = 10;

    fn new(job: JobId) -> Self {
        Self { jobs: vec![job], job_count: 1, last_added: Some(job) }
    }

    /// False if another attempt of the job has reported the same thing.
    fn add(&mut self, job: JobId) -> bool {
        if self.last_added.replace(job) == Some(job) {
            return false;
        }
        self.job_count += 1;
        if self.jobs.len() < Self::MAX_LISTED {
            self.jobs.push(job);
        }
        true
    }
}

fn total_bytes(paths: &[PathSize]) -> u64 {
    paths.iter().fold(0, |total, path| total.saturating_add(path.bytes))
}

#[cfg(test)]
mod tests {
    use stado_model::{BatchId, LeftBehind, Outcome};

    use super::*;

    #[test]
    fn a_large_loss_late_in_a_sweep_is_listed_first_and_repeats_share_an_entry() {
        let mut notes = ResultNotes::default();
        for index in 1..=500 {
            let left = |path: &str, bytes| LeftBehind {
                path: path.to_owned(),
                bytes,
                reason: "a reason".to_owned(),
                is_discarded: false,
            };
            let mut report = Report::new(Outcome::Exited(0));
            let own_bytes = if index == 480 { 1 << 30 } else { 1 };
            report.summary.left_behind =
                vec![left("cache/", 10), left(&format!("file{index}"), own_bytes)];
            notes.add(JobId { batch: BatchId(1), index }, &report);
        }
        let [first, second, ..] = &notes.left_behind[..] else { panic!("{notes:?}") };
        assert_eq!(first.path, "file480");
        assert_eq!(
            (second.bytes, second.group.job_count, second.group.jobs.len()),
            (5000, 500, 10)
        );
        assert_eq!((notes.left_behind.len(), notes.more_left_behind), (100, 401));
    }
}
