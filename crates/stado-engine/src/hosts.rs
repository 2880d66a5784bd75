//! The hosts that we already have: this one, and those registered with `stado fleet`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use stado_model::Changes;
use stado_model::{FleetRequest, HostId, HostRecord, WorkerId};

use crate::Rejection;
use crate::state::State;

/// For an agent to be copied to a host over a slow line.
const LONGEST_START: Duration = Duration::from_mins(10);

pub(crate) struct Hosts {
    records: BTreeMap<HostId, HostRecord>,
    dirty: BTreeSet<HostId>,
}

impl Hosts {
    pub fn new(records: Vec<HostRecord>) -> Self {
        Self {
            records: records.into_iter().map(|host| (host.id, host)).collect(),
            dirty: BTreeSet::new(),
        }
    }

    pub fn registered(&self) -> impl Iterator<Item = &HostRecord> {
        self.records.values().filter(|host| !host.removed)
    }

    pub fn get(&self, id: HostId) -> Option<&HostRecord> {
        self.records.get(&id).filter(|host| !host.removed)
    }

    pub fn update(&mut self, id: HostId, change: impl FnOnce(&mut HostRecord)) {
        let Some(host) = self.records.get_mut(&id) else { return };
        let before = host.clone();
        change(host);
        if *host != before {
            self.dirty.insert(id);
        }
    }

    pub fn collect_changes(&mut self, changes: &mut Changes) {
        let dirty = std::mem::take(&mut self.dirty);
        changes.hosts.extend(dirty.iter().filter_map(|id| self.records.get(id).cloned()));
    }
}

impl State {
    pub fn change_fleet(&mut self, name: &str, order: FleetRequest) -> Result<(), Rejection> {
        let known = self.hosts.registered().find(|host| host.name == name).map(|host| host.id);
        match (order, known) {
            (FleetRequest::Add { address, owner_only }, Some(id)) => {
                self.hosts
                    .update(id, |host| (host.address, host.owner_only) = (address, owner_only));
                self.dial_afresh(WorkerId::Host(id));
            }
            (FleetRequest::Add { address, owner_only }, None) => {
                let id =
                    HostId(self.hosts.records.last_key_value().map_or(1, |(last, _)| last.0 + 1));
                let host = HostRecord {
                    id,
                    name: name.to_owned(),
                    address,
                    owner_only,
                    draining: false,
                    removed: false,
                    connected: false,
                    capacity: None,
                    trouble: None,
                };
                self.hosts.records.insert(id, host);
                self.hosts.dirty.insert(id);
                self.workers.entry(WorkerId::Host(id)).or_default().absent_from(self.clock.now);
            }
            (_, None) => {
                let problem = format!("no host is registered as `{name}`; see `stado fleet ls`");
                return Err(Rejection::Refused(problem));
            }
            (FleetRequest::Drain { draining }, Some(id)) => {
                self.hosts.update(id, |host| host.draining = draining)
            }
            (FleetRequest::Remove { force }, Some(id)) => {
                let worker = self.workers.get(&WorkerId::Host(id));
                if !force && worker.is_some_and(|worker| !worker.attempts.is_empty()) {
                    return Err(Rejection::Refused(format!(
                        "{name} is running jobs; run `stado fleet drain {name}` and wait for them, \
                         or add --force to stop them and put them back"
                    )));
                }
                self.hosts.update(id, |host| host.removed = true);
                self.dismiss(WorkerId::Host(id), "its host was removed from the fleet");
            }
        }
        Ok(())
    }

    /// What kept its agent away may have been mended, so it is not left to the next retry.
    fn dial_afresh(&mut self, id: WorkerId) {
        if let Some(worker) = self.workers.get_mut(&id).filter(|worker| worker.link.is_none()) {
            (worker.dial_failure, worker.boot_log) = (None, None);
            worker.silence = Duration::ZERO;
            worker.absent_from(self.clock.now);
            if self.policy.uses_hosts() {
                self.tunnels.remove(&id);
            }
        }
    }

    /// The hosts that may be given jobs.
    pub fn open_hosts(&self) -> impl Iterator<Item = WorkerId> {
        let registered =
            self.hosts.registered().filter(|host| self.policy.uses_hosts() && !host.draining);
        let this_host = self.policy.uses_this_host().then_some(WorkerId::ThisHost);
        this_host.into_iter().chain(registered.map(|host| WorkerId::Host(host.id)))
    }

    /// Whether the host has yet to say what it has, and may be about to. Until it does, nothing
    /// is rented that it might have run.
    pub fn is_awaited(&self, id: WorkerId) -> bool {
        self.capacity_of(id).is_none()
            && self.dial_failure(id).is_none()
            && !self.allowance_is_spent(id)
    }

    /// Whether an agent is on its way. A coordinator that left now would cut its download short.
    pub fn is_starting_a_host(&self) -> bool {
        self.hosts.registered().any(|host| {
            let id = WorkerId::Host(host.id);
            let is_recent = |since| self.clock.now < since + LONGEST_START;
            self.tunnels.contains_key(&id)
                && host.trouble.is_none()
                && self.absent_since(id).is_some_and(is_recent)
        })
    }

    /// No vendor can say what became of a host's agent, so only time does.
    pub fn give_up_on_hosts(&mut self) {
        let hosts =
            self.workers.iter().filter(|(id, w)| id.machine().is_none() && !w.attempts.is_empty());
        let is_overdue = |id: &WorkerId| {
            self.absent_since(*id)
                .is_some_and(|since| self.clock.reached(since + self.silence_allowed(*id)))
        };
        for id in Vec::from_iter(hosts.map(|(id, _)| *id).filter(is_overdue)) {
            self.put_back_jobs(id, "its host's agent went silent");
        }
    }

    pub fn publish_hosts(&mut self) {
        for id in Vec::from_iter(self.hosts.registered().map(|host| host.id)) {
            let worker = WorkerId::Host(id);
            let connected = self.absent_since(worker).is_none();
            let boot_log = self.workers.get(&worker).and_then(|worker| worker.boot_log.as_ref());
            let trouble = self.dial_failure(worker).or(boot_log).cloned();
            self.hosts.update(id, |host| (host.connected, host.trouble) = (connected, trouble));
        }
    }
}
