//! A machine that has stopped may hold the only copy of a result or a checkpoint. It is started
//! again to deliver that, and only then released. Its jobs stay assigned to it meanwhile.
//!
//! A spent budget does not prevent the start, since the result has already been paid for. The cost
//! is bounded by a deadline for each stage, and by a limit on starts that deliver nothing.

use std::time::Duration;

use jiff::Timestamp;
use stado_core::gpu_cloud::{Failure, Machine, MachineState};
use stado_core::{Descriptor, ErrorKind, Metering, Money, Result, format_duration};
use stado_model::{MachineId, MachineRecord, Phase, Recovery, RecoveryStage, WorkerId};

use super::orders::BY_OPERATOR;
use crate::state::State;

const MAX_FAILED_STARTS: u32 = 3;
/// How long a vendor may take to show that a machine has stopped, or is starting.
const STATE_LAG: Duration = Duration::from_secs(90);
const MAX_RETRY_DELAY: Duration = Duration::from_mins(5);

impl State {
    /// Returns whether the vendor's word on the machine has been dealt with here.
    pub(super) fn observe_recovery(&mut self, record: &MachineRecord, machine: &Machine) -> bool {
        let id = record.id;
        if self.absent_since(WorkerId::Machine(id)).is_none() {
            return false;
        }
        match (record.recovery, &machine.state) {
            (None, MachineState::Stopped)
                if record.stop_ordered_at.is_some() || self.may_have_stopped_itself(record) =>
            {
                tracing::warn!(machine = record.name, "it has stopped; starting it again");
                self.mark_stopped(record, 0);
                self.explain_start(record, 0);
            }
            (Some(recovery), MachineState::Stopped | MachineState::Failed(Failure::NoCapacity)) => {
                self.still_stopped(record, recovery);
            }
            // A start that failed has left the disk, and a vendor's word can trail a start.
            (Some(recovery), MachineState::Failed(_))
                if recovery.stage < RecoveryStage::Running =>
            {
                self.still_stopped(record, recovery);
            }
            (Some(_), MachineState::Starting) => self.advance_recovery(id, RecoveryStage::Starting),
            (Some(_), MachineState::Running) => self.advance_recovery(id, RecoveryStage::Running),
            _ => return false,
        }
        true
    }

    /// An agent stops its machine only after it has lost us. One that stops while we are in touch
    /// was stopped by someone else, or preempted, and its jobs should not wait for it.
    fn may_have_stopped_itself(&self, record: &MachineRecord) -> bool {
        let (worker, limits) = (WorkerId::Machine(record.id), &self.policy.limits);
        let was_preempted = record.reported.as_ref().is_some_and(|it| it.capacity.is_preempted);
        if was_preempted || self.vendor_of_undelivered(record).is_none() {
            return false;
        }
        let has_run_out = record.meter.as_ref().is_some_and(|meter| meter.ends_by.is_some())
            || self.is_at_deadline(record);
        let unheard = self.clock.since(self.last_heard(record));
        // A Spot machine is often taken back, so there nothing short of an agent's whole wait counts.
        if record.rental.as_ref().is_some_and(|rental| rental.need.spot) {
            return has_run_out || unheard >= limits.abandon_after;
        }
        has_run_out
            || !self.was_heard_since_waking(worker)
            || unheard >= limits.abandon_after.min(limits.agent_timeout / 2)
    }

    /// Its vendor, if the machine may hold a result and could be started again to deliver it.
    pub(super) fn vendor_of_undelivered(
        &self,
        record: &MachineRecord,
    ) -> Option<&'static Descriptor> {
        let vendor = self.policy.vendor(&record.provider)?.descriptor;
        let attempts = &self.workers.get(&WorkerId::Machine(record.id))?.attempts;
        let is_wanted = |id| self.queue.attempt(id).is_some_and(|attempt| !attempt.stopping);
        (vendor.restarts
            && record.phase == Phase::Ready
            && record.release_reason.as_deref() != Some(BY_OPERATOR)
            && attempts.iter().copied().any(is_wanted))
        .then_some(vendor)
    }

    /// Whether a release that fell due at `due` must wait for a list. A machine that is cut off
    /// stops itself at the same limit, and deleting it would lose what it holds.
    pub fn may_be_stopping_itself(&self, record: &MachineRecord, due: Timestamp) -> bool {
        let stops = |vendor: &Descriptor| {
            vendor.self_stop.is_some() || (vendor.enforces_lifetime && self.is_at_deadline(record))
        };
        let shown_by = (due + STATE_LAG).max(self.clock.awake_since);
        let last_list = self.vendors.get(&record.provider).and_then(|it| it.waits.last_list);
        self.vendor_of_undelivered(record).is_some_and(stops)
            && self.absent_since(WorkerId::Machine(record.id)).is_some()
            && !last_list.is_some_and(|list| !list.has_failed && list.asked_at >= shown_by)
            && !self.clock.reached(shown_by + self.policy.limits.abandon_after)
    }

    fn mark_stopped(&mut self, record: &MachineRecord, failed_starts: u32) {
        let (now, rate) = (self.clock.now, self.stopped_rate(record));
        self.machines.update(record.id, |record| {
            record.start_period(Some(rate), now);
            record.recovery =
                Some(Recovery { stage: RecoveryStage::Stopped, since: now, failed_starts });
            (record.release_reason, record.stop_ordered_at) = (None, None);
            if let Some(meter) = &mut record.meter {
                meter.ends_by = None;
            }
            // The address may be another customer's by now.
            record.ssh = None;
        });
    }

    fn stopped_rate(&self, record: &MachineRecord) -> Money {
        let vendor = self.policy.vendor(&record.provider).map(|vendor| vendor.descriptor);
        let Some((vendor, rental)) = vendor.zip(record.rental.as_ref()) else { return Money::ZERO };
        let mut disk = Metering::by(Duration::ZERO);
        disk.disk_gib_month = vendor.stopped_disk_price.max(vendor.metering.disk_gib_month);
        disk.beside(rental.need.disk_gib())
    }

    fn still_stopped(&mut self, record: &MachineRecord, recovery: Recovery) {
        let is_lagging = self.clock.since(recovery.since) < STATE_LAG.min(self.policy.tick * 6);
        match recovery.stage {
            RecoveryStage::StartAccepted | RecoveryStage::Starting if !is_lagging => {
                self.mark_stopped(record, recovery.failed_starts);
                self.explain_refusal(
                    record,
                    "the vendor accepted a start and did not carry it out",
                );
            }
            RecoveryStage::Stopped | RecoveryStage::StartAccepted | RecoveryStage::Starting => {
                self.machines.update(record.id, |record| record.ssh = None);
            }
            RecoveryStage::Running | RecoveryStage::Delivering => {
                let were_waiting = recovery.since >= self.clock.awake_since;
                let failed_starts = recovery.failed_starts + u32::from(were_waiting);
                self.mark_stopped(record, failed_starts);
                self.explain_start(record, failed_starts);
            }
        }
    }

    /// Does nothing to a machine that is at this stage or beyond, or is not being recovered.
    pub fn advance_recovery(&mut self, id: MachineId, stage: RecoveryStage) {
        let now = self.clock.now;
        let dial_failure = self.dial_failure(WorkerId::Machine(id)).map(|it| format!("; {it}"));
        self.machines.update(id, |record| {
            let Some(recovery) = record.recovery else { return };
            // A start that finds no stock can show as starting for a while, and is not billed. One
            // that gets as far as running is billed from when it was accepted.
            let accepted_at =
                if recovery.stage == RecoveryStage::Stopped { now } else { recovery.since };
            if recovery.stage < stage {
                let since = if stage == RecoveryStage::Starting { accepted_at } else { now };
                record.recovery = Some(Recovery { stage, since, ..recovery });
            }
            if stage >= RecoveryStage::Running {
                record.start_period(None, accepted_at);
            }
            if stage >= RecoveryStage::Starting {
                let failure = dial_failure.unwrap_or_default();
                record.trouble = Some(format!("started again to collect its results{failure}"));
            }
        });
    }

    /// After a restart or a sleep the coordinator may be on another network, so it tries once more.
    pub(super) fn is_due_a_start(&self, record: &MachineRecord) -> bool {
        record.recovery.is_some_and(|Recovery { stage, since, failed_starts }| {
            let delay = self.policy.limits.abandon_after * failed_starts;
            stage == RecoveryStage::Stopped
                && (since < self.clock.awake_since
                    || (failed_starts < MAX_FAILED_STARTS && self.clock.reached(since + delay)))
        })
    }

    pub fn started(&mut self, id: MachineId, result: Result<()>) {
        let record = self.answered(id).filter(|it| it.is_in_service() && self.is_due_a_start(it));
        let Some(record) = record else { return };
        match result {
            Ok(()) => self.advance_recovery(id, RecoveryStage::StartAccepted),
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                self.lose_machine(&record, "stopped");
            }
            Err(error) => {
                let waited = record.recovery.map(|it| self.clock.since(it.since));
                let delay = (waited.unwrap_or_default() / 4).min(MAX_RETRY_DELAY);
                self.machines.contacts.entry(id).or_default().next_at =
                    Some(self.clock.now + delay.max(self.policy.tick));
                self.explain_refusal(&record, &error.to_string());
            }
        }
    }

    fn explain_start(&mut self, record: &MachineRecord, failed_starts: u32) {
        let cause = self.dial_failure(WorkerId::Machine(record.id)).map(|it| format!(" ({it})"));
        let failure = format!("a start delivered nothing{}", cause.unwrap_or_default());
        match failed_starts {
            0 => self.explain_stop(record, "it is being started to collect them"),
            1..MAX_FAILED_STARTS => {
                self.explain_wait(record, &format!("{failure}, and is tried again later"))
            }
            _ => self.explain_wait(
                record,
                &format!(
                    "{failure}, and is tried again only when the coordinator next starts or wakes"
                ),
            ),
        }
    }

    fn explain_refusal(&mut self, record: &MachineRecord, cause: &str) {
        self.explain_wait(
            record,
            &format!("it cannot be started yet ({cause}), and is tried again"),
        );
    }

    fn explain_wait(&mut self, record: &MachineRecord, wait: &str) {
        let name = &record.name;
        let outlook = format!(
            "{wait}; `stado instances release {name} --requeue` gives them up and runs its jobs \
             elsewhere"
        );
        self.explain_stop(record, &outlook);
    }

    fn explain_stop(&mut self, record: &MachineRecord, outlook: &str) {
        let trouble = format!("it has stopped, and its disk may hold results; {outlook}");
        self.set_trouble(record.id, Some(trouble));
    }

    /// Until when a machine that has been started again may run.
    pub fn recovery_deadline(&self, record: &MachineRecord) -> Option<Timestamp> {
        let recovery = record.recovery.filter(|_| !record.is_stopped())?;
        let boot_timeout = self.policy.boot_timeout(&record.provider);
        let allowed = match recovery.stage {
            RecoveryStage::Delivering => self.policy.limits.abandon_after.max(boot_timeout),
            _ => boot_timeout,
        };
        Some(recovery.since.max(self.clock.awake_since) + allowed)
    }

    /// Releases a machine that has nothing left to deliver, or that will not deliver it.
    pub(super) fn end_recovery(&mut self, id: MachineId) {
        let Some(record) = self.machines.get(id) else { return };
        let Some(recovery) = record.recovery else { return };
        let is_overdue = |end| self.clock.reached(end) && !self.may_be_stopping_itself(record, end);
        let reason = if !self.is_working(WorkerId::Machine(id)) {
            match recovery.stage {
                RecoveryStage::Delivering => "its results were collected".to_owned(),
                _ => "its jobs were cancelled".to_owned(),
            }
        } else if self.recovery_deadline(record).is_some_and(is_overdue) {
            let waited = format_duration(self.clock.since(recovery.since));
            let reason = format!("it was started again, and did not deliver within {waited}");
            // Where a tunnel is open and no agent comes through it, another start would not help.
            if !self.workers.get(&WorkerId::Machine(id)).is_some_and(|it| it.has_tunnel) {
                return self.stop_or_release(id, &reason);
            }
            reason
        } else {
            return;
        };
        self.order_release(id, &reason);
    }
}
