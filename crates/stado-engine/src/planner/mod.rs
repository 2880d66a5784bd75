//! Planning: a pure function from a snapshot to actions and, for what is left waiting, a reason.
//!
//! Its cost depends on the number of batches and machines, not on how many jobs a batch has.

mod market;
mod quota;
mod room;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use stado_core::{Need, Offer};
use stado_model::{BatchId, JobSpec, MachineId, WorkerId};

pub(crate) use self::market::{Distrust, Market, Quoted};
pub(crate) use self::quota::Quota;
pub(crate) use self::room::Room;

pub(crate) struct Snapshot<'a> {
    /// Oldest first.
    pub demands: Vec<Demand<'a>>,
    pub supplies: Vec<Supply<'a>>,
    /// In order of preference.
    pub markets: Vec<Market<'a>>,
}

/// The queued jobs of one batch.
pub(crate) struct Demand<'a> {
    pub batch: BatchId,
    pub spec: &'a JobSpec,
    pub queued: u64,
    /// How long a machine must have left to be given one of them.
    pub life_needed: Duration,
    /// The vendors that could ever run them.
    pub vendors: Vec<&'static str>,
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
    pub launches: Vec<(BatchId, &'static str, Offer)>,
    /// The offers to ask vendors for.
    pub asks: BTreeSet<(&'static str, Need)>,
    /// The machines that cannot take a job yet and that a queued job counts on.
    pub awaited: BTreeSet<MachineId>,
    pub waiting: Vec<(BatchId, String)>,
}

pub(crate) fn plan(snapshot: Snapshot<'_>) -> Plan {
    let Snapshot { mut demands, mut supplies, mut markets } = snapshot;
    let mut plan = Plan::default();
    supplies.sort_by_key(|supply| (supply.room.size(), supply.worker));

    // What we already have comes first. A machine's own batch is served before others, or a
    // small job would take the large machine that was rented for a large one. It yields only to
    // an older batch that needs more GPUs, for which it would otherwise never make room.
    let gpus = |demand: &Demand| demand.spec.need.gpu.as_ref().map_or(0, |gpu| gpu.count);
    let gpus: BTreeMap<_, _> = demands.iter().map(|demand| (demand.batch, gpus(demand))).collect();
    let has_first_call = |supply: &Supply, batch: BatchId| {
        let outranks =
            |own| batch < own && gpus.get(&own).is_some_and(|n| gpus.get(&batch) > Some(n));
        supply.batch.is_some_and(|own| own == batch || outranks(own))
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

    let mut planned: Vec<Supply> = Vec::new();
    for demand in &mut demands {
        let vendors = demand.vendors.clone();
        for supply in planned.iter_mut().filter(|s| vendors.contains(&s.provider)) {
            fill(&mut plan, demand, supply);
        }
        rent(&mut plan, demand, &mut markets, &mut planned);
    }
    let waiting = demands.into_iter().filter(|demand| !demand.reasons.is_empty());
    plan.waiting = waiting.map(|demand| (demand.batch, demand.reasons.join("; "))).collect();
    plan
}

/// Gives `supply` as many of the demand's jobs as it has room for.
fn fill(plan: &mut Plan, demand: &mut Demand, supply: &mut Supply) {
    if demand.queued == 0 || !supply.suits(demand) {
        return;
    }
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
    let provider = supply.provider;
    let reason = match (supply.presence, supply.room.lacks(need)) {
        (Presence::Connected, Some(lacking)) if demand.queued > 0 => {
            format!("{provider}: no {lacking} is free")
        }
        (Presence::Connected, _) => return,
        _ if demand.queued == before => return,
        (Presence::Reconnecting, _) => format!("{provider}: an agent is reconnecting"),
        (Presence::Booting, _) => format!("{provider}: a machine is booting"),
        (Presence::Paced, _) => format!("{provider}: waiting for its next launch slot"),
    };
    demand.note(reason);
}

/// Walks the vendors in order, and each one's ladder, until every job has a machine coming.
fn rent<'a>(
    plan: &mut Plan,
    demand: &mut Demand<'a>,
    markets: &mut [Market<'a>],
    planned: &mut Vec<Supply<'a>>,
) {
    let need = &demand.spec.need;
    let mut a_quote_is_awaited = false;
    for market in markets {
        let provider = market.provider;
        if demand.queued == 0 || !demand.vendors.contains(&provider) {
            continue;
        }
        if let Err(reason) = market.worth_asking(demand.spec) {
            demand.note(reason);
            continue;
        }
        // All are asked at once, so that one slow vendor does not add its delay to another's.
        let quoted = market.quotes.get(need).copied().unwrap_or_else(|| {
            plan.asks.insert((provider, need.clone()));
            Quoted::Awaited
        });
        let offers = match quoted {
            Quoted::Offers(offers, _) if !a_quote_is_awaited => offers,
            Quoted::Offers(..) => continue,
            Quoted::Awaited | Quoted::Overdue => {
                a_quote_is_awaited |= matches!(quoted, Quoted::Awaited) && !market.is_silent;
                demand.note(format!("{provider}: asking what is in stock"));
                continue;
            }
        };
        while demand.queued > 0 {
            let Ok(offer) = market.take(offers, demand.spec).map_err(|reason| demand.note(reason))
            else {
                break;
            };
            let mut supply = Supply::planned(provider, offer, demand);
            if market.launches > 0 {
                market.launches -= 1;
                supply.presence = Presence::Booting;
                plan.launches.push((demand.batch, provider, offer.clone()));
            }
            fill(plan, demand, &mut supply);
            planned.push(supply);
        }
    }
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
            && (demand.spec.need.spot || !self.spot)
            && demand.spec.image.as_deref() == self.image
            && self.life_left >= demand.life_needed
            && self.room.could_ever_take(&demand.spec.need)
    }

    /// Whether the demand's next job will fit here once our own jobs have made room.
    fn is_worth_holding(&self, demand: &Demand) -> bool {
        self.presence == Presence::Connected && self.room.runs_jobs() && self.suits(demand)
    }
}
