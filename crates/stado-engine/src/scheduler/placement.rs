//! Places demand on the hosts and machines that we already have.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use stado_core::{Money, Offer};
use stado_model::{Node, WorkerId, WorkloadId};

use super::budget::CostEstimate;
use super::plan::{OpenDemand, Plan, share_headroom};
use crate::allocatable::Allocatable;
use crate::reasons::Obstacle;

/// A host or machine that takes jobs now, or is expected to.
pub(super) struct Supply<'a> {
    /// `None` for a machine that this plan is about to rent.
    pub worker: Option<WorkerId>,
    pub provider: &'a str,
    pub resources: Allocatable,
    pub readiness: Readiness,
    /// The workload that it was rented for or last served, which gets it first.
    pub owner: Option<WorkloadId>,
    pub life_left: Duration,
    pub spot: bool,
    pub image: Option<&'a str>,
    pub users: AllowedUsers<'a>,
    /// `None` for a host of ours, which costs nothing.
    pub payment: Option<Payment>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Readiness {
    Connected,
    Reconnecting,
    Booting,
    /// It will be launched once the vendor's pacing allows.
    AwaitingLaunch,
}

/// Whose jobs a worker takes. Jobs on one machine can read each other's files and secrets.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum AllowedUsers<'a> {
    Anyone,
    /// This user or, with `None`, the owner.
    Only(Option<&'a str>),
}

/// Who pays for a rented machine, and what it would cost another workload to take it over.
pub(super) struct Payment {
    /// As [`OpenDemand::payer`].
    pub payer: Option<WorkloadId>,
    /// Whether the payer has a budget, and therefore shares the machine with no other workload.
    pub is_exclusive: bool,
    pub price: Option<Money>,
    pub takeover_cost: Option<CostEstimate>,
}

/// Hosts are filled first, then connected machines, then machines that are not ready yet.
///
/// A machine serves its owner before other workloads, or a small job would take the large machine
/// that was rented for a large job. The owner yields to a higher priority. It also yields to an
/// older workload that needs more GPUs, for which the machine would otherwise never become free.
///
/// Of the workers of one size, those that have the workload's data come first.
pub(super) fn place(plan: &mut Plan, demands: &mut [OpenDemand], mut supplies: Vec<Supply>) {
    supplies.sort_by_key(|supply| (supply.resources.size(), supply.worker));
    let rank = |demand: &OpenDemand| {
        let gpus = demand.spec.need.gpu.as_ref().map_or(0, |gpu| gpu.count);
        (demand.workload, (demand.priority, gpus))
    };
    let ranks: BTreeMap<_, _> = demands.iter().map(rank).collect();
    let outranks = |id: WorkloadId, owner: WorkloadId| {
        let both = ranks.get(&id).zip(ranks.get(&owner));
        both.is_some_and(|(rank, owners)| rank.0 > owners.0 || (id < owner && rank > owners))
    };
    let goes_first = |supply: &Supply, id: WorkloadId| {
        supply.owner.is_some_and(|owner| owner == id || outranks(id, owner))
    };
    type Round<'a> = &'a dyn Fn(&Supply, WorkloadId) -> bool;
    let rounds: [Round; 5] = [
        &|supply, _| supply.is_host(),
        &|supply, id| supply.is_connected_machine() && goes_first(supply, id),
        &|supply, _| supply.is_connected_machine(),
        &|supply, id| supply.readiness != Readiness::Connected && supply.owner == Some(id),
        &|supply, _| supply.readiness != Readiness::Connected,
    ];
    let mut reserved = BTreeSet::new();
    for is_in_round in rounds {
        for index in 0..demands.len() {
            let demand = &mut demands[index];
            if demand.unplaced == 0 {
                continue;
            }
            let id = demand.workload;
            let mut candidates =
                Vec::from_iter(supplies.iter_mut().filter(|supply| is_in_round(supply, id)));
            if !demand.data_holders.is_empty() {
                candidates.sort_by_key(|supply| {
                    let pieces = supply.worker.and_then(|it| demand.data_holders.get(&it).copied());
                    (supply.resources.size(), Reverse(pieces))
                });
            }
            for supply in candidates {
                if demand.unplaced == 0 {
                    break;
                }
                fill(plan, demand, supply);
                if demand.unplaced > 0
                    && supply.is_worth_reserving(demand)
                    && reserved.insert(supply.worker)
                {
                    supply.resources.reserve_partly(&demand.spec.need);
                }
            }
            share_headroom(demands, index);
        }
    }
}

/// Places as many of the demand's nodes on `supply` as fit.
pub(super) fn fill(plan: &mut Plan, demand: &mut OpenDemand, supply: &mut Supply) {
    if demand.unplaced == 0 || !supply.suits(demand) {
        return;
    }
    demand.has_supply = true;
    let need = &demand.spec.need;
    let before = demand.unplaced;
    while demand.unplaced > 0
        && let Some(gpus) = supply.resources.take(need)
    {
        demand.unplaced -= 1;
        match supply.worker {
            Some(worker) if supply.readiness == Readiness::Connected => {
                plan.starts.extend(demand.add_node(Node { worker, gpus }));
            }
            worker => plan.awaited.extend(worker.and_then(WorkerId::machine)),
        }
    }
    let has_placed = demand.unplaced < before;
    if let Some(payment) = &mut supply.payment
        && has_placed
        && payment.payer.replace(demand.payer) != Some(demand.payer)
    {
        payment.is_exclusive = demand.headroom.is_some();
        if let Some((headroom, cost)) = demand.headroom.as_mut().zip(payment.takeover_cost) {
            headroom.pay(cost);
        }
    }
    let obstacle = match (supply.readiness, supply.resources.shortage(need)) {
        (Readiness::Connected, Some(shortage)) if demand.unplaced > 0 => {
            if let Some(host) = supply.worker.filter(|_| supply.is_host()) {
                plan.full_hosts.entry(host).or_insert((demand.workload, shortage));
            }
            Obstacle::Full(shortage)
        }
        (Readiness::Connected, _) => return,
        _ if !has_placed => return,
        (Readiness::Reconnecting, _) => Obstacle::Reconnecting,
        (Readiness::Booting, _) => Obstacle::Booting,
        (Readiness::AwaitingLaunch, _) => Obstacle::LaunchPacing,
    };
    demand.add_reason(obstacle.at(supply.provider));
}

impl<'a> Supply<'a> {
    /// A machine of `offer` that is about to be rented for `demand`.
    pub fn planned(provider: &'a str, offer: &Offer, demand: &OpenDemand<'a>) -> Self {
        Self {
            worker: None,
            provider,
            resources: Allocatable::from_offer(offer, &demand.spec.need),
            readiness: Readiness::AwaitingLaunch,
            owner: Some(demand.workload),
            life_left: Duration::MAX,
            spot: demand.spec.need.spot,
            image: demand.spec.image.as_deref(),
            users: AllowedUsers::Only(demand.spec.user.as_deref()),
            payment: Some(Payment {
                payer: Some(demand.payer),
                is_exclusive: demand.headroom.is_some(),
                price: offer.price,
                takeover_cost: None,
            }),
        }
    }

    fn is_connected_machine(&self) -> bool {
        self.readiness == Readiness::Connected && !self.is_host()
    }

    fn is_host(&self) -> bool {
        self.worker.is_some_and(|worker| worker.machine().is_none())
    }

    fn suits(&self, demand: &OpenDemand) -> bool {
        let spec = demand.spec;
        spec.allows(self.provider)
            && self.worker.is_none_or(|worker| !demand.excluded.contains(&worker))
            && [AllowedUsers::Anyone, AllowedUsers::Only(spec.user.as_deref())]
                .contains(&self.users)
            && (spec.need.spot || !self.spot)
            && spec.image.as_deref() == self.image
            && self.life_left >= demand.life_needed
            && self.resources.could_ever_take(&spec.need)
            && self.payment.as_ref().is_none_or(|it| it.admits(demand, self.resources.has_jobs()))
    }

    /// Whether the demand's next node will fit here once our own jobs have ended.
    fn is_worth_reserving(&self, demand: &OpenDemand) -> bool {
        self.readiness == Readiness::Connected && self.resources.has_jobs() && self.suits(demand)
    }
}

impl Payment {
    fn admits(&self, demand: &OpenDemand, is_busy: bool) -> bool {
        let is_cheap_enough = |max| self.price.is_some_and(|price| price <= max);
        let may_take_over = match &demand.headroom {
            Some(headroom) => !is_busy && self.takeover_cost.is_some_and(|it| headroom.covers(it)),
            None => !(is_busy && self.is_exclusive),
        };
        demand.spec.max_price.is_none_or(is_cheap_enough)
            && (self.payer == Some(demand.payer) || may_take_over)
    }
}
