//! Pretend agents, which keep the link's contract and run a job by letting time pass.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use stado_core::Size;
use stado_engine::{Caller, Event, LinkId, Order, secrets, startup};
use stado_model::{
    AgentInfo, AttemptId, BatchId, BudgetDeadline, Capacity, Device, HostId, JobSpec, MachineId,
    Outcome, Report, WorkerId,
};
use stado_sim::{Instance, Status};

use super::faults::{Condition, DISK_FULL, Setups};
use super::setup::{CHECKPOINTS, FAILS_UNTIL, FILLS_DISK, QUICK_BELOW, SECRET};
use super::{World, secs};

/// This host's place among the agents.
pub const THIS_HOST: usize = 0;
const REDIAL: Duration = secs(5);
/// How long a coordinator may take to notice that a link is dead.
const SILENCE_SECONDS: u64 = 35;

pub struct Agents {
    pub all: Vec<Agent>,
    /// How machines boot from now on.
    pub boot: Boot,
    /// Every attempt that an agent began, in order.
    pub begun: Vec<AttemptId>,
    /// The attempts whose only result was on a machine when that stopped itself.
    pub halted_results: Vec<AttemptId>,
    /// Of a link, in seconds.
    pub latency: RangeInclusive<u64>,
    /// The seconds for which a job waits in line. Real agents allow less, and faults would miss it.
    pub patience: RangeInclusive<u64>,
    links: BTreeMap<LinkId, Link>,
}

impl Default for Agents {
    fn default() -> Self {
        let (all, boot, begun, halted_results, links) = Default::default();
        Self { all, boot, begun, halted_results, latency: 0..=1, patience: 1..=120, links }
    }
}

#[derive(Default, Clone, Copy, PartialEq)]
pub enum Boot {
    #[default]
    Well,
    WithoutAgent,
    WithoutGpus,
    WithOutdatedAgent,
}

pub struct Agent {
    /// The provider and the vendor's id of the machine that it runs on.
    pub place: Option<(&'static str, String)>,
    /// Whose token it has.
    pub machine: Option<MachineId>,
    /// The worker whose tunnel it needs.
    tunnel: Option<WorkerId>,
    pub alive: bool,
    /// The attempts that it holds, each with its result once it has one.
    pub held: BTreeMap<AttemptId, Option<Report>>,
    /// Each with the number of its batch that may run at once.
    pub line: VecDeque<(AttemptId, Arc<JobSpec>, u32)>,
    pub batches: BTreeSet<BatchId>,
    pub link: Option<LinkId>,
    pub key: String,
    /// What it was last told of its budget, and when.
    pub funding: Option<(Timestamp, BudgetDeadline)>,
    pub capacity: Capacity,
    pub ignores_stops: bool,
    pub is_outdated: bool,
    pub condition: Condition,
    pub setups: Setups,
    /// How many setups and jobs of each batch it has failed.
    pub faults: BTreeMap<BatchId, u32>,
    run: u32,
    pub welcomed: bool,
    unreachable_until: Timestamp,
}

/// Messages keep their order, and those on their way are lost with the link.
#[derive(Clone, Copy)]
struct Link {
    agent: usize,
    latency: Duration,
}

impl Agent {
    fn new(cpus: u32, gpus: Vec<Device>) -> Self {
        let (memory, disk) = (Size::gib(64), Size::gib(500));
        Self {
            place: None,
            machine: None,
            tunnel: None,
            alive: true,
            held: BTreeMap::new(),
            line: VecDeque::new(),
            batches: BTreeSet::new(),
            link: None,
            key: String::new(),
            funding: None,
            capacity: Capacity {
                cpus,
                cpus_busy: 0,
                memory,
                memory_available: memory,
                disk,
                disk_free: disk,
                cuda: "12.4".parse().ok().filter(|_| !gpus.is_empty()),
                is_leaving: false,
                is_preempted: false,
                has_login: false,
                waiting_for: None,
                gpus,
            },
            ignores_stops: false,
            is_outdated: false,
            condition: Condition::Healthy,
            setups: Setups::new(),
            faults: BTreeMap::new(),
            run: 0,
            welcomed: false,
            unreachable_until: Timestamp::MIN,
        }
    }

    pub fn running(&self) -> impl Iterator<Item = AttemptId> {
        self.held.iter().filter(|(_, report)| report.is_none()).map(|(attempt, _)| *attempt)
    }
}

/// A result that says which attempt made it.
pub fn report(attempt: AttemptId, outcome: Outcome) -> Report {
    Report { log_bytes: attempt.number.into(), ..Report::new(outcome) }
}

/// What happens to agents.
impl World {
    /// The agent goes on working, and cannot get through for `time`.
    pub fn cut_link(&mut self, agent: usize, time: Duration) {
        if self.agents.all[agent].running().next().is_some() {
            self.trace.note(format!("agent {agent} is cut off in mid-job"));
        }
        self.agents.all[agent].unreachable_until = self.now() + time;
        self.lose_link(agent);
    }

    /// Its running jobs die with it, and its results are kept.
    pub fn restart_agent(&mut self, agent: usize) {
        self.trace.note(format!("agent {agent} restarts"));
        self.agents.all[agent].held.retain(|_, report| report.is_some());
        self.agents.all[agent].run += 1;
        self.lose_link(agent);
    }

    /// It says that it is leaving, delivers its interrupted jobs, and exits. It is started again
    /// after `down`, if that is given.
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

    /// Its machine stops itself, as it does once the coordinator has been away for long enough.
    pub fn halt(&mut self, index: usize) {
        let agent = &self.agents.all[index];
        let Some((provider, id)) = agent.place.clone() else { return };
        let results = agent.held.iter().filter(|(_, report)| report.is_some());
        let is_open = |attempt: &AttemptId| {
            let (_, attempts) = &self.records.jobs[&attempt.job];
            attempts.iter().any(|it| it.id == *attempt && it.ended_at.is_none())
        };
        let results = Vec::from_iter(results.map(|(attempt, _)| *attempt).filter(is_open));
        self.agents.halted_results.extend(results);
        self.trace.note(format!("{id} stops itself"));
        self.site(provider).vendor.halt(&id);
        self.follow_power();
    }

    /// Its running jobs die, and its results stay on its disk.
    fn suspend_agent(&mut self, index: usize) {
        self.agents.all[index].alive = false;
        self.agents.all[index].held.retain(|_, report| report.is_some());
        self.lose_link(index);
    }

    fn revive_agent(&mut self, index: usize) {
        let Some((provider, id)) = &self.agents.all[index].place else { return };
        let machines = self.site(provider).vendor.machines();
        if machines.iter().any(|it| it.id == *id && it.status == Status::Running) {
            let agent = &mut self.agents.all[index];
            agent.alive = true;
            agent.capacity.is_leaving = false;
            agent.run += 1;
            self.dial(index);
        }
    }

    /// As if the coordinator had just been upgraded under it.
    pub fn outdate_agent(&mut self, agent: usize) {
        self.agents.all[agent].is_outdated = true;
        self.agents.all[agent].capacity.is_leaving = true;
        self.crash(secs(5));
    }

    /// Starts another agent with the same token and a key of its own.
    pub fn impersonate(&mut self, agent: usize) {
        let Agent { machine, capacity, .. } = &self.agents.all[agent];
        let double = Agent::new(capacity.cpus, capacity.gpus.clone());
        self.agents.all.push(Agent { machine: *machine, key: "another".to_owned(), ..double });
        self.dial(self.agents.all.len() - 1);
    }

    /// Starts the agent of a registered host with one GPU of 24 GB, and returns its place.
    pub fn start_host(&mut self, id: HostId) -> usize {
        let memory = Size::gib(24);
        let name = "RTX 4090".to_owned();
        let gpu = Device { index: 0, name, memory, memory_free: memory, utilization_percent: None };
        self.agents
            .all
            .push(Agent { tunnel: Some(WorkerId::Host(id)), ..Agent::new(8, vec![gpu]) });
        let agent = self.agents.all.len() - 1;
        self.dial(agent);
        agent
    }

    pub(super) fn cut_tunnelled(&mut self, worker: WorkerId) {
        for agent in 0..self.agents.all.len() {
            if self.agents.all[agent].tunnel == Some(worker) {
                self.lose_link(agent);
            }
        }
    }

    fn kill_agent(&mut self, agent: usize) {
        self.agents.all[agent].alive = false;
        self.agents.all[agent].held.clear();
        self.lose_link(agent);
    }

    pub(super) fn start_this_host(&mut self) {
        self.agents.all.push(Agent::new(2, Vec::new()));
        self.after(Duration::ZERO, |world| world.dial(THIS_HOST));
    }

    /// Gives each machine that has powered on an agent, and ends those of the ones that are off.
    pub(super) fn follow_power(&mut self) {
        for provider in self.sites().map(|site| site.descriptor.id) {
            for event in self.site(provider).vendor.drain_events() {
                match event {
                    stado_sim::Event::PoweredOn(machine) => self.boot(provider, &machine),
                    stado_sim::Event::PoweredOff(machine) => {
                        let place = Some((provider, machine.id));
                        if let Some(agent) = self.agents.all.iter().position(|a| a.place == place) {
                            match machine.status {
                                Status::Stopped => self.suspend_agent(agent),
                                _ => self.kill_agent(agent),
                            }
                        }
                    }
                }
            }
        }
    }

    /// The coordinator's end of every link closes at once.
    pub(super) fn drop_links(&mut self) {
        for (link, Link { agent, .. }) in self.agents.links.clone() {
            self.hang_up(agent);
            self.deliver(Event::Disconnected { link });
        }
    }

    fn boot(&mut self, provider: &'static str, machine: &Instance) {
        let address = [192, 0, 2, 1 + machine.restarts as u8];
        self.site(provider).vendor.set_address(&machine.id, address.into());
        if self.agents.boot == Boot::WithoutAgent {
            return;
        }
        let place = Some((provider, machine.id.clone()));
        if let Some(agent) = self.agents.all.iter().position(|agent| agent.place == place) {
            return self.revive_agent(agent);
        }
        let enrolment = startup::enrolment_in(machine.script.as_ref().unwrap()).unwrap();
        let device = |index| {
            let accelerator = machine.offer.accelerator.as_ref().unwrap();
            // A card reports less than it is sold with.
            let memory = Size::mib(accelerator.memory.as_mib() * 94 / 100);
            let name = accelerator.id.clone();
            Device { index, name, memory, memory_free: memory, utilization_percent: None }
        };
        let gpus = if self.agents.boot == Boot::WithoutGpus { 0 } else { machine.offer.gpus };
        let worker = secrets::worker_of(SECRET, &enrolment.token).unwrap();
        self.agents.all.push(Agent {
            place,
            machine: worker.machine(),
            tunnel: enrolment.addresses[0].starts_with("127.").then_some(worker),
            is_outdated: self.agents.boot == Boot::WithOutdatedAgent,
            condition: self.faults.next_machines.pop().unwrap_or_default(),
            key: format!("made on {}", machine.id),
            ..Agent::new(machine.offer.cpus.unwrap(), (0..gpus).map(device).collect())
        });
        // Twins power on together, and either may call in first.
        let (agent, delay) = (self.agents.all.len() - 1, secs(self.rng.u64(0..=3)));
        self.after(delay, move |world| world.dial(agent));
    }

    fn lose_link(&mut self, agent: usize) {
        if let Some(link) = self.hang_up(agent) {
            let noticed = secs(self.rng.u64(0..=SILENCE_SECONDS));
            self.deliver_after(noticed, Event::Disconnected { link });
        }
    }

    fn hang_up(&mut self, agent: usize) -> Option<LinkId> {
        let link = self.agents.all[agent].link.take()?;
        self.agents.all[agent].line.clear();
        self.agents.links.remove(&link);
        self.after(REDIAL, move |world| world.dial(agent));
        Some(link)
    }
}

/// What agents do.
impl World {
    fn dial(&mut self, index: usize) {
        let agent = &self.agents.all[index];
        if !agent.alive || agent.link.is_some() {
            return;
        }
        let has_way = agent.tunnel.is_none_or(|worker| self.tunnels.carry(worker));
        if !self.is_up() || !has_way || self.now() < agent.unreachable_until {
            return self.after(REDIAL, move |world| world.dial(index));
        }
        let caller = match (agent.machine, agent.tunnel) {
            (Some(id), _) => Caller::Machine { id, key_digest: agent.key.clone() },
            (None, Some(WorkerId::Host(id))) => Caller::Host(id),
            (None, _) => Caller::ThisHost,
        };
        let greeting = AgentInfo {
            login: Some(stado_model::Login { boot_id: "elsewhere".into(), uid: 0 }),
            host_keys: Vec::new(),
            name: format!("agent {index}"),
            run: format!("{index}.{}", agent.run),
            capacity: agent.capacity.clone(),
            attempts: agent.held.keys().copied().collect(),
            batches: agent.batches.iter().copied().collect(),
        };
        let (link, latency) =
            (LinkId(self.serial()), secs(self.rng.u64(self.agents.latency.clone())));
        self.agents.links.insert(link, Link { agent: index, latency });
        let agent = &mut self.agents.all[index];
        (agent.link, agent.welcomed) = (Some(link), false);
        let hello = Event::Hello { link, caller, greeting, is_outdated: agent.is_outdated };
        self.over(link, move |world, _| world.deliver(hello));
    }

    pub(super) fn tell(&mut self, link: LinkId, order: Order) {
        if let Order::Start { attempt, spec, .. } = &order
            && let Some(event) = self.obstacle(link, *attempt, spec)
        {
            return self.deliver(event);
        }
        self.over(link, move |world, agent| world.obey(agent, link, order));
    }

    fn over(&mut self, link: LinkId, arrive: impl FnOnce(&mut Self, usize) + 'static) {
        let Some(&Link { agent, latency }) = self.agents.links.get(&link) else { return };
        self.after(latency, move |world| {
            if world.agents.links.contains_key(&link) {
                arrive(world, agent);
            }
        });
    }

    fn obey(&mut self, index: usize, link: LinkId, order: Order) {
        let now = self.now();
        let agent = &mut self.agents.all[index];
        let may_come_first =
            matches!(order, Order::Welcome(_) | Order::Shutdown(_) | Order::HangUp);
        assert!(agent.welcomed || may_come_first, "{order:?} came before the welcome");
        match order {
            Order::Welcome(wanted) => {
                agent.welcomed = true;
                wanted.into_iter().for_each(|(attempt, _)| self.send_result(index, attempt));
            }
            Order::Start { attempt, spec, among: Some(among), .. } => {
                agent.line.push_back((attempt, spec, among));
                self.advance_line(index);
                let patience = secs(self.rng.u64(self.agents.patience.clone()));
                self.after(patience, move |world| world.hand_back(index, attempt));
            }
            Order::Start { attempt, spec, .. } => self.begin(index, attempt, spec),
            Order::Stop(_) if agent.ignores_stops => {}
            Order::Stop(attempt) => {
                self.hand_back(index, attempt);
                // A job takes a moment to end, in which the orders behind this one arrive.
                self.after(Duration::ZERO, move |world| {
                    world.end(index, attempt, Outcome::Cancelled)
                });
            }
            Order::AckResult(attempt) => {
                agent.line.retain(|(waiting, ..)| *waiting != attempt);
                agent.held.remove(&attempt);
            }
            Order::Discard(batch) => drop(agent.batches.remove(&batch)),
            Order::DiscardFiles(..) => {}
            Order::BudgetDeadline(funding) => agent.funding = funding.map(|funding| (now, funding)),
            Order::Shutdown(_) | Order::ShutdownWhenIdle => self.kill_agent(index),
            Order::HangUp => {
                self.hang_up(index);
                self.deliver(Event::Disconnected { link });
            }
        }
    }

    fn begin(&mut self, index: usize, attempt: AttemptId, spec: Arc<JobSpec>) {
        let agent = &mut self.agents.all[index];
        if agent.held.contains_key(&attempt) {
            return;
        }
        agent.held.insert(attempt, None);
        agent.batches.insert(attempt.job.batch);
        self.agents.begun.push(attempt);
        self.set_up(index, attempt, spec);
    }

    pub(super) fn run_job(&mut self, index: usize, attempt: AttemptId, spec: &JobSpec) {
        self.tell_of(index, attempt, secs(1), |link, attempt| Event::Running { link, attempt });
        if spec.env.contains_key(CHECKPOINTS) {
            self.tell_of(index, attempt, secs(10), |link, attempt| Event::Checkpointed {
                link,
                attempt,
            });
        }
        let [fails_until, quick_below] = [FAILS_UNTIL, QUICK_BELOW]
            .map(|name| spec.env.get(name).map_or(0, |number| number.parse().unwrap()));
        let lasts = secs(spec.command.to_string().parse().unwrap());
        let lasts = if attempt.job.index < quick_below { Duration::ZERO } else { lasts };
        let outcome = if spec.env.get(FILLS_DISK) == Some(&attempt.job.index.to_string()) {
            Outcome::InfrastructureError(DISK_FULL.to_owned())
        } else {
            Outcome::Exited((attempt.number <= fails_until).into())
        };
        self.after(lasts, move |world| world.end(index, attempt, outcome));
    }

    /// Sends news of an attempt after `delay`, if it still runs.
    fn tell_of(
        &mut self,
        index: usize,
        attempt: AttemptId,
        delay: Duration,
        news: fn(LinkId, AttemptId) -> Event,
    ) {
        self.after(delay, move |world| {
            let agent = &world.agents.all[index];
            if let Some(link) = agent.link.filter(|_| agent.running().any(|it| it == attempt)) {
                world.over(link, move |world, _| world.deliver(news(link, attempt)));
            }
        });
    }

    pub(super) fn end(&mut self, index: usize, attempt: AttemptId, outcome: Outcome) {
        if let Some(result @ None) = self.agents.all[index].held.get_mut(&attempt) {
            *result = Some(report(attempt, outcome));
            self.send_result(index, attempt);
            self.advance_line(index);
        }
    }

    fn advance_line(&mut self, index: usize) {
        let agent = &mut self.agents.all[index];
        let Some(&(next, _, among)) = agent.line.front() else { return };
        let running = agent.running().filter(|it| it.job.batch == next.job.batch).count();
        if let Some((_, spec, _)) = agent.line.pop_front_if(|_| running < among as usize) {
            self.begin(index, next, spec);
            self.advance_line(index);
        }
    }

    fn hand_back(&mut self, index: usize, attempt: AttemptId) {
        let agent = &mut self.agents.all[index];
        let place = agent.line.iter().position(|(waiting, ..)| *waiting == attempt);
        if let Some((_, link)) = place.and_then(|place| agent.line.remove(place)).zip(agent.link) {
            self.over(link, move |world, _| world.deliver(Event::HandedBack { link, attempt }));
            self.advance_line(index);
        }
    }

    fn send_result(&mut self, index: usize, attempt: AttemptId) {
        let agent = &self.agents.all[index];
        if let Some(link) = agent.link.filter(|_| agent.welcomed)
            && let Some(Some(report)) = agent.held.get(&attempt).cloned()
        {
            let capacity = agent.capacity.clone();
            self.over(link, move |world, _| {
                world.deliver(Event::Capacity { link, capacity });
                world.store_result(link, attempt, report);
            });
        }
    }
}
