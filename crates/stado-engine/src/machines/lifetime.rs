//! `machines.max_lifetime`. An old machine's jobs are stopped in time to save a last checkpoint.
//!
//! The default is a guard against forgotten machines, and must not cost a job its work. Under it, a
//! machine stays for as long as it runs a job that has saved no checkpoint.

use std::time::Duration;

use jiff::Timestamp;
use stado_core::Descriptor;
use stado_model::{Attempt, MachineId, MachineRecord, Phase, Rental, WorkerId};

use crate::Order;
use crate::state::State;

const REASON: &str = "the machine reached machines.max_lifetime";
/// The deadline that a vendor is given under the default lifetime, where nothing else would end a
/// machine whose coordinator is gone for good. It is the longest that all of them take.
const VENDOR_BACKSTOP: Duration = Duration::from_hours(30 * 24);

/// The deadline to give `vendor` at the launch, after which it cannot be moved.
pub(super) fn vendor_lifetime(
    record: &MachineRecord,
    rental: &Rental,
    vendor: &Descriptor,
) -> Option<Duration> {
    if !rental.may_overrun {
        return rental.expires_at.duration_since(record.intended_at).try_into().ok();
    }
    (vendor.enforces_lifetime && vendor.self_release.is_none()).then_some(VENDOR_BACKSTOP)
}

impl State {
    pub(super) fn enforce_lifetime(&mut self, id: MachineId) {
        let Some(record) = self.machines.get(id).filter(|it| it.is_in_service()) else { return };
        let Some(rental) = &record.rental else { return };
        let worker = WorkerId::Machine(id);
        let hard_end = self.hard_end(record, rental);
        let is_over =
            |end| self.has_passed(end, worker) && !self.may_be_stopping_itself(record, end);
        if hard_end.is_some_and(is_over) {
            return self.stop_or_release(id, REASON);
        }
        if record.phase < Phase::Ready || !self.is_old(rental) {
            return;
        }
        if !self.is_working(worker) {
            return self.order_release(id, REASON);
        }
        let must_end = hard_end.is_some_and(|end| self.clock.reached(end - self.time_to_save()));
        if must_end || !self.has_unsaved_work(worker) {
            self.stop_for_lifetime(id);
        }
    }

    /// How long the machine has for a new job.
    pub fn life_left(&self, rental: &Rental) -> Duration {
        if self.is_old(rental) {
            return Duration::ZERO;
        }
        rental.expires_at.duration_since(self.clock.now).try_into().unwrap_or_default()
    }

    /// Whether its lifetime is over or nearly so, and may have been ended by its vendor.
    pub(super) fn is_at_deadline(&self, record: &MachineRecord) -> bool {
        let end = record.rental.as_ref().and_then(|rental| self.hard_end(record, rental));
        end.is_some_and(|end| self.clock.now >= end - self.time_to_save())
    }

    fn is_old(&self, rental: &Rental) -> bool {
        self.clock.reached(rental.expires_at - self.time_to_save())
    }

    fn time_to_save(&self) -> Duration {
        self.policy.budgets.wind_down.min(self.policy.limits.max_lifetime / 4)
    }

    /// When it is released, whatever it is doing.
    fn hard_end(&self, record: &MachineRecord, rental: &Rental) -> Option<Timestamp> {
        if !rental.may_overrun {
            return Some(rental.expires_at);
        }
        let limits = &self.policy.limits;
        let since_set = limits.max_lifetime_is_set.then_some(limits.max_lifetime);
        let vendor = self.policy.vendor(&record.provider);
        let at_vendor = vendor.and_then(|it| vendor_lifetime(record, rental, it.descriptor));
        let lifetime = since_set.into_iter().chain(at_vendor).min()?;
        Some(rental.expires_at.max(record.intended_at + lifetime))
    }

    /// A machine that outlived its time while we were away may first deliver its results.
    fn has_passed(&self, end: Timestamp, worker: WorkerId) -> bool {
        let may_hold_results = end < self.clock.awake_since && self.is_working(worker);
        self.clock.reached(end) && (!may_hold_results || self.has_been_awake_for(Duration::MAX))
    }

    fn has_unsaved_work(&self, id: WorkerId) -> bool {
        // A store that never recovers must not keep a finished job's machine for ever.
        let grace = self.policy.limits.abandon_after;
        let store_failure = self.outages.store_has_failed_since(id);
        if store_failure.is_some_and(|since| self.clock.reached(since + grace)) {
            return false;
        }
        // Its setup and its command each have the timeout, which a hostile host may ignore.
        let is_overdue = |attempt: &Attempt| {
            let timeout = self.queue.spec(attempt.id.job.batch).and_then(|spec| spec.timeout);
            timeout.is_some_and(|it| self.clock.reached(attempt.started_at + it * 2 + grace))
        };
        let held = self.workers.get(&id).into_iter().flat_map(|worker| &worker.attempts);
        let mut held = held.filter_map(|attempt| self.queue.attempt(*attempt));
        held.any(|it| !it.has_progressed && !it.is_told_to_stop() && !is_overdue(it))
    }

    fn stop_for_lifetime(&mut self, machine: MachineId) {
        let id = WorkerId::Machine(machine);
        let now = self.clock.now;
        let Some(worker) = self.workers.get_mut(&id) else { return };
        let since = worker.retiring_since.unwrap_or(now).max(self.clock.awake_since).min(now);
        worker.retiring_since = Some(since);
        for attempt in worker.attempts.clone() {
            if self.queue.attempt(attempt).is_some_and(|it| !it.is_told_to_stop()) {
                self.queue.change_attempt(attempt, |attempt| {
                    attempt.suspended = Some(REASON.to_owned());
                    attempt.outlived_machine = true;
                });
                self.tell(id, Order::Stop(attempt));
            }
        }
        let limits = &self.policy.limits;
        if self.clock.reached(since + limits.abandon_after.max(limits.agent_timeout)) {
            self.order_release(machine, REASON);
        }
    }
}
