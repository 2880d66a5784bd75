//! Simulated agents, which follow the agent protocol and run a job by letting time pass.

mod disruptions;
mod jobs;
mod link;
mod power;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use stado_core::Size;
use stado_engine::LinkId;
use stado_model::{
    AttemptId, BatchId, BatchSpec, BudgetDeadline, Capacity, Device, MachineId, Outcome, Report,
    WorkerId,
};

use super::faults::{Condition, Setups};

/// This host's index in [`Agents::all`].
pub const THIS_HOST: usize = 0;

pub struct Agents {
    pub all: Vec<Agent>,
    /// How machines boot from now on.
    pub boot: Boot,
    /// Every attempt that an agent began, in order.
    pub begun: Vec<AttemptId>,
    /// The attempts whose only result was on a machine when that stopped itself.
    pub halted_results: Vec<AttemptId>,
    /// The latency of a link, in seconds.
    pub latency: RangeInclusive<u64>,
    /// How many seconds a prefetched job waits before it is handed back. Real agents wait less, but
    /// then faults would rarely hit that wait.
    pub prefetch_timeout: RangeInclusive<u64>,
    links: BTreeMap<LinkId, Link>,
}

impl Default for Agents {
    fn default() -> Self {
        Self {
            all: Vec::new(),
            boot: Boot::default(),
            begun: Vec::new(),
            halted_results: Vec::new(),
            latency: 0..=1,
            prefetch_timeout: 1..=120,
            links: BTreeMap::new(),
        }
    }
}

#[derive(Default, Clone, Copy, PartialEq)]
pub enum Boot {
    #[default]
    Normal,
    WithoutAgent,
    WithoutGpus,
    WithOutdatedAgent,
}

pub struct Agent {
    /// The provider and the vendor's id of the machine that it runs on.
    pub location: Option<(&'static str, String)>,
    /// The machine whose token it has.
    pub machine: Option<MachineId>,
    /// The worker whose tunnel it needs.
    tunnel: Option<WorkerId>,
    pub alive: bool,
    /// The attempts that it holds, each with its result once it has one.
    pub held: BTreeMap<AttemptId, Option<Report>>,
    /// The prefetched attempts, each with the number of jobs of its batch that may run at once.
    pub prefetched: VecDeque<(AttemptId, Arc<BatchSpec>, u32)>,
    pub batches: BTreeSet<BatchId>,
    pub link: Option<LinkId>,
    pub key: String,
    /// The last budget deadline that it received, and when.
    pub budget_deadline: Option<(Timestamp, BudgetDeadline)>,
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

/// Messages keep their order, and those in flight are lost with the link.
#[derive(Clone, Copy)]
struct Link {
    agent: usize,
    latency: Duration,
}

impl Agent {
    fn new(cpus: u32, gpus: Vec<Device>) -> Self {
        let memory = Size::gib(64);
        let disk = Size::gib(500);
        Self {
            location: None,
            machine: None,
            tunnel: None,
            alive: true,
            held: BTreeMap::new(),
            prefetched: VecDeque::new(),
            batches: BTreeSet::new(),
            link: None,
            key: String::new(),
            budget_deadline: None,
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

/// A report whose log size identifies its attempt.
pub fn report(attempt: AttemptId, outcome: Outcome) -> Report {
    Report { log_bytes: attempt.number.into(), ..Report::new(outcome) }
}
