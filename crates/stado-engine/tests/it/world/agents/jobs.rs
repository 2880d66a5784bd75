//! How an agent runs jobs, prefetches them and reports their results.

use std::sync::Arc;
use std::time::Duration;

use stado_engine::{AttemptEvent, Event};
use stado_model::{AttemptId, BatchSpec, Outcome};

use super::report;
use crate::world::faults::DISK_FULL;
use crate::world::setup::{CHECKPOINTS, FAILS_UNTIL, FILLS_DISK, QUICK_BELOW};
use crate::world::{World, secs};

impl World {
    pub(super) fn begin(&mut self, index: usize, attempt: AttemptId, spec: Arc<BatchSpec>) {
        let agent = &mut self.agents.all[index];
        if agent.held.contains_key(&attempt) {
            return;
        }
        agent.held.insert(attempt, None);
        agent.batches.insert(attempt.job.batch);
        self.agents.begun.push(attempt);
        self.set_up(index, attempt, spec);
    }

    pub(in crate::world) fn run_job(&mut self, index: usize, attempt: AttemptId, spec: &BatchSpec) {
        self.send_while_running(index, attempt, secs(1), AttemptEvent::Running);
        if spec.env.contains_key(CHECKPOINTS) {
            self.send_while_running(index, attempt, secs(10), AttemptEvent::Checkpointed);
        }
        let [fails_until, quick_below] = [FAILS_UNTIL, QUICK_BELOW]
            .map(|name| spec.env.get(name).map_or(0, |number| number.parse().unwrap()));
        let duration = secs(spec.command.to_string().parse().unwrap());
        let duration = if attempt.job.index < quick_below { Duration::ZERO } else { duration };
        let outcome = if spec.env.get(FILLS_DISK) == Some(&attempt.job.index.to_string()) {
            Outcome::InfrastructureError(DISK_FULL.to_owned())
        } else {
            Outcome::Exited((attempt.number <= fails_until).into())
        };
        self.after(duration, move |world| world.end(index, attempt, outcome));
    }

    /// Sends an event about an attempt after `delay`, if it still runs.
    fn send_while_running(
        &mut self,
        index: usize,
        attempt: AttemptId,
        delay: Duration,
        event: AttemptEvent,
    ) {
        self.after(delay, move |world| {
            let agent = &world.agents.all[index];
            if let Some(link) = agent.link.filter(|_| agent.running().any(|it| it == attempt)) {
                world.send_over(link, move |world, _| {
                    world.deliver(Event::Attempt(link, attempt, event))
                });
            }
        });
    }

    pub(in crate::world) fn end(&mut self, index: usize, attempt: AttemptId, outcome: Outcome) {
        if let Some(result @ None) = self.agents.all[index].held.get_mut(&attempt) {
            *result = Some(report(attempt, outcome));
            self.send_result(index, attempt);
            self.start_prefetched(index);
        }
    }

    pub(super) fn start_prefetched(&mut self, index: usize) {
        let agent = &mut self.agents.all[index];
        let Some(&(next, _, max_running)) = agent.prefetched.front() else { return };
        let running = agent.running().filter(|it| it.job.batch == next.job.batch).count();
        if let Some((_, spec, _)) =
            agent.prefetched.pop_front_if(|_| running < max_running as usize)
        {
            self.begin(index, next, spec);
            self.start_prefetched(index);
        }
    }

    pub(super) fn hand_back(&mut self, index: usize, attempt: AttemptId) {
        let agent = &mut self.agents.all[index];
        let position = agent.prefetched.iter().position(|(waiting, ..)| *waiting == attempt);
        if let Some((_, link)) =
            position.and_then(|position| agent.prefetched.remove(position)).zip(agent.link)
        {
            self.send_over(link, move |world, _| {
                world.deliver(Event::Attempt(link, attempt, AttemptEvent::HandedBack))
            });
            self.start_prefetched(index);
        }
    }

    pub(super) fn send_result(&mut self, index: usize, attempt: AttemptId) {
        let agent = &self.agents.all[index];
        if let Some(link) = agent.link.filter(|_| agent.welcomed)
            && let Some(Some(report)) = agent.held.get(&attempt).cloned()
        {
            let capacity = agent.capacity.clone();
            self.send_over(link, move |world, _| {
                world.deliver(Event::Heartbeat(link, capacity));
                world.store_result(link, attempt, report);
            });
        }
    }
}
