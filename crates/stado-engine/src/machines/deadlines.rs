//! Releases on our own evidence, which need no word from the vendor.

use std::collections::BTreeSet;
use std::time::Duration;

use stado_core::format_duration;
use stado_model::{MachineId, MachineRecord, Phase, QueueState, WorkerId};

use crate::Limits;
use crate::state::State;

const BAD_MACHINE: &str = "a batch's setup or jobs kept failing on it";
/// `stado ssh` reports its session several times in this time.
const USE_MEMORY: Duration = Duration::from_secs(10);

impl State {
    pub fn enforce_deadlines(&mut self) {
        for id in self.machines.ids(|_| true) {
            let Some(record) = self.machines.get(id) else { continue };
            if let Some(until) = record.watch_until {
                // Otherwise it is a list that ends the watch.
                if self.policy.account(&record.provider).is_err() && self.clock.reached(until) {
                    self.machines.update(id, |record| record.watch_until = None);
                }
            } else if record.stop_ordered_at.is_some() && record.is_in_service() {
                self.release_if_not_stopped(id);
            } else if record.recovery.is_some() && record.is_in_service() {
                self.end_recovery(id);
            } else if record.phase < Phase::Ready && self.boot_is_overdue(record) {
                let waited = format_duration(self.policy.boot_timeout(&record.provider));
                let clues = self.boot_clues(id);
                self.fail_boot(id, &format!("no agent called in within {waited}{clues}"));
            } else if self.ignores_a_cancel(id) {
                self.order_release(id, "its agent has not stopped its cancelled jobs");
            } else {
                self.enforce_lifetime(id);
            }
        }
    }

    /// The time allowed is long, since a cancelled job's outputs may still be on their way.
    fn ignores_a_cancel(&mut self, id: MachineId) -> bool {
        let Some(worker) = self.workers.get_mut(&WorkerId::Machine(id)) else { return false };
        let is_cancelled = |attempt| self.queue.attempt(attempt).is_some_and(|it| it.stopping);
        let all_are =
            !worker.attempts.is_empty() && worker.attempts.iter().copied().all(is_cancelled);
        let since = worker.told_to_stop_at.unwrap_or(self.clock.now).max(self.clock.awake_since);
        worker.told_to_stop_at = all_are.then_some(since.min(self.clock.now));
        let Limits { abandon_after, agent_timeout, .. } = self.policy.limits;
        worker
            .told_to_stop_at
            .is_some_and(|since| self.clock.reached(since + abandon_after.max(agent_timeout)))
    }

    /// Whether an agent has had the time to find us again, of which `at_most` counts. It may have
    /// to wait for our network and its tunnel, and then for a download.
    pub(super) fn has_been_awake_for(&self, at_most: Duration) -> bool {
        self.clock.reached(self.clock.awake_since + self.policy.limits.agent_timeout.min(at_most))
    }

    /// A machine whose launch was not answered is not replaced before its grace is over.
    fn boot_is_overdue(&self, record: &MachineRecord) -> bool {
        self.clock.reached(record.intended_at + self.policy.boot_timeout(&record.provider))
            && self.has_been_awake_for(self.policy.boot_timeout(&record.provider))
            && (record.reference.is_some() || self.grace_is_over(record))
    }

    /// `awaited` are the machines that queued jobs count on. Any other that runs nothing is idle,
    /// even while it boots.
    pub fn release_idle(&mut self, awaited: &BTreeSet<MachineId>) {
        for id in self.machines.ids(MachineRecord::is_in_service) {
            let Some(record) = self.machines.get(id) else { continue };
            let in_use = awaited.contains(&id) || self.is_working(WorkerId::Machine(id));
            let is_draining = self.controls.queue == QueueState::Draining;
            let is_idle = !in_use && (is_draining || !self.has_login(id));
            let idle_since = is_idle.then(|| record.idle_since.unwrap_or(self.clock.now));
            let is_kept =
                !is_draining && record.kept_until.is_some_and(|it| !self.clock.reached(it));
            let is_bad = !in_use && self.health.has_failed_a_batch(id);
            let at_once = is_draining
                || is_bad
                || record.rental.as_ref().is_some_and(|rental| {
                    rental.release_when_idle && !self.queue.has_queued_in(rental.batch)
                });
            let timeout = if at_once { Duration::ZERO } else { self.policy.limits.idle_timeout };
            if record.idle_since != idle_since {
                self.machines.update(id, |record| record.idle_since = idle_since);
            }
            if !is_kept && idle_since.is_some_and(|since| self.clock.reached(since + timeout)) {
                self.order_release(id, if is_bad { BAD_MACHINE } else { MachineRecord::IDLE });
            }
        }
    }

    pub fn note_use(&mut self, id: MachineId) {
        if self.machines.get(id).is_some_and(MachineRecord::is_in_service) {
            self.workers.entry(WorkerId::Machine(id)).or_default().used_at = Some(self.clock.now);
        }
    }

    fn has_login(&self, id: MachineId) -> bool {
        let Some(worker) = self.workers.get(&WorkerId::Machine(id)) else { return false };
        let is_reported = worker.capacity.as_ref().is_some_and(|capacity| capacity.has_login);
        // A time in the future is from before the clock was set back.
        let is_recent = |at| at <= self.clock.now && !self.clock.reached(at + USE_MEMORY);
        (is_reported && worker.link.is_some()) || worker.used_at.is_some_and(is_recent)
    }

    /// A cancelled job holds its machine only while its agent can still deliver what it left.
    pub fn is_working(&self, id: WorkerId) -> bool {
        let attempts = self.workers.get(&id).into_iter().flat_map(|worker| &worker.attempts);
        let mut attempts = attempts.filter_map(|attempt| self.queue.attempt(*attempt));
        attempts.any(|attempt| !attempt.stopping || !self.allowance_is_spent(id))
    }
}
