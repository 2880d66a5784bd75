//! Planning: a pure function from a snapshot to actions and, for what is left waiting, a reason.
//!
//! Its cost depends on the number of batches and machines, not on how many jobs a batch has.

mod market;
mod purse;
mod quota;
mod renting;
mod room;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use stado_core::{Money, Need, Offer};
use stado_model::{BatchId, JobSpec, MachineId, Placement, WorkerId};

pub(crate) use self::market::{Distrust, Market, Quoted};
pub(crate) use self::purse::{Outlay, Purse, Runway};
pub(crate) use self::quota::Quota;
use self::renting::Renting;
pub(crate) use self::renting::survey;
pub(crate) use self::room::Room;

pub(crate) const BOOTING: &str = "a machine is booting";

pub(crate) struct Snapshot<'a> {
    /// By priority, and then oldest first.
    pub demands: Vec<Demand<'a>>,
    pub supplies: Vec<Supply<'a>>,
    /// In order of preference.
    pub markets: Vec<Market<'a>>,
    /// The budgets that several batches share.
    pub purses: Vec<Purse>,
    pub runway: Runway,
}

/// The queued jobs of one batch.
pub(crate) struct Demand<'a> {
    pub batch: BatchId,
    pub spec: &'a JobSpec,
    pub queued: u64,
    pub priority: i32,
    pub placement: Placement,
    /// Its own budget.
    pub purse: Option<Purse>,
    /// How long a machine must have left to be given one of them.
    pub life_needed: Duration,
    /// The vendors that could ever run them.
    pub vendors: Vec<&'static str>,
    /// The workers that have failed it.
    pub excluded: BTreeSet<WorkerId>,
    /// Whether any worker, present or expected, suits them, however busy it is.
    pub has_supply: bool,
    /// Why they wait, as far as is known before planning.
    pub reasons: Vec<String>,
}

/// A host or machine that takes jobs now, or is expected to.
pub(crate) struct Supply<'a> {
    /// None for a machine that this plan is about to rent.
    pub worker: Option<WorkerId>,
    pub provider: &'a str,
    pub room: Room,
    pub presence: Presence,
    /// The batch that it was rented for or last served, which has first call on it.
    pub batch: Option<BatchId>,
    pub life_left: Duration,
    pub spot: bool,
    pub image: Option<&'a str>,
    pub serves: Serves<'a>,
    /// None for a host of ours, which costs nothing.
    pub tenure: Option<Tenure>,
}

/// Whose jobs it takes. Jobs on one machine can read each other's files and secrets.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Serves<'a> {
    Anyone,
    /// This user, or with none the owner.
    Only(Option<&'a str>),
}

/// Who pays for a rented machine, and on what terms another batch could.
pub(crate) struct Tenure {
    pub payer: Option<BatchId>,
    /// Whether the payer has a budget, and so shares the machine with no other batch.
    pub is_reserved: bool,
    pub price: Option<Money>,
    pub takeover: Option<Outlay>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Presence {
    Connected,
    Reconnecting,
    Booting,
    /// To be launched once the vendor's pacing allows.
    Paced,
}

#[derive(Debug, Default)]
pub(crate) struct Plan {
    /// Each starts the batch's next job on that worker, with these GPUs.
    pub starts: Vec<(BatchId, WorkerId, Vec<u32>)>,
    /// For each full host, the batch that has first call on it, and what its next job lacks there.
    pub next_on_hosts: BTreeMap<WorkerId, (BatchId, &'static str)>,
    pub launches: Vec<(BatchId, &'static str, Offer)>,
    /// The offers to ask vendors for.
    pub asks: BTreeSet<(&'static str, Need)>,
    /// The machines that cannot take a job yet and that a queued job counts on.
    pub awaited: BTreeSet<MachineId>,
    pub waiting: Vec<Wait>,
    /// The batches for which nothing can be decided until a vendor has quoted.
    pub undecided: BTreeSet<BatchId>,
    /// For each other batch that has a job to place, whether any worker suits it.
    pub has_supply: BTreeMap<BatchId, bool>,
}

#[derive(Debug)]
pub(crate) struct Wait {
    pub batch: BatchId,
    /// The jobs that have no machine coming.
    pub unplaced: u64,
    pub reasons: Vec<String>,
}

pub(crate) fn plan(snapshot: Snapshot<'_>) -> Plan {
    let Snapshot { mut demands, mut supplies, markets, purses, runway } = snapshot;
    let mut plan = Plan::default();
    supplies.sort_by_key(|supply| (supply.room.size(), supply.worker));

    // What we already have comes first. A machine's own batch is served before others, or a
    // small job would take the large machine that was rented for a large one. It yields to a
    // higher priority, and to an older batch that needs more GPUs, for which it would otherwise
    // never make room.
    let claim = |demand: &Demand| {
        (demand.batch, (demand.priority, demand.spec.need.gpu.as_ref().map_or(0, |gpu| gpu.count)))
    };
    let claims: BTreeMap<_, _> = demands.iter().map(claim).collect();
    let outranks = |batch: BatchId, own: BatchId| {
        claims
            .get(&batch)
            .zip(claims.get(&own))
            .is_some_and(|(ours, theirs)| ours.0 > theirs.0 || (batch < own && ours > theirs))
    };
    let has_first_call = |supply: &Supply, batch: BatchId| {
        supply.batch.is_some_and(|own| own == batch || outranks(batch, own))
    };
    type Round<'a> = &'a dyn Fn(&Supply, BatchId) -> bool;
    let rounds: [Round; 5] = [
        &|supply, _| supply.is_host(),
        &|supply, batch| supply.is_connected_machine() && has_first_call(supply, batch),
        &|supply, _| supply.is_connected_machine(),
        &|supply, batch| supply.presence != Presence::Connected && supply.batch == Some(batch),
        &|supply, _| supply.presence != Presence::Connected,
    ];
    let mut held = BTreeSet::new();
    for takes_part in rounds {
        for demand in &mut demands {
            let batch = demand.batch;
            for supply in supplies.iter_mut().filter(|supply| takes_part(supply, batch)) {
                if demand.queued == 0 {
                    break;
                }
                fill(&mut plan, demand, supply);
                if demand.queued > 0
                    && supply.is_worth_holding(demand)
                    && held.insert(supply.worker)
                {
                    supply.room.hold_for(&demand.spec.need);
                }
            }
        }
    }

    let mut renting = Renting { markets, purses, runway, planned: Vec::new() };
    for demand in &mut demands {
        renting.serve(&mut plan, demand);
        if demand.has_supply || (demand.queued > 0 && !plan.undecided.contains(&demand.batch)) {
            plan.has_supply.insert(demand.batch, demand.has_supply);
        }
    }
    let waiting = demands.into_iter().filter(|demand| !demand.reasons.is_empty());
    let wait = |it: Demand| Wait { batch: it.batch, unplaced: it.queued, reasons: it.reasons };
    plan.waiting = waiting.map(wait).collect();
    plan
}

/// Gives `supply` as many of the demand's jobs as it has room for.
fn fill(plan: &mut Plan, demand: &mut Demand, supply: &mut Supply) {
    if demand.queued == 0 || !supply.suits(demand) {
        return;
    }
    demand.has_supply = true;
    let (need, before) = (&demand.spec.need, demand.queued);
    while demand.queued > 0
        && let Some(gpus) = supply.room.take(need)
    {
        demand.queued -= 1;
        match (supply.worker, supply.presence) {
            (Some(worker), Presence::Connected) => plan.starts.push((demand.batch, worker, gpus)),
            (Some(WorkerId::Machine(id)), _) => drop(plan.awaited.insert(id)),
            _ => {}
        }
    }
    if let Some(tenure) = &mut supply.tenure
        && demand.queued < before
        && tenure.payer.replace(demand.batch) != Some(demand.batch)
    {
        tenure.is_reserved = demand.purse.is_some();
        if let Some((purse, outlay)) = demand.purse.as_mut().zip(tenure.takeover) {
            purse.pay(outlay);
        }
    }
    let provider = supply.provider;
    let reason = match (supply.presence, supply.room.lacks(need)) {
        (Presence::Connected, Some(lacking)) if demand.queued > 0 => {
            if let Some(host) = supply.worker.filter(|_| supply.is_host()) {
                plan.next_on_hosts.entry(host).or_insert((demand.batch, lacking));
            }
            format!("{provider}: no {lacking} is free")
        }
        (Presence::Connected, _) => return,
        _ if demand.queued == before => return,
        (Presence::Reconnecting, _) => format!("{provider}: an agent is reconnecting"),
        (Presence::Booting, _) => format!("{provider}: {BOOTING}"),
        (Presence::Paced, _) => format!("{provider}: waiting for its next launch slot"),
    };
    demand.note(reason);
}

impl Demand<'_> {
    fn note(&mut self, reason: String) {
        if !self.reasons.contains(&reason) {
            self.reasons.push(reason);
        }
    }
}

impl<'a> Supply<'a> {
    fn planned(provider: &'a str, offer: &Offer, demand: &Demand<'a>) -> Self {
        Self {
            worker: None,
            provider,
            room: Room::of_offer(offer, &demand.spec.need),
            presence: Presence::Paced,
            batch: Some(demand.batch),
            life_left: Duration::MAX,
            spot: demand.spec.need.spot,
            image: demand.spec.image.as_deref(),
            serves: Serves::Only(demand.spec.user.as_deref()),
            tenure: Some(Tenure {
                payer: Some(demand.batch),
                is_reserved: demand.purse.is_some(),
                price: offer.price,
                takeover: None,
            }),
        }
    }

    fn is_connected_machine(&self) -> bool {
        self.presence == Presence::Connected && !self.is_host()
    }

    fn is_host(&self) -> bool {
        self.worker.is_some_and(|worker| worker.machine().is_none())
    }

    fn suits(&self, demand: &Demand) -> bool {
        demand.spec.allows(self.provider)
            && self.worker.is_none_or(|worker| !demand.excluded.contains(&worker))
            && [Serves::Anyone, Serves::Only(demand.spec.user.as_deref())].contains(&self.serves)
            && (demand.spec.need.spot || !self.spot)
            && demand.spec.image.as_deref() == self.image
            && self.life_left >= demand.life_needed
            && self.room.could_ever_take(&demand.spec.need)
            && self
                .tenure
                .as_ref()
                .is_none_or(|tenure| tenure.admits(demand, self.room.runs_jobs()))
    }

    /// Whether the demand's next job will fit here once our own jobs have made room.
    fn is_worth_holding(&self, demand: &Demand) -> bool {
        self.presence == Presence::Connected && self.room.runs_jobs() && self.suits(demand)
    }
}

impl Tenure {
    fn admits(&self, demand: &Demand, is_busy: bool) -> bool {
        let is_cheap_enough = |most| self.price.is_some_and(|price| price <= most);
        let may_take_over = match &demand.purse {
            Some(purse) => !is_busy && self.takeover.is_some_and(|it| purse.refusal(it).is_none()),
            None => !(is_busy && self.is_reserved),
        };
        demand.spec.max_price.is_none_or(is_cheap_enough)
            && (self.payer == Some(demand.batch) || may_take_over)
    }
}
