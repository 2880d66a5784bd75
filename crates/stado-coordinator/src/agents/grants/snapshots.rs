//! Snapshots of what a running job has written so far. An agent may store only those that were
//! asked for, and each is deleted after about an hour.

use stado_model::AttemptId;
use stado_protocol::content::{ContentId, SnapshotState};
use stado_store::Key;

use super::{Grant, Grants};

const MAX_KEPT: usize = 4;
const MAX_CAUSE_CHARS: usize = 500;

impl Grants {
    /// Returns the new snapshot's number, or None if the attempt's command is not running here.
    pub fn expect_snapshot(&self, attempt: AttemptId) -> Option<u32> {
        // It must differ from those of the attempt's earlier links.
        let number = fastrand::u32(..);
        let add = |grant: &mut Grant| {
            grant.snapshots.drain(..grant.snapshots.len().saturating_sub(MAX_KEPT - 1));
            grant.is_running.then(|| grant.snapshots.push((number, SnapshotState::Pending)))
        };
        self.with_grant(attempt, add).flatten().map(|()| number)
    }

    pub fn snapshot(&self, attempt: AttemptId, number: u32) -> Option<SnapshotState> {
        self.with_grant(attempt, |grant| find(grant, number).cloned()).flatten()
    }

    pub fn fail_snapshot(&self, attempt: AttemptId, number: u32, cause: &str) {
        let cause = cause.chars().filter(|c| !c.is_control()).take(MAX_CAUSE_CHARS).collect();
        self.end_snapshot(attempt, number, SnapshotState::Failed { cause });
    }

    pub(super) fn end_snapshot(&self, attempt: AttemptId, number: u32, state: SnapshotState) {
        self.with_grant(attempt, |grant| find(grant, number).map(|old| *old = state));
    }

    /// The latest stored one, whose chunks need not be sent again.
    pub(super) fn last_snapshot_key(&self, attempt: AttemptId) -> Option<Key> {
        let last = |grant: &mut Grant| {
            Some(grant.snapshots.iter().rfind(|(_, state)| *state == SnapshotState::Stored)?.0)
        };
        let number = self.with_grant(attempt, last)??;
        Some(self.records.key_of(&ContentId::Snapshot(attempt, number)))
    }
}

fn find(grant: &mut Grant, number: u32) -> Option<&mut SnapshotState> {
    grant.snapshots.iter_mut().find(|(it, _)| *it == number).map(|(_, state)| state)
}
