//! The folders of failed jobs, which `--keep-on-failure` leaves in place for `stado ssh`.

use std::collections::VecDeque;
use std::time::Duration;

use stado_model::AttemptId;
use tokio::time::Instant;

use crate::job::Remains;
use crate::workdir::Workdir;

/// A sweep whose every job fails must not fill the disk.
const MOST_KEPT: usize = 20;

/// Oldest first.
#[derive(Default)]
pub struct Kept(VecDeque<KeptJob>);

struct KeptJob {
    id: AttemptId,
    until: Instant,
    /// This hold outlasts the batch.
    _workdir: Workdir,
    _remains: Remains,
}

impl Kept {
    pub fn add(&mut self, id: AttemptId, workdir: Workdir, remains: Remains, time: Duration) {
        self.0.push_back(KeptJob {
            id,
            until: Instant::now() + time,
            _workdir: workdir,
            _remains: remains,
        });
    }

    pub fn holds(&self, id: AttemptId) -> bool {
        self.0.iter().any(|job| job.id == id)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Lets go of those that `is_unwanted` picks, those whose time is up and those too many, and
    /// returns them.
    pub fn release(&mut self, is_unwanted: impl Fn(AttemptId) -> bool) -> Vec<AttemptId> {
        let (mut released, excess) = (Vec::new(), self.0.len().saturating_sub(MOST_KEPT));
        self.0.retain(|&KeptJob { id, until, .. }| {
            let goes = released.len() < excess || until <= Instant::now() || is_unwanted(id);
            released.extend(goes.then_some(id));
            !goes
        });
        released
    }
}
