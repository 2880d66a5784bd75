//! What is known of a rented machine whose agent is away, or has said that it is going.

use std::time::Duration;

use jiff::Timestamp;
use stado_model::{MachineRecord, Phase, WorkerId};

use crate::state::State;

/// The longest that a dead link goes unnoticed.
const LINK_TIMEOUT: Duration = Duration::from_secs(35);
/// How long an agent that shuts down may take to deliver what its jobs left.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_mins(2);

impl State {
    /// For each greeting and heartbeat, once its capacity has been stored.
    pub fn note_heard(&mut self, id: WorkerId) {
        let now = self.clock.now;
        let Some((machine, worker)) = id.machine().zip(self.workers.get_mut(&id)) else { return };
        worker.heard_at = Some(now);
        // An outdated agent is shown as leaving only so that it gets no job.
        let is_leaving = worker.capacity.as_ref().is_some_and(|capacity| capacity.is_leaving);
        let is_shutting_down = is_leaving && !worker.is_outdated;
        let has_changed = |record: &MachineRecord| {
            record.silent_since.is_some() || record.shutdown_at.is_some() != is_shutting_down
        };
        if self.machines.get(machine).is_some_and(has_changed) {
            self.machines.update(machine, |record| {
                record.silent_since = None;
                record.shutdown_at = is_shutting_down.then(|| record.shutdown_at.unwrap_or(now));
            });
        }
    }

    pub fn note_link_lost(&mut self, id: WorkerId) {
        let Some(record) = id.machine().and_then(|machine| self.machines.get(machine)) else {
            return;
        };
        let mut heard_at = self.last_heard(record);
        if self.was_heard_since_waking(id) {
            heard_at = heard_at.max(self.clock.now - LINK_TIMEOUT);
        }
        self.machines.update(record.id, |record| record.silent_since = Some(heard_at));
    }

    /// Marks the machines whose agent has not come back to a coordinator that restarted.
    pub fn note_silences(&mut self) {
        let silent = self.machines.held().filter(|record| {
            record.phase == Phase::Ready
                && record.silent_since.is_none()
                && self.allowance_is_spent(WorkerId::Machine(record.id))
        });
        for (id, since) in Vec::from_iter(silent.map(|it| (it.id, self.last_heard(it)))) {
            self.machines.update(id, |record| record.silent_since = Some(since));
        }
    }

    pub fn last_heard(&self, record: &MachineRecord) -> Timestamp {
        let in_memory = self.workers.get(&WorkerId::Machine(record.id)).and_then(|it| it.heard_at);
        let stored = record.reported.as_ref().map_or(record.intended_at, |reported| reported.at);
        record.silent_since.or(in_memory).unwrap_or(stored).min(self.clock.now)
    }

    /// A message that is read in the step of waking was sent before the sleep.
    pub fn was_heard_since_waking(&self, id: WorkerId) -> bool {
        self.workers.get(&id).and_then(|worker| worker.heard_at) > Some(self.clock.awake_since)
    }

    /// Whether its agent has shut down, or is doing so, and may be back as after a reboot.
    pub fn is_expected_back(&self, record: &MachineRecord) -> bool {
        let Some(since) = record.shutdown_at else { return false };
        let capacity = self.capacity_of(WorkerId::Machine(record.id));
        let capacity = capacity.or(record.reported.as_ref().map(|reported| &reported.capacity));
        let allowed = SHUTDOWN_TIMEOUT + self.policy.limits.agent_timeout;
        !capacity.is_some_and(|capacity| capacity.is_preempted)
            && !self.clock.reached(since.max(self.clock.awake_since) + allowed)
    }
}
