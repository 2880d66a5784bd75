//! A dry run: plans a submission as if it had been made, and then discards the plan.

use std::time::Duration;

use stado_model::{
    Batch, BatchSpec, Placement, PlannedRental, Preview, QueueState, RankedOffer, WorkloadId,
};

use super::market::QuoteState;
use super::provisioning::Provisioner;
use super::{Scheduler, availability, planner};
use crate::eligibility::check_vendor;
use crate::event::Submission;
use crate::reasons::{Obstacle, WaitReason};
use crate::workloads::Demand;

/// A dry run waits longer for quotes than a submit does, because it shows every vendor.
const QUOTES_TIMEOUT: Duration = Duration::from_secs(10);

impl Scheduler<'_> {
    /// Returns `None` while it waits for vendors to quote.
    pub fn preview(&mut self, submission: &Submission) -> Option<Preview> {
        if !self.collect_quotes(&submission.spec) {
            return None;
        }
        let queue = self.workloads.batches().queue();
        let draft = queue.draft(submission.clone(), queue.next_id(), self.cx.now());
        let id = WorkloadId::from(draft.id);
        let placement = draft.spec.placement.unwrap_or(self.cx.policy.placement);
        let by_price = self.ranked_offers(&draft, Placement::Cheapest);

        let demand = self.draft_demand(&draft);
        let over_parallel_limit = draft.counts.queued - demand.count;
        let mut snapshot = self.snapshot(Some(demand));
        for market in &mut snapshot.markets {
            market.launches_allowed = u32::MAX;
        }
        let plan = planner::plan(snapshot);

        let mut rentals: Vec<PlannedRental> = Vec::new();
        for launch in plan.launches.iter().filter(|launch| launch.workload == id) {
            let matches =
                |it: &RankedOffer| it.provider == launch.provider && it.offer == launch.offer;
            if let Some(rental) = rentals.iter_mut().find(|rental| matches(&rental.ranked)) {
                rental.machines += 1;
            } else if let Some(offer) = by_price.iter().find(|offer| matches(offer)) {
                rentals.push(PlannedRental { ranked: offer.clone(), machines: 1 });
            }
        }
        let cheapest =
            by_price.iter().find(|it| it.skip_reason.is_none() && it.cost_per_job.is_some());
        let cheaper = cheapest.filter(|cheapest| {
            placement == Placement::Ladder
                && rentals.first().is_some_and(|it| cheapest.cost_per_job < it.ranked.cost_per_job)
        });

        let waiting = plan.waiting.into_iter().find(|waiting| waiting.workload == id);
        let (unplaced, mut reasons) =
            waiting.map(|it| (it.unplaced, it.reasons)).unwrap_or_default();
        let jobs_waiting = unplaced + over_parallel_limit;
        reasons.retain(|reason| jobs_waiting > 0 && !reason.is_booting());
        if self.workloads.queue_state() != QueueState::Open {
            reasons.push(WaitReason::QueuePaused(self.workloads.queue_state()));
        }
        Some(Preview {
            placement,
            offers: self.ranked_offers(&draft, placement),
            jobs_starting_now: plan.starts.iter().filter(|it| it.workload == id).count() as u64,
            rentals,
            jobs_waiting,
            waiting: reasons.iter().map(ToString::to_string).collect(),
            cheaper: cheaper.cloned(),
            downloads: Vec::new(),
        })
    }

    fn draft_demand<'a>(&self, draft: &'a Batch) -> Demand<'a> {
        let availability = |id| availability(self.cx, self.machines, self.workers, id);
        self.workloads.batches().demand(draft, self.workers, &availability)
    }

    fn ranked_offers(&self, draft: &Batch, placement: Placement) -> Vec<RankedOffer> {
        let policy = &self.cx.policy;
        let mut demand = self.open_demand(self.draft_demand(draft));
        demand.placement = placement;
        let vendors = policy.rental_vendors().filter(|it| draft.spec.allows(it.descriptor.id));
        let markets = vendors.filter_map(|vendor| {
            let mut market = self.market(vendor)?;
            if let Err(reason) = check_vendor(policy, vendor, &draft.spec) {
                market.closed = Some(Obstacle::Ineligible(reason).at(market.provider));
            }
            Some(market)
        });
        let provisioner = Provisioner {
            markets: markets.collect(),
            shared_headroom: self.budgets().shared_headroom(),
            runway: self.budgets().runway(),
            planned: Vec::new(),
        };
        provisioner.rank_offers(&demand)
    }

    /// Requests the missing quotes, and returns whether the wait for them is over. Even a vendor
    /// without quota is queried, because users look at prices to decide what quota to declare.
    fn collect_quotes(&mut self, spec: &BatchSpec) -> bool {
        let vendors = Vec::from_iter(self.cx.policy.rental_vendors().filter(|vendor| {
            spec.allows(vendor.descriptor.id)
                && vendor.account.is_ok()
                && vendor.offers.iter().any(|offer| offer.covers(&spec.need))
        }));
        for vendor in &vendors {
            let provider = self.providers.entry(vendor.descriptor.id);
            if !provider.is_skipped() && !provider.quotes().contains_key(&spec.need) {
                provider.request_quote(self.cx, spec.need.clone());
            }
        }
        let mut markets = vendors.into_iter().filter_map(|vendor| self.market(vendor));
        markets.all(|market| {
            matches!(market.quotes.get(&spec.need), Some(QuoteState::Offers(..)))
                || (market.state.quotes().get(&spec.need))
                    .is_none_or(|quote| self.cx.reached(quote.at + QUOTES_TIMEOUT))
        })
    }
}
