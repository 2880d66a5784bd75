//! The folders of failed jobs, which `--keep-on-failure` leaves in place for `stado ssh`.

use std::collections::VecDeque;
use std::time::Duration;

use stado_model::AttemptId;
use tokio::time::Instant;

use crate::data::workdir::Workdir;
use crate::job::RetainedFiles;

/// A sweep whose every job fails must not fill the disk.
const MAX_RETAINED: usize = 20;

/// The jobs are in order of age, oldest first.
#[derive(Default)]
pub struct RetainedJobs(VecDeque<RetainedJob>);

struct RetainedJob {
    id: AttemptId,
    until: Instant,
    /// Keeps the template after its batch has ended.
    _workdir: Workdir,
    _files: RetainedFiles,
}

impl RetainedJobs {
    pub fn add(&mut self, id: AttemptId, workdir: Workdir, files: RetainedFiles, time: Duration) {
        let until = Instant::now() + time;
        self.0.push_back(RetainedJob { id, until, _workdir: workdir, _files: files });
    }

    pub fn contains(&self, id: AttemptId) -> bool {
        self.0.iter().any(|job| job.id == id)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Removes and returns the jobs that are unwanted, expired or over the limit.
    pub fn release(&mut self, is_unwanted: impl Fn(AttemptId) -> bool) -> Vec<AttemptId> {
        let mut released = Vec::new();
        let excess = self.0.len().saturating_sub(MAX_RETAINED);
        self.0.retain(|&RetainedJob { id, until, .. }| {
            let is_released = released.len() < excess || until <= Instant::now() || is_unwanted(id);
            released.extend(is_released.then_some(id));
            !is_released
        });
        released
    }
}
