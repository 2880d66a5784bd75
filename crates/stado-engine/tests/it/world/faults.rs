//! Faults that are not a job's own: failing setups, broken machines, and outages of the stores.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use stado_engine::{AttemptEvent, Dependency, Event, LinkId, Outage};
use stado_model::{AttemptId, BatchId, BatchSpec, Outcome, Report};

use super::setup::WRONG_SETUP;
use super::{World, secs};

pub const SECRETS_DOWN: &str = "HTTP 503";
pub const STORE_DOWN: &str = "read-only file system";
pub const DISK_FULL: &str = "disk full";
const SETUP_TIME: Duration = secs(20);
const STORE_RETRY: Duration = secs(4);

#[derive(Default)]
pub struct Faults {
    pub secrets_are_down: bool,
    pub store_is_down: bool,
    /// Whether a probe passes even while the store is down.
    pub probes_pass: bool,
    /// The conditions of the next machines to boot, in reverse order.
    pub next_machines: Vec<Condition>,
    pub setups_run: usize,
    /// Whether lookups fail with an error that may pass.
    pub sources_are_down: bool,
}

#[derive(Default, Debug, Clone, Copy, PartialEq)]
pub enum Condition {
    #[default]
    Healthy,
    FailsOneSetup,
    FailsEverySetup,
    BreaksEveryJob,
}

/// An agent's setups.
pub type Setups = BTreeMap<BatchId, Setup>;

pub enum Setup {
    /// The attempts that wait for the setup.
    Running(Vec<AttemptId>),
    Done,
}

impl World {
    pub(super) fn stop_job_faults(&mut self) {
        self.faults = Faults { setups_run: self.faults.setups_run, ..Faults::default() };
        for agent in &mut self.agents.all {
            agent.condition = Condition::Healthy;
        }
    }

    /// The event that the coordinator sends the engine if it cannot send this start.
    pub(super) fn obstacle(
        &self,
        link: LinkId,
        attempt: AttemptId,
        spec: &BatchSpec,
    ) -> Option<Event> {
        // Only a later attempt has a checkpoint to look for.
        let needs = [
            (!spec.secrets.is_empty()).then_some(Dependency::SecretStore),
            (attempt.number > 1).then_some(Dependency::ObjectStore),
        ];
        needs.into_iter().flatten().find_map(|dependency| {
            let cause = self.failure_of(dependency)?;
            Some(Event::Attempt(link, attempt, AttemptEvent::NotSent(Outage { dependency, cause })))
        })
    }

    pub(super) fn probe(&mut self, batch: BatchId, dependency: Dependency) {
        let failure = self.failure_of(dependency).filter(|_| !self.faults.probes_pass);
        self.deliver_after(secs(1), Event::Probed { batch, failure });
    }

    /// The engine is told of a result only once it is stored.
    pub(super) fn store_result(&mut self, link: LinkId, attempt: AttemptId, report: Report) {
        if !self.agents.all.iter().any(|agent| agent.link == Some(link)) {
            return;
        }
        let Some(cause) = self.failure_of(Dependency::ObjectStore) else {
            return self.deliver(Event::Attempt(link, attempt, AttemptEvent::Finished(report)));
        };
        self.deliver(Event::ObjectStore { link, failure: Some(cause) });
        self.after(STORE_RETRY, move |world| {
            if !world.faults.store_is_down {
                world.deliver(Event::ObjectStore { link, failure: None });
            }
            world.store_result(link, attempt, report);
        });
    }

    /// Runs the job once its batch's setup has passed on this agent.
    pub(super) fn set_up(&mut self, index: usize, attempt: AttemptId, spec: Arc<BatchSpec>) {
        let agent = &mut self.agents.all[index];
        let batch = attempt.job.batch;
        if agent.condition == Condition::BreaksEveryJob {
            *agent.faults.entry(batch).or_default() += 1;
            let outcome = Outcome::InfrastructureError(DISK_FULL.to_owned());
            return self.after(secs(1), move |world| world.end(index, attempt, outcome));
        }
        match agent.setups.get_mut(&batch) {
            Some(Setup::Running(waiting)) => waiting.push(attempt),
            None if spec.setup.is_some() => {
                agent.setups.insert(batch, Setup::Running(vec![attempt]));
                self.faults.setups_run += 1;
                self.after(SETUP_TIME, move |world| world.end_setup(index, batch, &spec));
            }
            Some(Setup::Done) | None => self.run_job(index, attempt, &spec),
        }
    }

    fn end_setup(&mut self, index: usize, batch: BatchId, spec: &BatchSpec) {
        let agent = &mut self.agents.all[index];
        let Some(Setup::Running(waiting)) = agent.setups.remove(&batch) else { return };
        let fails = spec.setup.as_deref() == Some(WRONG_SETUP)
            || matches!(agent.condition, Condition::FailsOneSetup | Condition::FailsEverySetup);
        if agent.condition == Condition::FailsOneSetup {
            agent.condition = Condition::Healthy;
        }
        if fails {
            *agent.faults.entry(batch).or_default() += 1;
        } else {
            agent.setups.insert(batch, Setup::Done);
        }
        for attempt in waiting {
            if fails {
                self.end(index, attempt, Outcome::SetupFailed(Box::new(Outcome::Exited(7))));
            } else {
                self.run_job(index, attempt, spec);
            }
        }
    }

    fn failure_of(&self, dependency: Dependency) -> Option<String> {
        match dependency {
            Dependency::SecretStore => self.faults.secrets_are_down.then(|| SECRETS_DOWN.into()),
            Dependency::ObjectStore => self.faults.store_is_down.then(|| STORE_DOWN.into()),
        }
    }
}
