//! Which offer to rent for the jobs that nothing we have can take.

use std::time::Duration;

use stado_core::{Money, Offer};
use stado_model::{Placement, RankedOffer};

use super::{Demand, Market, Outlay, Plan, Presence, Purse, Quoted, Room, Runway, Supply, fill};

/// What `cheapest` takes a machine's boot and release to last.
const OVERHEAD: Duration = Duration::from_mins(3);
const HOUR: Duration = Duration::from_hours(1);

/// What all jobs rent with.
pub(super) struct Renting<'a> {
    /// In order of preference.
    pub markets: Vec<Market<'a>>,
    pub purses: Vec<Purse>,
    pub runway: Runway,
    /// The machines that this plan is about to rent.
    pub planned: Vec<Supply<'a>>,
}

impl<'a> Renting<'a> {
    /// Rents until every job has a machine coming, or no more can be had.
    pub fn serve(&mut self, plan: &mut Plan, demand: &mut Demand<'a>) {
        let vendors = demand.vendors.clone();
        for supply in self.planned.iter_mut().filter(|supply| vendors.contains(&supply.provider)) {
            fill(plan, demand, supply);
        }
        // All are asked at once, so that one slow vendor does not add its delay to another's.
        let (mut quoted, mut a_quote_is_awaited) = (Vec::new(), false);
        for index in 0..self.markets.len() {
            let market = &self.markets[index];
            let (provider, need) = (market.provider, &demand.spec.need);
            if demand.queued == 0 || !vendors.contains(&provider) {
                continue;
            }
            if let Err(reason) = market.worth_asking(demand) {
                demand.note(reason);
                continue;
            }
            let quote = market.quotes.get(need).copied().unwrap_or_else(|| {
                plan.asks.insert((provider, need.clone()));
                Quoted::Awaited
            });
            match (quote, demand.placement) {
                (Quoted::Offers(..), _) if a_quote_is_awaited => {}
                (Quoted::Offers(offers, _), Placement::Ladder) => {
                    self.rent(plan, demand, vec![(index, offers)]);
                }
                (Quoted::Offers(offers, _), Placement::Cheapest) => quoted.push((index, offers)),
                (Quoted::Awaited | Quoted::Overdue, _) => {
                    a_quote_is_awaited |= matches!(quote, Quoted::Awaited) && !market.is_silent;
                    demand.note(format!("{provider}: asking what is in stock"));
                }
            }
        }
        if a_quote_is_awaited {
            plan.undecided.insert(demand.batch);
        } else {
            self.rent(plan, demand, quoted);
        }
    }

    /// Takes the best of what these markets have, one machine after another.
    fn rent(
        &mut self,
        plan: &mut Plan,
        demand: &mut Demand<'a>,
        mut quoted: Vec<(usize, &'a [Offer])>,
    ) {
        while demand.queued > 0 {
            let (mut open, mut reasons) = (Vec::new(), Vec::new());
            quoted.retain(|&(index, offers)| {
                let market = &self.markets[index];
                let objection =
                    |offer: &Offer| objection(demand, market, offer, &self.purses, self.runway);
                let offers = market.open_offers(offers, demand, &objection);
                let offers =
                    offers.map(|offers| open.extend(offers.into_iter().map(|it| (index, it))));
                offers.map_err(|refusals| reasons.extend(refusals)).is_ok()
            });
            reasons.into_iter().for_each(|reason| demand.note(reason));
            let rounds = rounds(demand, &self.markets);
            let best = open.into_iter().min_by_key(|(index, offer)| {
                rank(demand, cost_per_job(demand, &self.markets[*index], offer, rounds))
            });
            let Some((index, offer)) = best else { return };

            let market = &mut self.markets[index];
            market.take(offer, demand.spec);
            let outlay = outlay(demand, market, offer, self.runway);
            let shared = self.purses.iter_mut().filter(|purse| purse.limits(demand.spec));
            for purse in shared.chain(&mut demand.purse) {
                outlay.into_iter().for_each(|outlay| purse.pay(outlay));
            }
            let mut supply = Supply::planned(market.provider, offer, demand);
            if market.launches > 0 {
                market.launches -= 1;
                supply.presence = Presence::Booting;
                plan.launches.push((demand.batch, market.provider, offer.clone()));
            }
            fill(plan, demand, &mut supply);
            self.planned.push(supply);
        }
    }
}

/// Every offer that covers the demand's jobs, in the order in which they would be tried. A vendor
/// that has not quoted is shown with its declared offers.
pub(crate) fn survey(
    demand: &Demand,
    markets: &[Market],
    purses: &[Purse],
    runway: Runway,
) -> Vec<RankedOffer> {
    let need = &demand.spec.need;
    let (mut prospects, rounds) = (Vec::new(), rounds(demand, markets));
    for market in markets {
        let (offers, silence) = match market.quotes.get(need) {
            Some(Quoted::Offers(offers, _)) => (*offers, None),
            _ => (
                market.declared,
                Some(format!("{}: has not said what is in stock", market.provider)),
            ),
        };
        let objection = |offer: &Offer| objection(demand, market, offer, purses, runway);
        for (offer, passed_over) in market.verdicts(offers, demand, &objection) {
            prospects.push(RankedOffer {
                provider: market.provider.to_owned(),
                offer: offer.clone(),
                beside: market.metering.beside(need.disk_gib()),
                jobs_at_once: Room::jobs_at_once(offer, need),
                cost_per_job: cost_per_job(demand, market, offer, rounds),
                quota_left: market.quota_left(offer, need),
                passed_over: passed_over.or(silence.clone()),
            });
        }
    }
    prospects.sort_by_key(|prospect| rank(demand, prospect.cost_per_job));
    prospects
}

/// Lower is better, and of equals the first is taken. An unknown price is the last resort.
fn rank(demand: &Demand, cost_per_job: Option<Money>) -> u64 {
    match demand.placement {
        Placement::Ladder => 0,
        Placement::Cheapest => cost_per_job.map_or(u64::MAX, Money::as_micros),
    }
}

/// How many jobs one machine would run in a row, if all that quota allows were rented. It is the
/// same for every offer, or one with little quota would seem to make better use of its boot.
fn rounds(demand: &Demand, markets: &[Market]) -> u64 {
    let markets = markets.iter().filter(|market| demand.vendors.contains(&market.provider));
    let machines: u64 = markets.map(|market| market.machines_left(demand)).sum();
    demand.queued / machines.max(1)
}

/// The machine's bill, as its vendor would round it, over the waiting jobs that it would run. A job
/// is taken to last for its timeout, or for an hour if it has none or a longer one.
fn cost_per_job(demand: &Demand, market: &Market, offer: &Offer, rounds: u64) -> Option<Money> {
    let (need, queued) = (&demand.spec.need, demand.queued.max(1));
    let at_once = Room::jobs_at_once(offer, need).min(queued);
    let rounds = u32::try_from(rounds.min(queued / at_once)).unwrap_or(u32::MAX).max(1);
    let time = match demand.spec.timeout.filter(|timeout| *timeout + OVERHEAD < HOUR) {
        Some(timeout) => OVERHEAD + timeout * rounds,
        None => HOUR * rounds,
    };
    let bill = hourly(demand, market, offer)?.over(market.metering.billed(time));
    Some(Money::micros(bill.as_micros() / (at_once * u64::from(rounds))))
}

fn hourly(demand: &Demand, market: &Market, offer: &Offer) -> Option<Money> {
    Some(offer.price?.saturating_add(market.metering.beside(demand.spec.need.disk_gib())))
}

fn outlay(demand: &Demand, market: &Market, offer: &Offer, runway: Runway) -> Option<Outlay> {
    Some(Outlay::of_launch(hourly(demand, market, offer)?, market.metering, runway))
}

/// Why a limit rules the offer out.
fn objection(
    demand: &Demand,
    market: &Market,
    offer: &Offer,
    shared: &[Purse],
    runway: Runway,
) -> Option<String> {
    let (provider, name, most) = (market.provider, &offer.instance_type, demand.spec.max_price);
    let shared = shared.iter().filter(|purse| purse.limits(demand.spec));
    let mut purses = demand.purse.iter().chain(shared).peekable();
    let Some((price, outlay)) = offer.price.zip(outlay(demand, market, offer, runway)) else {
        return (most.is_some() || purses.peek().is_some()).then(|| {
            format!(
                "{provider}: {name} has no known price, so it is not rented under a limit; give it \
                 one in {provider}.offers"
            )
        });
    };
    match most.filter(|most| price > *most) {
        Some(most) => {
            Some(format!("{provider}: {name} at {price} an hour is over --max-price {most}"))
        }
        None => purses.find_map(|purse| purse.refusal(outlay)).map(str::to_owned),
    }
}
