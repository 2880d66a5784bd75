//! A machine's life: `intended → booting → ready → releasing → released`.

mod boot;
mod deadlines;
mod disk;
mod launch;
mod lifetime;
mod listing;
mod orders;
mod reaper;
mod recovery;
mod release;
mod stopping;
mod strays;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use stado_model::Changes;
use stado_model::{LaunchProgress, MachineId, MachineRecord, Phase};

pub(crate) use self::disk::ImageSize;
use crate::Call;
use crate::state::State;

/// The records that a coordinator still has work to do on.
pub(crate) struct Machines {
    records: BTreeMap<MachineId, MachineRecord>,
    contacts: BTreeMap<MachineId, Contact>,
    last_id: u32,
    dirty: BTreeSet<MachineId>,
}

/// The calls about one machine, of which one at a time is under way.
#[derive(Default)]
struct Contact {
    under_way: bool,
    next_at: Option<Timestamp>,
    pause: Duration,
    boot_log_asked_at: Option<Timestamp>,
    /// How its launch failed, where that left the outcome unknown.
    launch_error: Option<String>,
    /// How things stood when the last call was asked for. Its answer may be no newer than that.
    asked_with: Visibility,
}

/// Why the vendor's reads should show a machine, if it exists.
#[derive(Default, Clone, Copy, PartialEq)]
enum Visibility {
    #[default]
    MayLag,
    GraceOver,
    Seen,
}

impl Machines {
    pub fn new(records: Vec<MachineRecord>, last_id: u32, now: Timestamp) -> Self {
        let records: BTreeMap<_, _> = records.into_iter().map(|m| (m.id, m)).collect();
        let mut machines =
            Self { records, contacts: BTreeMap::new(), last_id, dirty: BTreeSet::new() };
        // The coordinator that made these calls did not live to hear the answer.
        for id in machines.ids(|record| record.launch == LaunchProgress::Sent) {
            machines.update(id, |record| record.launch = LaunchProgress::Ended(now));
        }
        // Its clock may have been behind ours, so that a grace only seems to be over. This is done
        // once, or coordinators that each run briefly would never see one end.
        for id in machines.ids(|record| record.is_held() && !record.seen && !record.grace_renewed) {
            machines.update(id, |record| {
                if let LaunchProgress::Ended(at) = &mut record.launch {
                    (*at, record.grace_renewed) = (now, true);
                }
            });
        }
        machines
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    pub fn get(&self, id: MachineId) -> Option<&MachineRecord> {
        self.records.get(&id)
    }

    pub fn held(&self) -> impl Iterator<Item = &MachineRecord> {
        self.records.values().filter(|record| record.is_held())
    }

    pub fn open(&self) -> impl Iterator<Item = &MachineRecord> {
        self.records.values()
    }

    /// The released machines whose name may yet turn up at `provider`.
    fn watched(&self, provider: &str) -> impl Iterator<Item = &MachineRecord> {
        self.records.values().filter(move |m| m.provider == provider && m.watch_until.is_some())
    }

    pub fn update(&mut self, id: MachineId, change: impl FnOnce(&mut MachineRecord)) {
        let Some(record) = self.records.get_mut(&id) else { return };
        let before = record.clone();
        change(record);
        if *record != before {
            self.dirty.insert(id);
        }
    }

    /// After the clock was set back, no wait is to last longer than if it began `now`.
    pub fn rewind_to(&mut self, now: Timestamp, grace: Duration) {
        for contact in self.contacts.values_mut() {
            contact.next_at = None;
        }
        for id in self.ids(|_| true) {
            self.update(id, |record| {
                if let Some(rental) = record.rental.as_mut().filter(|_| record.intended_at > now) {
                    rental.expires_at = now + rental.expires_at.duration_since(record.intended_at);
                }
                record.intended_at = record.intended_at.min(now);
                record.meter.iter_mut().for_each(|meter| meter.since = meter.since.min(now));
                if let LaunchProgress::Ended(at) = &mut record.launch {
                    *at = now.min(*at);
                }
                record.ready_at = record.ready_at.map(|at| at.min(now));
                record.reported.iter_mut().for_each(|reported| reported.at = reported.at.min(now));
                for at in [
                    &mut record.idle_since,
                    &mut record.silent_since,
                    &mut record.shutdown_at,
                    &mut record.stop_ordered_at,
                ] {
                    *at = at.map(|at| at.min(now));
                }
                if let Some(recovery) = &mut record.recovery {
                    recovery.since = recovery.since.min(now);
                }
                record.watch_until = record.watch_until.map(|at| at.min(now + grace));
            });
        }
    }

    /// A clock set forward looks like a sleep, though the vendor's reads have had no time to catch
    /// up. So the time from `before` until `now` counts towards no grace and no watch.
    pub fn skip(&mut self, before: Timestamp, now: Timestamp, grace: Duration) {
        let gap = now.duration_since(before);
        for id in self.ids(|_| true) {
            self.update(id, |record| {
                if let LaunchProgress::Ended(at) = &mut record.launch
                    && *at + grace > before
                {
                    *at += gap;
                }
                if let Some(until) = record.watch_until.as_mut().filter(|until| **until > before) {
                    *until += gap;
                }
            });
        }
    }

    pub fn collect_changes(&mut self, changes: &mut Changes) {
        for id in std::mem::take(&mut self.dirty) {
            changes.machines.extend(self.records.get(&id).cloned());
            if self.records.get(&id).is_some_and(|record| !record.is_open()) {
                self.records.remove(&id);
                self.contacts.remove(&id);
            }
        }
    }

    fn ids(&self, matches: impl Fn(&MachineRecord) -> bool) -> Vec<MachineId> {
        self.records.values().filter(|record| matches(record)).map(|record| record.id).collect()
    }

    fn next_id(&mut self) -> MachineId {
        self.last_id += 1;
        MachineId(self.last_id)
    }

    fn insert(&mut self, record: MachineRecord) {
        self.dirty.insert(record.id);
        self.records.insert(record.id, record);
    }

    fn is_being_called(&self, id: MachineId) -> bool {
        self.contacts.get(&id).is_some_and(|contact| contact.under_way)
    }
}

impl State {
    /// Makes the next call of each launch, start or release that is not finished.
    pub fn make_due_calls(&mut self) {
        for id in self.machines.ids(MachineRecord::is_held) {
            let next_at = self.machines.contacts.get(&id).and_then(|contact| contact.next_at);
            if self.machines.is_being_called(id)
                || next_at.is_some_and(|at| !self.clock.reached(at))
            {
                continue;
            }
            let Some(record) = self.machines.get(id) else { continue };
            let call = match (record.launch, &record.reference, record.phase) {
                (_, Some(reference), Phase::Releasing) => {
                    Ok(Call::Release { machine: id, reference: reference.clone() })
                }
                (_, Some(reference), _) if record.stop_ordered_at.is_some() => {
                    Ok(Call::Stop { machine: id, reference: reference.clone() })
                }
                (_, Some(reference), _) if self.is_due_a_start(record) => {
                    Ok(Call::Start { machine: id, reference: reference.clone() })
                }
                (LaunchProgress::Sent | LaunchProgress::Pending, ..) => self.launch_call(record),
                (_, None, _) if self.grace_is_over(record) => {
                    Ok(Call::Find { machine: id, name: record.name.clone() })
                }
                _ => continue,
            };
            self.call_about(id, call);
        }
    }

    fn call_about(&mut self, id: MachineId, call: Result<Call, String>) {
        let Some(record) = self.machines.get(id) else { return };
        let (provider, visibility) = (record.provider.clone(), self.visibility(record));
        match call.and_then(|call| self.call(&provider, call)) {
            Ok(()) => {
                let contact = self.machines.contacts.entry(id).or_default();
                (contact.under_way, contact.asked_with) = (true, visibility);
            }
            Err(obstacle) => self.set_trouble(id, Some(obstacle)),
        }
    }

    /// Notes that a call has been answered, and returns the record if it is still held. The next
    /// call follows quickly at first, and in the end once a tick.
    fn answered(&mut self, id: MachineId) -> Option<MachineRecord> {
        let contact = self.machines.contacts.get_mut(&id)?;
        contact.pause = (contact.pause * 2).max(Duration::from_secs(1)).min(self.policy.tick);
        contact.next_at = Some(self.clock.now + contact.pause);
        contact.under_way = false;
        self.machines.get(id).filter(|record| record.is_held()).cloned()
    }

    fn set_trouble(&mut self, id: MachineId, trouble: Option<String>) {
        self.machines.update(id, |record| record.trouble = trouble);
    }

    /// Whether the vendor's reads have had time to catch up with the launch.
    fn grace_is_over(&self, record: &MachineRecord) -> bool {
        let grace = self.policy.limits.launch_grace;
        matches!(record.launch, LaunchProgress::Ended(at) if self.clock.reached(at + grace))
    }

    fn visibility(&self, record: &MachineRecord) -> Visibility {
        if record.seen {
            Visibility::Seen
        } else if self.grace_is_over(record) {
            Visibility::GraceOver
        } else {
            Visibility::MayLag
        }
    }

    /// Whether the "not found" just heard may come from a read that lagged the launch. It can
    /// arrive after the grace has ended, or after a later read has shown the machine.
    fn not_found_may_lag(&self, record: &MachineRecord) -> bool {
        let then = self.machines.contacts.get(&record.id).map(|contact| contact.asked_with);
        let now = self.visibility(record);
        now == Visibility::MayLag || then != Some(now)
    }

    /// Whether a "not found" under `account` is about this machine at all: another account's key
    /// finds nothing either. If not, the record says what the operator can do.
    fn account_counts(&mut self, record: &MachineRecord, account: &str) -> bool {
        if record.account != account {
            let trouble = format!(
                "the present {} credential does not find it, and has never seen it; restore the \
                 credential that rented it or, if this is the same account, run `stado instances \
                 release {} --same-account`",
                record.provider, record.name
            );
            self.set_trouble(record.id, Some(trouble));
        }
        record.account == account
    }
}
