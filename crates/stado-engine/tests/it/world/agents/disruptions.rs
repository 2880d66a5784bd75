//! What a test can do to an agent: cut its link, restart it, shut it down or impersonate it.

use std::time::Duration;

use stado_model::{AttemptId, Outcome};

use super::Agent;
use crate::world::{World, secs};

impl World {
    /// The agent keeps working, and cannot connect for `time`.
    pub fn cut_link(&mut self, agent: usize, time: Duration) {
        if self.agents.all[agent].running().next().is_some() {
            self.trace.note(format!("agent {agent} is cut off in mid-job"));
        }
        self.agents.all[agent].unreachable_until = self.now() + time;
        self.lose_link(agent);
    }

    /// The agent's running jobs die with it, and its results are kept.
    pub fn restart_agent(&mut self, agent: usize) {
        self.trace.note(format!("agent {agent} restarts"));
        self.agents.all[agent].held.retain(|_, report| report.is_some());
        self.agents.all[agent].run += 1;
        self.lose_link(agent);
    }

    /// The agent says that it is leaving, delivers its interrupted jobs, and exits. It is started
    /// again after `down`, if that is given.
    pub fn shut_down_agent(&mut self, index: usize, down: Option<Duration>) {
        self.trace.note(format!("agent {index} shuts down"));
        self.agents.all[index].capacity.is_leaving = true;
        for attempt in Vec::from_iter(self.agents.all[index].running()) {
            self.end(index, attempt, Outcome::Interrupted("its agent was shut down".to_owned()));
        }
        self.after(secs(3), move |world| {
            if !world.agents.all[index].alive {
                return;
            }
            world.suspend_agent(index);
            if let Some(down) = down {
                world.after(down, move |world| world.revive_agent(index));
            }
        });
    }

    /// The agent's machine stops itself, as it does once the coordinator has been away for long
    /// enough.
    pub fn halt(&mut self, index: usize) {
        let agent = &self.agents.all[index];
        let Some((provider, id)) = agent.location.clone() else { return };
        let results = agent.held.iter().filter(|(_, report)| report.is_some());
        let is_open = |attempt: &AttemptId| {
            let (_, attempts) = &self.records.jobs[&attempt.job];
            attempts.iter().any(|it| it.id == *attempt && it.ended_at.is_none())
        };
        let results = Vec::from_iter(results.map(|(attempt, _)| *attempt).filter(is_open));
        self.agents.halted_results.extend(results);
        self.trace.note(format!("{id} stops itself"));
        self.vendor(provider).sim.halt(&id);
        self.follow_power();
    }

    /// Simulates an upgrade of the coordinator while the agent keeps running.
    pub fn outdate_agent(&mut self, agent: usize) {
        self.agents.all[agent].is_outdated = true;
        self.agents.all[agent].capacity.is_leaving = true;
        self.crash(secs(5));
    }

    /// Starts another agent with the same token and a key of its own.
    pub fn impersonate(&mut self, agent: usize) {
        let Agent { machine, capacity, .. } = &self.agents.all[agent];
        let impostor = Agent::new(capacity.cpus, capacity.gpus.clone());
        self.agents.all.push(Agent { machine: *machine, key: "another".to_owned(), ..impostor });
        self.dial(self.agents.all.len() - 1);
    }
}
