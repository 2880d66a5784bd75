//! Which tunnels are kept open, and what a dial that fails does and does not prove.

use std::collections::BTreeMap;
use std::time::Duration;

use stado_model::{MachineRecord, Phase, WorkerId};

use crate::state::State;
use crate::{Effect, Tunnel};

impl State {
    /// A restart begins with none open, so this also restores them.
    pub fn sync_tunnels(&mut self) {
        let to_machine = |record: &MachineRecord| {
            let id = WorkerId::Machine(record.id);
            // A tunnel that is open outlasts a fence, so that running jobs can still deliver.
            let allowed =
                self.tunnels.contains_key(&id) || self.policy.account(&record.provider).is_ok();
            let machine = record.reachable().filter(|_| allowed && record.is_in_service())?.into();
            let tunnel = Tunnel::Machine { provider: record.provider.clone(), machine };
            record.rental.as_ref()?.tunnelled.then_some((id, tunnel))
        };
        let to_hosts = self.hosts.registered().filter_map(|host| {
            let id = WorkerId::Host(host.id);
            let is_working =
                self.workers.get(&id).is_some_and(|worker| !worker.attempts.is_empty());
            let tunnel = Tunnel::Host { name: host.name.clone(), address: host.address.clone() };
            (self.policy.uses_hosts() || (is_working && self.tunnels.contains_key(&id)))
                .then_some((id, tunnel))
        });
        let wanted: BTreeMap<_, _> =
            self.machines.held().filter_map(to_machine).chain(to_hosts).collect();

        let closed = self.tunnels.keys().filter(|id| !wanted.contains_key(id));
        self.effects.extend(closed.map(|id| Effect::Tunnel(*id, None)));
        let opened = wanted.iter().filter(|(id, tunnel)| {
            self.tunnels.get(id).is_none_or(|open| !open.leads_where(tunnel))
        });
        self.effects.extend(opened.map(|(id, tunnel)| Effect::Tunnel(*id, Some(tunnel.clone()))));
        self.tunnels = wanted;
    }

    pub fn dialled(&mut self, id: WorkerId, failure: Option<String>) {
        if !self.tunnels.contains_key(&id) {
            return;
        }
        let away = self.absent_since(id).map(|since| self.clock.since(since)).unwrap_or_default();
        let patience = self.patience_with_dials(id);
        let failure = failure.map(|failure| failure + &self.ssh_remedy(id).unwrap_or_default());
        let worker = self.workers.entry(id).or_default();
        // Bounded, or a tunnel that comes and goes would keep a dead machine for ever.
        if failure.is_none() && worker.dial_failure.is_some() {
            worker.excused = away.min(patience);
        }
        worker.has_tunnel = failure.is_none();
        worker.dial_failure = failure;
    }

    /// A machine that has never let us in may be behind a firewall of the operator's.
    fn ssh_remedy(&self, id: WorkerId) -> Option<String> {
        let record =
            self.machines.get(id.machine()?).filter(|record| record.phase < Phase::Ready)?;
        let remedy = self.policy.vendor(&record.provider)?.descriptor.ssh_remedy?;
        Some(format!(" (if this lasts, {remedy})"))
    }

    /// Why the worker's agent, which is away, cannot be reached.
    pub fn dial_failure(&self, id: WorkerId) -> Option<&String> {
        self.workers.get(&id).filter(|worker| worker.link.is_none())?.dial_failure.as_ref()
    }

    /// How long the agent may be away. While it is our dial that fails, the fault may well be
    /// ours, and its jobs are probably running.
    pub fn silence_allowed(&self, id: WorkerId) -> Duration {
        let agent_timeout = self.policy.limits.agent_timeout;
        let record = id.machine().and_then(|id| self.machines.get(id));
        match self.workers.get(&id) {
            // The dial fails because the machine is off, so it gets only the time of a reboot.
            _ if record.is_some_and(|record| record.shutdown_at.is_some()) => agent_timeout,
            Some(worker) if worker.has_tunnel => worker.excused + agent_timeout,
            _ => self.patience_with_dials(id).max(agent_timeout),
        }
    }

    /// A host of our own costs nothing to wait for, and a laptop is often off its network.
    fn patience_with_dials(&self, id: WorkerId) -> Duration {
        let abandon_after = self.policy.limits.abandon_after;
        let rental = id.machine().and_then(|id| self.machines.get(id)?.rental.as_ref());
        match id {
            WorkerId::Host(_) if self.is_working(id) => abandon_after.max(Duration::from_hours(24)),
            WorkerId::Machine(_) if rental.is_some_and(|rental| rental.tunnelled) => abandon_after,
            _ => Duration::ZERO,
        }
    }
}

impl Tunnel {
    /// An adapter's notes on a machine can change without its address changing.
    fn leads_where(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Machine { machine, .. }, Self::Machine { machine: other, .. }) => {
                machine.ssh == other.ssh
            }
            _ => self == other,
        }
    }
}
