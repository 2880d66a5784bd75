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
    /// The workload that stands for all those that share its budget.
    pub payer: WorkloadId,
    /// What is left of that budget.
    pub headroom: Option<Headroom>,
    /// How long a machine must have left to be given a node.
    pub life_needed: Duration,
    /// The vendors that machines may be rented from.
    pub vendors: Vec<&'static str>,
    pub excluded: BTreeSet<WorkerId>,
    /// For each worker that has some of the workload's data, how many pieces it has.
    pub data_holders: BTreeMap<WorkerId, usize>,
    /// Whether any worker, present or expected, suits the workload, however busy it is.
    pub has_supply: bool,
    pub reasons: Vec<WaitReason>,
}

/// Gives every demand that shares a budget with the one at `index` what that one has left of it.
pub(super) fn share_headroom(demands: &mut [OpenDemand], index: usize) {
    let OpenDemand { payer, headroom: Some(headroom), .. } = &demands[index] else { return };
    if headroom.is_for_pipeline() {
        let payer = *payer;
        let headroom = headroom.clone();
        for demand in demands.iter_mut().filter(|demand| demand.payer == payer) {
            demand.headroom = Some(headroom.clone());
        }
    }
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
