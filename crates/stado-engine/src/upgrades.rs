//! An agent of an earlier link version delivers what it holds, gets no new job, and is replaced.

use std::time::Duration;

use stado_model::WorkerId;

use crate::state::State;

pub(crate) const OUTDATED: &str = "its agent is of an earlier release";
/// The dismissal must first get through the tunnel that a new dial closes.
const REDIAL_DELAY: Duration = Duration::from_secs(2);

impl State {
    pub fn replace_outdated_agents(&mut self) {
        let idle = self.workers.iter().filter(|(_, worker)| {
            worker.is_outdated && worker.link.is_some() && worker.attempts.is_empty()
        });
        for id in Vec::from_iter(idle.map(|(id, _)| *id)) {
            match id.machine().and_then(|machine| self.machines.get(machine)) {
                Some(record) if record.kept_until.is_some_and(|it| !self.clock.reached(it)) => {}
                Some(record) => self.order_release(record.id, OUTDATED),
                None if self.has_outdated_replacement(id) => {}
                None => self.replace_host_agent(id),
            }
        }
        // A host's startup script runs on each connection, and installs the present build.
        for (id, worker) in &mut self.workers {
            if worker.redial_at.take_if(|at| self.clock.reached(*at)).is_some() {
                self.tunnels.remove(id);
            }
        }
    }

    /// Why the host takes no job.
    pub fn upgrade_reason(&self, id: WorkerId) -> Option<String> {
        let worker = self.workers.get(&id).filter(|it| it.is_outdated && it.link.is_some())?;
        let remedy = if self.has_outdated_replacement(id) {
            "set agent.binary to a build of this release, and restart the coordinator"
        } else {
            "it is replaced once its jobs have ended"
        };
        Some(format!("local: {} takes no new job, since {OUTDATED}; {remedy}", worker.name))
    }

    fn has_outdated_replacement(&self, id: WorkerId) -> bool {
        self.workers.get(&id).is_some_and(|worker| {
            worker.replaced_run.as_ref().is_some_and(|replaced| *replaced != worker.run)
        })
    }

    fn replace_host_agent(&mut self, id: WorkerId) {
        let run = self.workers.get(&id).map(|worker| worker.run.clone());
        self.dismiss(id, OUTDATED);
        let worker = self.workers.entry(id).or_default();
        // It is about to be back, so nothing is rented in its place.
        worker.absent_from(self.clock.now);
        worker.replaced_run = run;
        if let WorkerId::Host(host) = id {
            worker.redial_at = Some(self.clock.now + REDIAL_DELAY);
            self.hosts.update(host, |record| {
                if let Some(capacity) = &mut record.capacity {
                    capacity.is_leaving = false;
                }
            });
        }
    }
}
