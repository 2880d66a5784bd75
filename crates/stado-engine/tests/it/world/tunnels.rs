//! Simulated tunnels. An agent that needs one gets through only while the engine keeps it open.

use std::collections::BTreeSet;

use stado_engine::Event;
use stado_model::WorkerId;

use super::World;

#[derive(Default)]
pub struct Tunnels {
    pub open: BTreeSet<WorkerId>,
    failing: bool,
}

impl Tunnels {
    pub fn carry(&self, worker: WorkerId) -> bool {
        self.open.contains(&worker) && !self.failing
    }
}

impl World {
    /// Machines launched from now on expect a tunnel.
    pub fn use_tunnels(&mut self) {
        self.change_policy(|policy| policy.route.as_mut().unwrap().address = None);
    }

    /// Simulates that the coordinator's network blocks SSH. Vendors still answer.
    pub fn set_dials_failing(&mut self, failing: bool) {
        if std::mem::replace(&mut self.tunnels.failing, failing) != failing {
            self.trace.note(if failing { "every dial fails" } else { "dials succeed again" });
            for worker in self.tunnels.open.clone() {
                self.set_tunnel(worker, true);
            }
        }
    }

    pub(super) fn set_tunnel(&mut self, worker: WorkerId, open: bool) {
        if !open {
            self.tunnels.open.remove(&worker);
            return;
        }
        self.tunnels.open.insert(worker);
        let failure = self.tunnels.failing.then(|| "no SSH connection".to_owned());
        if failure.is_some() {
            self.cut_tunnelled(worker);
        }
        self.deliver(Event::Dialled { worker, failure });
    }
}
