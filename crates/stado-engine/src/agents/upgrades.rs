//! Replaces agents that speak an earlier protocol version, once they have delivered their jobs.

use super::Agents;
use crate::reasons::ReleaseReason;

impl Agents<'_> {
    pub fn replace_outdated_agents(&mut self) {
        let idle = self.workers.outdated().filter(|id| !self.workloads.has_attempts_on(*id));
        for id in Vec::from_iter(idle) {
            match self.machines.for_worker(id) {
                Some(record) if record.kept_until.is_some_and(|until| !self.cx.reached(until)) => {}
                Some(record) => {
                    let machine = record.id;
                    self.machine_controller().release(machine, ReleaseReason::OutdatedAgent);
                }
                None => self.workers.replace_host_agent(self.cx, id),
            }
        }
        self.workers.redial_replaced_hosts(self.cx);
    }
}
