//! What a submission would rent, worked out by the planner and then thrown away.

use std::time::Duration;

use stado_model::{Batch, JobSpec, Placement, PlannedRental, Preview, RankedOffer};

use crate::Submission;
use crate::admission::beyond_vendor;
use crate::planner::{BOOTING, Quoted, plan, survey};
use crate::state::State;

/// A person is waiting, but for all vendors and not only the preferred one.
const PATIENCE: Duration = Duration::from_secs(10);

impl State {
    /// None while vendors are still being asked.
    pub fn preview(&mut self, submission: &Submission) -> Option<Preview> {
        if !self.has_quotes(&submission.spec) {
            return None;
        }
        let draft = self.queue.draft(submission.clone(), self.clock.now);
        let placement = draft.spec.placement.unwrap_or(self.policy.placement);
        let by_price = self.prospects(&draft, Placement::Cheapest);

        let mut snapshot = self.snapshot(Some(&draft));
        snapshot.markets.iter_mut().for_each(|market| market.launches = u32::MAX);
        let plan = plan(snapshot);
        let mut rentals: Vec<PlannedRental> = Vec::new();
        for (_, provider, offer) in plan.launches.iter().filter(|(batch, ..)| *batch == draft.id) {
            let is_it = |it: &RankedOffer| it.provider == *provider && it.offer == *offer;
            match rentals.iter_mut().find(|rental| is_it(&rental.prospect)) {
                Some(rental) => rental.machines += 1,
                None => {
                    let prospect = by_price.iter().find(|it| is_it(it)).cloned();
                    rentals
                        .extend(prospect.map(|prospect| PlannedRental { prospect, machines: 1 }));
                }
            }
        }
        let cheapest =
            by_price.iter().find(|it| it.passed_over.is_none() && it.cost_per_job.is_some());
        let cheaper = cheapest.zip(rentals.first()).filter(|(cheapest, first)| {
            placement == Placement::Ladder && cheapest.cost_per_job < first.prospect.cost_per_job
        });
        let cheaper = cheaper.map(|(cheapest, _)| cheapest.clone());

        let wait = plan.waiting.into_iter().find(|wait| wait.batch == draft.id);
        let held_back = draft.counts.queued - self.demand(&draft).queued;
        let (unplaced, mut waiting) = wait.map(|it| (it.unplaced, it.reasons)).unwrap_or_default();
        waiting.retain(|reason| unplaced + held_back > 0 && !reason.ends_with(BOOTING));
        waiting.extend(self.controls.queue.hindrance().map(str::to_owned));
        Some(Preview {
            placement,
            offers: self.prospects(&draft, placement),
            jobs_starting_now: plan.starts.iter().filter(|(batch, ..)| *batch == draft.id).count()
                as u64,
            rentals,
            jobs_waiting: unplaced + held_back,
            waiting,
            cheaper,
        })
    }

    fn prospects(&self, draft: &Batch, placement: Placement) -> Vec<RankedOffer> {
        let (mut demand, policy) = (self.demand(draft), &self.policy);
        demand.placement = placement;
        let vendors = policy.dispatchers().filter(|it| draft.spec.allows(it.descriptor.id));
        let markets = vendors.filter_map(|vendor| {
            let mut market = self.market(vendor)?;
            market.closed = beyond_vendor(policy, vendor, &draft.spec).or(market.closed);
            Some(market)
        });
        survey(&demand, &Vec::from_iter(markets), &self.shared_purses(), self.runway())
    }

    /// Even a vendor without quota is asked, since prices are what a person declares quota by.
    fn has_quotes(&mut self, spec: &JobSpec) -> bool {
        let sells_it = |offers: &[stado_core::Offer]| offers.iter().any(|it| it.covers(&spec.need));
        let vendors = self.policy.dispatchers().filter(|vendor| {
            spec.allows(vendor.descriptor.id) && vendor.account.is_ok() && sells_it(&vendor.offers)
        });
        let ids = Vec::from_iter(vendors.map(|vendor| vendor.descriptor.id));
        for id in &ids {
            let waits = &self.vendors.of(id).waits;
            if waits.refusal.is_none() && !waits.quotes.contains_key(&spec.need) {
                self.ask_for_offers(id, spec.need.clone());
            }
        }
        let is_awaited = |id: &&str| {
            let asked_at = self.vendors.get(id)?.waits.quotes.get(&spec.need)?.at;
            let quoted = *self.market(self.policy.vendor(id)?)?.quotes.get(&spec.need)?;
            Some(!matches!(quoted, Quoted::Offers(..)) && !self.clock.reached(asked_at + PATIENCE))
        };
        !ids.iter().any(|id| is_awaited(id) == Some(true))
    }
}
