//! The planner: a pure function from a snapshot to actions, with a reason for whatever must wait.
//!
//! Its cost depends on the number of workloads and machines, not on how many jobs a batch has.

use super::budget::{Headroom, Runway};
use super::market::Market;
use super::placement::{Supply, place};
use super::plan::{OpenDemand, Plan, Waiting, share_headroom};
use super::provisioning::Provisioner;

pub(super) struct Snapshot<'a> {
    /// By priority, and then oldest first.
    pub demands: Vec<OpenDemand<'a>>,
    pub supplies: Vec<Supply<'a>>,
    /// In order of preference.
    pub markets: Vec<Market<'a>>,
    /// What is left of the budgets that several workloads share.
    pub shared_headroom: Vec<Headroom>,
    pub runway: Runway,
}

pub(super) fn plan(snapshot: Snapshot<'_>) -> Plan {
    let Snapshot { mut demands, supplies, markets, shared_headroom, runway } = snapshot;
    let mut plan = Plan::default();
    place(&mut plan, &mut demands, supplies);

    let mut provisioner = Provisioner { markets, shared_headroom, runway, planned: Vec::new() };
    for index in 0..demands.len() {
        provisioner.serve(&mut plan, &mut demands[index]);
        share_headroom(&mut demands, index);
    }
    for demand in demands {
        let OpenDemand { workload, unplaced, has_supply, reasons, .. } = demand;
        if has_supply || (unplaced > 0 && !plan.undecided.contains(&workload)) {
            plan.has_supply.insert(workload, has_supply);
        }
        if !reasons.is_empty() {
            let unplaced = unplaced.div_ceil(demand.nodes_per_unit as u64);
            plan.waiting.push(Waiting { workload, unplaced, reasons });
        }
    }
    plan
}
