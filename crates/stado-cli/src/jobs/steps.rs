//! Reports the steps of a run, each with the time and the cost so far.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use stado_client::Session;
use stado_model::{MachineId, Phase, Target};
use stado_protocol::{MachineStatus, Status};

use crate::output::{dollars, time_between};

/// Computing the cost reads every attempt, and a sweep can have many steps in a short time, so it is
/// cached.
const COST_CACHE_TIME: Duration = Duration::from_secs(1);

pub struct Steps {
    target: Target,
    started: Timestamp,
    /// The phases that have been reported for each machine.
    reported: BTreeSet<(MachineId, Phase)>,
    cost: Option<(Instant, String)>,
}

impl Steps {
    pub fn new(target: Target) -> Self {
        Self { target, started: Timestamp::now(), reported: BTreeSet::new(), cost: None }
    }

    /// The steps that the batch's machines have reached since the last call.
    pub fn new_machine_steps(&mut self, status: &Status) -> Vec<String> {
        let submitted_at = status.batches.first().map(|batch| batch.submitted_at);
        let is_new = |machine: &&MachineStatus| {
            machine.batch == Some(self.target.batch()) && Some(machine.intended_at) >= submitted_at
        };
        let mut steps = Vec::new();
        for machine in status.machines.iter().filter(is_new) {
            let mut is_unreported = |phase| self.reported.insert((machine.number, phase));
            if machine.state != Phase::Releasing && is_unreported(Phase::Intended) {
                let kind = machine.instance_type.as_deref().unwrap_or("a machine");
                steps.push(format!("renting {kind} from {} {}", machine.provider, price(machine)));
            }
            let has_launched = matches!(machine.state, Phase::Booting | Phase::Ready);
            if has_launched && is_unreported(Phase::Booting) {
                steps.push(format!("booting {}", machine.name));
            }
        }
        steps
    }

    pub async fn stamp(&mut self, session: &Session, step: &str) -> String {
        format!("{step} [{}, {}]", self.elapsed(), self.cost(session).await)
    }

    pub fn elapsed(&self) -> String {
        time_between(self.started, Timestamp::now())
    }

    pub async fn cost(&mut self, session: &Session) -> &str {
        let cached = self.cost.take().filter(|(read_at, _)| read_at.elapsed() < COST_CACHE_TIME);
        let cost = match cached {
            Some(cost) => cost,
            None => (Instant::now(), cost_of(session, self.target).await),
        };
        &self.cost.insert(cost).1
    }
}

/// The cost as text. An error must not stop the caller from following a job.
pub async fn cost_of(session: &Session, target: Target) -> String {
    match session.cost(target).await {
        Ok(cost) if cost.incomplete => format!("at least {}", dollars(cost.cost_usd)),
        Ok(cost) => dollars(cost.cost_usd),
        Err(_) => "an unknown sum".to_owned(),
    }
}

pub fn price(machine: &MachineStatus) -> String {
    match machine.usd_per_hour {
        Some(_) => format!("at {} an hour", dollars(machine.usd_per_hour)),
        None => "at an unknown price".to_owned(),
    }
}
