//! A plan, and the state of each demand while that plan is made.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use stado_core::{Need, Offer};
use stado_model::{BatchSpec, MachineId, Node, Placement, WorkerId, WorkloadId};

use super::budget::Headroom;
use crate::reasons::{Resource, WaitReason};

#[derive(Debug, Default)]
pub(super) struct Plan {
    pub starts: Vec<Start>,
    /// For each full host, the workload that is next in line there, and the resource that it lacks.
    pub full_hosts: BTreeMap<WorkerId, (WorkloadId, Resource)>,
    pub launches: Vec<Launch>,
    pub quotes_to_request: BTreeSet<(&'static str, Need)>,
    /// The machines that cannot take a job yet, and that a queued job counts on.
    pub awaited: BTreeSet<MachineId>,
    pub waiting: Vec<Waiting>,
    /// The workloads for which nothing can be decided until a vendor has quoted.
    pub undecided: BTreeSet<WorkloadId>,
    /// For each other workload that has something to place, whether any worker suits it.
    pub has_supply: BTreeMap<WorkloadId, bool>,
}

/// Starts one unit of a workload, such as a batch's next job.
#[derive(Debug)]
pub(super) struct Start {
    pub workload: WorkloadId,
    pub nodes: Vec<Node>,
}

#[derive(Debug)]
pub(super) struct Launch {
    pub workload: WorkloadId,
    pub provider: &'static str,
    pub offer: Offer,
}

#[derive(Debug)]
pub(super) struct Waiting {
    pub workload: WorkloadId,
    /// The units that have no machine coming.
    pub unplaced: u64,
    pub reasons: Vec<WaitReason>,
}

/// A workload's demand, and how much of it the plan has met so far.
pub(super) struct OpenDemand<'a> {
    pub workload: WorkloadId,
    pub spec: &'a BatchSpec,
    pub priority: i32,
    pub placement: Placement,
    pub nodes_per_unit: usize,
    /// The nodes that still need a worker.
    pub unplaced: u64,
    /// The nodes found so far for the next unit to start.
    pub next_unit: Vec<Node>,
    /// What is left of the workload's own budget.
    pub headroom: Option<Headroom>,
    /// How long a machine must have left to be given a node.
    pub life_needed: Duration,
    /// The vendors that machines may be rented from.
    pub vendors: Vec<&'static str>,
    pub excluded: BTreeSet<WorkerId>,
    /// Whether any worker, present or expected, suits the workload, however busy it is.
    pub has_supply: bool,
    pub reasons: Vec<WaitReason>,
}

impl OpenDemand<'_> {
    pub fn add_reason(&mut self, reason: WaitReason) {
        if !self.reasons.contains(&reason) {
            self.reasons.push(reason);
        }
    }

    /// Adds a node to the next unit, and returns that unit once it has all of its nodes.
    pub fn add_node(&mut self, node: Node) -> Option<Start> {
        self.next_unit.push(node);
        (self.next_unit.len() == self.nodes_per_unit)
            .then(|| Start { workload: self.workload, nodes: std::mem::take(&mut self.next_unit) })
    }
}
