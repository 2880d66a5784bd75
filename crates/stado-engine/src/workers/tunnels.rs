//! The SSH tunnels to workers, and how a failed dial affects the wait for an agent.

use std::collections::BTreeMap;
use std::time::Duration;

use stado_model::WorkerId;

use super::Workers;
use crate::context::Context;
use crate::event::{Effect, Tunnel};

impl Workers {
    pub fn is_tunnel_open(&self, id: WorkerId) -> bool {
        self.tunnels.contains_key(&id)
    }

    /// Opens and closes tunnels to match `wanted`. After a restart, this reopens all of them.
    pub fn set_tunnels(&mut self, cx: &Context, wanted: BTreeMap<WorkerId, Tunnel>) {
        for id in self.tunnels.keys().filter(|id| !wanted.contains_key(id)) {
            cx.emit(Effect::Tunnel(*id, None));
        }
        for (id, tunnel) in &wanted {
            if self.tunnels.get(id).is_none_or(|open| !has_same_address(open, tunnel)) {
                cx.emit(Effect::Tunnel(*id, Some(tunnel.clone())));
            }
        }
        self.tunnels = wanted;
    }

    /// `dial_timeout` is how long this worker's dials may fail before it is given up.
    pub fn on_dial(
        &mut self,
        cx: &Context,
        id: WorkerId,
        failure: Option<String>,
        dial_timeout: Duration,
    ) {
        let away = self.disconnected_since(cx, id).map(|since| cx.clock.since(since));
        let worker = self.entry(id);
        // Without the bound, a tunnel that comes and goes would keep a dead machine for ever.
        if failure.is_none() && worker.dial_failure.is_some() {
            worker.tunnel_downtime = away.unwrap_or_default().min(dial_timeout);
        }
        worker.has_tunnel = failure.is_none();
        worker.dial_failure = failure;
    }

    /// Why the worker cannot be reached, while its agent is disconnected.
    pub fn dial_failure(&self, id: WorkerId) -> Option<&String> {
        self.get(id).filter(|worker| worker.link.is_none())?.dial_failure.as_ref()
    }

    /// How long the agent may be disconnected. While our dial fails it gets `dial_timeout`, because
    /// the fault may be ours, and its jobs are probably still running.
    pub fn max_silence(&self, cx: &Context, id: WorkerId, dial_timeout: Duration) -> Duration {
        let agent_timeout = cx.policy.limits.agent_timeout;
        match self.get(id) {
            Some(worker) if worker.has_tunnel => worker.tunnel_downtime + agent_timeout,
            _ => dial_timeout.max(agent_timeout),
        }
    }
}

/// An adapter's notes on a machine can change without its address changing.
fn has_same_address(one: &Tunnel, other: &Tunnel) -> bool {
    match (one, other) {
        (Tunnel::Machine { machine: one, .. }, Tunnel::Machine { machine: other, .. }) => {
            one.ssh == other.ssh
        }
        _ => one == other,
    }
}
