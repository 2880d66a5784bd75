//! An operator who releases everything, and what must hold afterwards.

use std::collections::BTreeMap;

use jiff::Timestamp;
use stado_engine::{Request, RequestId};
use stado_model::{BatchId, MachineId, ReleaseRequest};

use super::World;

#[derive(Default)]
pub struct Operator {
    pending: Vec<RequestId>,
    pub releases: Vec<ReleaseOfAll>,
}

/// The state when the request was committed.
pub struct ReleaseOfAll {
    pub at: Timestamp,
    pub machines: Vec<MachineId>,
    /// How many times each batch had been resumed.
    pub batches: BTreeMap<BatchId, u32>,
}

impl World {
    pub fn release_all(&mut self) -> RequestId {
        let id = self.send(Request::Release(ReleaseRequest { all: true, ..Default::default() }));
        self.operator.pending.push(id);
        id
    }

    /// The request does not reach a provider that is fenced. A request in the same step may have
    /// come after it.
    pub(super) fn note_reply(&mut self, id: RequestId, is_alone: bool) {
        let is_fenced = |provider| self.policy.selection.check(provider).is_err();
        if !self.operator.pending.contains(&id)
            || !is_alone
            || ["acme", "bolt"].into_iter().any(is_fenced)
        {
            return;
        }
        let batches = self.records.batches.values().map(|it| (it.id, it.state.resumes)).collect();
        let machines = self.records.machines.keys().copied().collect();
        self.operator.releases.push(ReleaseOfAll { at: self.now(), machines, batches });
    }
}
