//! Compares what a vendor lists with our records, in both directions.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use stado_core::Result;
use stado_core::gpu_cloud::{Failure, Machine, MachineState};
use stado_core::names::Owner;
use stado_model::{LaunchProgress, MachineId, MachineRecord, Phase, WorkerId};

use super::launch::{adopt, never_ran};
use super::strays::Stray;
use crate::state::State;
use crate::vendors::LastList;
use crate::{Call, Limits};

impl State {
    /// A list that failed declares nothing gone.
    pub fn listed(&mut self, provider: &str, account: &str, result: Result<Vec<Machine>>) {
        let vendor = self.vendors.of(provider);
        let Some(asked_at) = vendor.listing_since.take() else { return };
        vendor.has_answered_a_list = true;
        // The lists between two ticks are for addresses, and cause no further call.
        let is_for_tick = std::mem::take(&mut vendor.is_list_due);
        let took = self.clock.since(asked_at).min(self.policy.tick);
        vendor.waits.last_list = Some(LastList { asked_at, took, has_failed: result.is_err() });
        if self.policy.is_present_account(provider, account) {
            vendor.list_error = result.as_ref().err().map(ToString::to_string);
        }
        let (Ok(listed), Some(policy)) = (result, self.policy.vendor(provider)) else { return };
        vendor.undecidable.clear();
        let descriptor = policy.descriptor;

        let ours = || self.machines.held().filter(|record| record.provider == provider);
        let by_id: BTreeMap<_, _> =
            ours().filter_map(|m| Some((m.vendor_id()?.to_owned(), m.id))).collect();
        let by_name: BTreeMap<_, _> =
            ours().filter(|m| m.rental.is_some()).map(|m| (m.name.clone(), m.id)).collect();
        let watched: BTreeSet<_> =
            self.machines.watched(provider).map(|m| m.name.clone()).collect();
        // The list can be older than the answer to a launch, and then says nothing about it.
        let settled =
            |m: &MachineRecord| matches!(m.launch, LaunchProgress::Ended(at) if at <= asked_at);
        let judged: BTreeSet<_> = ours().filter(|m| settled(m)).map(|m| m.id).collect();

        let (naming, mut unlisted, mut strays) = (self.naming(), judged.clone(), Vec::new());
        let mut taken = BTreeSet::new();
        for machine in listed.iter().filter(|machine| taken.insert(&machine.reference.id)) {
            let id = by_id.get(&machine.reference.id).or(by_name.get(&machine.name)).copied();
            let is_watched = watched.contains(&machine.name);
            if id.is_none() && !is_watched && naming.owner(&machine.name) != Owner::Ours {
                continue;
            }
            self.vendors.of(provider).undecidable.extend(machine.undecidable(descriptor));
            let is_twin = |record: &MachineRecord| {
                record.vendor_id().is_some_and(|known| known != machine.reference.id)
            };
            match id.and_then(|id| self.machines.get(id)) {
                Some(record) if !judged.contains(&record.id) => {}
                Some(record) if self.may_precede_its_machine(record, machine) => {}
                Some(record) if is_twin(record) => {
                    strays.push(Stray { machine, bears_our_name: true })
                }
                Some(&MachineRecord { id, .. }) => {
                    unlisted.remove(&id);
                    self.observe(id, account, machine);
                    if is_for_tick {
                        self.count_silence(id, machine);
                    }
                }
                None => strays.push(Stray { machine, bears_our_name: is_watched }),
            }
        }
        self.reap_strays(provider, account, &strays);
        self.end_watches(provider, asked_at);
        if is_for_tick {
            self.read_boot_logs(provider, &listed);
            for id in unlisted {
                self.suspect(id, account);
            }
        }
    }

    /// A stored script or a disk can be listed before its machine is, and looks left over then.
    fn may_precede_its_machine(&self, record: &MachineRecord, listed: &Machine) -> bool {
        listed.state == MachineState::Ended
            && record.vendor_id() != Some(&listed.reference.id)
            && !record.seen
            && !self.grace_is_over(record)
    }

    /// Acts on what the vendor says of a machine that we have a record of.
    pub(super) fn observe(&mut self, id: MachineId, account: &str, machine: &Machine) {
        self.vouch(id, account);
        let Some(record) = self.machines.get(id).cloned() else { return };
        let vendor = self.policy.vendor(&record.provider);
        let undecidable = vendor.and_then(|vendor| machine.undecidable(vendor.descriptor));
        self.machines.update(id, |record| {
            adopt(record, machine);
            if let Some((meter, total)) = record.meter.as_mut().zip(machine.traffic_cost) {
                meter.count_traffic(total, self.clock.now);
            }
        });
        if !record.is_in_service() || self.observe_recovery(&record, machine) {
            return;
        }
        let worker = WorkerId::Machine(id);
        let boot_wait = self.workers.get(&worker).and_then(|worker| worker.boot_wait.as_ref());
        self.set_trouble(id, undecidable.or(self.dial_failure(worker).or(boot_wait).cloned()));
        if self.absent_since(WorkerId::Machine(id)).is_none() {
            return;
        }
        match &machine.state {
            MachineState::Failed(Failure::NoCapacity) => {
                let reason = format!("{}: out of stock, as it said after launch", record.provider);
                self.stock_out(&record, &reason);
                self.machines.update(id, never_ran);
                self.order_release(id, &reason);
            }
            MachineState::Failed(Failure::Other(cause)) if record.phase != Phase::Ready => {
                self.fail_boot(id, cause);
            }
            MachineState::Stopped
            | MachineState::Failed(_)
            | MachineState::Ending
            | MachineState::Ended => self.lose_machine(&record, &machine.word),
            _ => {}
        }
    }

    /// The vendor has shown the machine to `account`. A new key that sees one of our machines is
    /// of the same account as the old, so its word counts for the old key's other machines too.
    pub(super) fn vouch(&mut self, id: MachineId, account: &str) {
        self.machines.update(id, |record| record.seen = true);
        let has_new_key = |m: &&MachineRecord| {
            m.account != account && self.policy.is_present_account(&m.provider, account)
        };
        let Some(record) = self.machines.get(id).filter(has_new_key) else { return };
        let of_old_key =
            |m: &MachineRecord| m.provider == record.provider && m.account == record.account;
        for id in self.machines.ids(of_old_key) {
            self.machines.update(id, |record| account.clone_into(&mut record.account));
        }
    }

    /// An agent's silence counts only while the vendor answers that its machine runs, and by at
    /// most a tick for each answer. So neither our outage nor the vendor's is held against it.
    fn count_silence(&mut self, id: MachineId, machine: &Machine) {
        let allowed = match machine.state {
            MachineState::Running => self.silence_allowed(WorkerId::Machine(id)),
            // A container that is starting again has lost its agent, whatever became of our dial.
            MachineState::Starting => self.policy.limits.agent_timeout,
            _ => return,
        };
        self.add_silence(id, allowed);
    }

    fn add_silence(&mut self, id: MachineId, allowed: Duration) {
        let worker = WorkerId::Machine(id);
        // One that is being started again has a deadline of its own.
        let is_ready = |it: &MachineRecord| {
            it.phase == Phase::Ready && it.recovery.is_none() && it.stop_ordered_at.is_none()
        };
        let was_ready = self.machines.get(id).is_some_and(is_ready);
        let Some(since) = self.absent_since(worker).filter(|_| was_ready) else { return };
        let silence = &mut self.workers.entry(worker).or_default().silence;
        *silence = (*silence + self.policy.tick).min(self.clock.since(since));
        if *silence >= allowed {
            const SILENT: &str = "its agent went silent";
            if self.machines.get(id).is_some_and(|record| record.shutdown_at.is_some()) {
                self.order_release(id, "it shut down and did not come back");
            } else if self.dial_failure(worker).is_some() {
                // The fault may be our own network's.
                self.stop_or_release(id, SILENT);
            } else {
                self.order_release(id, SILENT);
            }
        }
    }

    /// A machine is missing from a list. Only a read of it by id can say that it is gone.
    fn suspect(&mut self, id: MachineId, account: &str) {
        let Some(record) = self.machines.get(id).filter(|m| m.is_in_service()).cloned() else {
            return;
        };
        if let Some(reference) = record.reference.clone()
            && self.account_counts(&record, account)
            && self.absence_counts(&record)
            && !self.machines.is_being_called(id)
        {
            self.call_about(id, Ok(Call::Get { machine: id, reference }));
        }
    }

    pub fn got(&mut self, id: MachineId, account: &str, result: Result<Option<Box<Machine>>>) {
        let Some(record) = self.answered(id).filter(MachineRecord::is_in_service) else { return };
        match result {
            Err(error) => {
                self.set_trouble(id, Some(error.to_string()));
                // EC2 can answer neither yes nor no about a machine long gone, and for good.
                let Limits { abandon_after, agent_timeout, .. } = self.policy.limits;
                self.add_silence(id, abandon_after.max(agent_timeout));
            }
            Ok(Some(machine)) => {
                self.observe(id, account, &machine);
                self.count_silence(id, &machine);
            }
            Ok(None) if self.not_found_may_lag(&record) => {}
            Ok(None) if self.account_counts(&record, account) && self.absence_counts(&record) => {
                if !record.seen {
                    let reason =
                        format!("{}: a machine that it promised never came", record.provider);
                    self.stock_out(&record, &reason);
                }
                self.lose_machine(&record, "not-found");
            }
            Ok(None) => {}
        }
    }

    /// Reads can lag a launch, even after one of them has shown the machine.
    fn absence_counts(&self, record: &MachineRecord) -> bool {
        let worker = WorkerId::Machine(record.id);
        let agent_has_left = record.phase == Phase::Ready && self.allowance_is_spent(worker);
        self.absent_since(worker).is_some()
            && ((record.seen && agent_has_left) || self.grace_is_over(record))
            && (record.seen || !self.agent_may_be_alive(record))
    }

    pub(super) fn agent_may_be_alive(&self, record: &MachineRecord) -> bool {
        record.phase == Phase::Ready && !self.allowance_is_spent(WorkerId::Machine(record.id))
    }

    pub(super) fn lose_machine(&mut self, record: &MachineRecord, word: &str) {
        let reason = if record.rental.as_ref().is_some_and(|rental| rental.need.spot) {
            "Spot preempted".to_owned()
        } else {
            format!("instance gone (lifecycle={word})")
        };
        if record.phase == Phase::Ready {
            self.order_release(record.id, &reason);
        } else {
            self.fail_boot(record.id, &reason);
        }
    }
}
