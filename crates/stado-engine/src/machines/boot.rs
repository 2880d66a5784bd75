//! Boots that fail, and what can be learnt of why.

use std::time::Duration;

use stado_core::descriptor::Boots;
use stado_core::gpu_cloud::{Machine, MachineRef, MachineState};
use stado_core::{Result, Size, container};
use stado_model::{Capacity, MachineId, MachineRecord, Phase, Rental, WorkerId};

use crate::planner::Room;
use crate::state::State;
use crate::vendors::Hold;
use crate::{Call, secrets};

const BOOT_LOG_CHARACTERS: usize = 1000;
/// A bad image fails on every machine, so a few logs tell as much as all of them.
const BOOT_LOGS_A_TICK: usize = 4;
const MISFIT_MEMORY: Duration = Duration::from_hours(24);

impl State {
    pub fn fail_boot(&mut self, id: MachineId, cause: &str) {
        let Some(record) = self.machines.get(id).filter(|m| m.is_in_service()) else { return };
        let reason = format!("{} failed to boot: {cause}", record.name);
        self.vendors.of(&record.provider).boot_failed(record.image_key(), &reason, self.clock.now);
        self.machines.update(id, |record| {
            record.reference =
                record.reference.take().map(|it| it.with_note(MachineRef::FAILED_BOOT, ""));
        });
        self.order_release(id, &reason);
    }

    /// Releases a machine that cannot take the job it was rented for. If its GPUs will do, the
    /// fault is the offer's and not the boot's: other jobs may still be sold it, and this one
    /// moves up the ladder. A disk that we sized is no fault of the offer's, so it moves no job.
    pub fn reject_misfit(&mut self, id: MachineId, room: &Room, capacity: &Capacity) {
        let Some(record) = self.machines.get(id).cloned() else { return };
        let Some(Rental { offer, need, .. }) = &record.rental else { return };
        let cause = format!("it cannot take its job ({need}): it has {room}");
        if !room.has_gpus_for(need) {
            return self.fail_boot(id, &cause);
        }
        let reason =
            format!("{}: {} was rented, but {cause}", record.provider, offer.instance_type);
        let mut without_disk = need.clone();
        (without_disk.disk, without_disk.data) = (Size::ZERO, Size::ZERO);
        let is_our_disk = offer.disk.is_none() && room.could_ever_take(&without_disk);
        if is_our_disk && self.note_large_image(id, capacity) {
            return self.order_release(id, &format!("{reason}; the next disk will be larger"));
        }
        let ruled_out = if is_our_disk { "" } else { &offer.instance_type };
        let hold = Hold { until: self.clock.now + MISFIT_MEMORY, reason: reason.clone() };
        let misfits = &mut self.vendors.of(&record.provider).waits.misfits;
        misfits.insert((need.clone(), ruled_out.to_owned()), hold);
        self.order_release(id, &reason);
    }

    /// Shows what the agent of a booting machine waits for. It greets again until it has that.
    pub fn note_boot_wait(&mut self, id: MachineId, awaited: &str) {
        let awaited = awaited.chars().filter(|c| !c.is_control()).take(BOOT_LOG_CHARACTERS);
        let note = format!("its agent is waiting for {}", String::from_iter(awaited));
        self.workers.entry(WorkerId::Machine(id)).or_default().boot_wait = Some(note.clone());
        self.set_trouble(id, Some(note));
    }

    pub fn boot_script_failed(&mut self, worker: WorkerId, log: &str) {
        match worker {
            WorkerId::Machine(id) if self.is_booting(id) => self.fail_boot(id, &ending_of(log)),
            WorkerId::Host(id)
                if self.hosts.get(id).is_some() && self.absent_since(worker).is_some() =>
            {
                self.workers.entry(worker).or_default().boot_log = Some(ending_of(log));
            }
            _ => {}
        }
    }

    /// A container that cannot start its SSH server has no way to say so but its log.
    pub(super) fn read_boot_logs(&mut self, provider: &str, listed: &[Machine]) {
        if self.policy.vendor(provider).is_none_or(|v| v.descriptor.boots != Boots::Container) {
            return;
        }
        let runs = |record: &MachineRecord| {
            let mut running =
                listed.iter().filter(|machine| machine.state == MachineState::Running);
            running.any(|machine| record.vendor_id() == Some(&machine.reference.id))
        };
        let mut ids =
            self.machines.ids(|m| m.provider == provider && m.phase == Phase::Booting && runs(m));
        ids.retain(|id| !self.machines.is_being_called(*id));
        ids.sort_by_key(|id| {
            self.machines.contacts.get(id).and_then(|contact| contact.boot_log_asked_at)
        });
        for id in ids.into_iter().take(BOOT_LOGS_A_TICK) {
            if let Some(reference) = self.machines.get(id).and_then(|m| m.reference.clone()) {
                self.machines.contacts.entry(id).or_default().boot_log_asked_at =
                    Some(self.clock.now);
                self.call_about(id, Ok(Call::BootLog { machine: id, reference }));
            }
        }
    }

    pub fn boot_log_read(&mut self, id: MachineId, result: Result<String>) {
        self.answered(id);
        // Reading logs must not slow the calls that release it.
        self.machines.contacts.entry(id).and_modify(|c| (c.next_at, c.pause) = Default::default());
        let Some(log) = result.ok().filter(|log| !log.is_empty() && self.is_booting(id)) else {
            return;
        };
        if container::failure_in(&log).is_some() {
            self.fail_boot(id, &ending_of(&log));
        } else {
            self.workers.entry(WorkerId::Machine(id)).or_default().boot_log = Some(ending_of(&log));
        }
    }

    /// What is known of a machine whose agent has not called in, each part after a semicolon.
    pub(super) fn boot_clues(&self, id: MachineId) -> String {
        let worker = self.workers.get(&WorkerId::Machine(id));
        let clues = worker
            .into_iter()
            .flat_map(|worker| [&worker.dial_failure, &worker.boot_wait, &worker.boot_log]);
        clues.flatten().map(|clue| format!("; {clue}")).collect()
    }

    pub fn is_booting(&self, id: MachineId) -> bool {
        self.machines.get(id).is_some_and(|record| record.phase < Phase::Ready)
    }
}

fn ending_of(log: &str) -> String {
    let log = secrets::without_tokens(log);
    let skip = log.chars().count().saturating_sub(BOOT_LOG_CHARACTERS);
    format!("its boot log ends: {}", log.chars().skip(skip).collect::<String>().trim())
}
