//! What can be rented from one vendor: its ladder, less what is out of stock or out of quota.

use std::collections::BTreeMap;

use stado_core::account::Limit;
use stado_core::{Arch, Metering, Need, Offer, Stock, ladder};
use stado_model::{BatchSpec, Placement};

use super::plan::OpenDemand;
use super::quota::Quota;
use crate::eligibility::agent_sees_gpus_of;
use crate::providers::Provider;
use crate::reasons::{Obstacle, WaitReason};

const MAX_REASONS: usize = 8;

pub(super) struct Market<'a> {
    pub provider: &'static str,
    /// The source of the offers that are skipped after recent failures.
    pub state: &'a Provider,
    /// Why nothing can be rented from the vendor now.
    pub closed: Option<WaitReason>,
    /// Whether the vendor's calls hang. It is still queried, but no other vendor waits for it.
    pub is_unresponsive: bool,
    /// The processor that the agent is built for.
    pub arch: Option<Arch>,
    pub declared: &'a [Offer],
    pub metering: Metering,
    pub quotes: BTreeMap<&'a Need, QuoteState<'a>>,
    pub quota: Quota<'a>,
    /// The images that have failed to boot too often. The empty key is the vendor's default image.
    pub failing_images: BTreeMap<&'a str, CircuitBreaker>,
    /// How many launches the vendor's pacing allows now.
    pub launches_allowed: u32,
}

pub(super) enum CircuitBreaker {
    /// No machine may be rented, for this reason.
    Open(WaitReason),
    /// One machine may be rented, to see whether it boots.
    HalfOpen,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum QuoteState<'a> {
    /// The quote was requested a moment ago, and is worth waiting for.
    Awaited,
    /// The quote was requested too long ago to keep other vendors waiting.
    Overdue,
    /// The offers, and the vendor's own limits if those are the ceiling.
    Offers(&'a [Offer], &'a [Limit]),
}

/// Returns why a limit on spending rules an offer out.
type OverLimit<'a> = &'a dyn Fn(&Offer) -> Option<WaitReason>;

impl<'a> Market<'a> {
    /// Why there is no point in requesting a quote from the vendor.
    pub fn why_not_quote(&self, demand: &OpenDemand) -> Option<WaitReason> {
        let need = &demand.spec.need;
        self.closed.clone().or_else(|| self.boot_pause(demand.spec)).or_else(|| {
            let rungs = self.rungs(self.declared, demand);
            // The vendor's own limits arrive with its offers.
            let is_unread = self.quota.uses_vendor_limits() && self.limits(need).is_none();
            let may_have_quota =
                |offer: &&Offer| self.quota_left(offer, need).map_or(is_unread, |left| left > 0);
            (!rungs.iter().any(may_have_quota))
                .then(|| WaitReason::Several(self.why_unavailable(&rungs, need, &|_| None)))
        })
    }

    /// The rungs that can be rented, lowest first, or why none can.
    pub fn available_offers(
        &self,
        offers: &'a [Offer],
        demand: &OpenDemand,
        over_limit: OverLimit,
    ) -> Result<Vec<&'a Offer>, Vec<WaitReason>> {
        if let Some(pause) = self.boot_pause(demand.spec) {
            return Err(vec![pause]);
        }
        let need = &demand.spec.need;
        let rungs = self.rungs(offers, demand);
        let available = rungs.iter().filter(|offer| self.is_available(offer, need, over_limit));
        match Vec::from_iter(available.copied()) {
            none if none.is_empty() => Err(self.why_unavailable(&rungs, need, over_limit)),
            available => Ok(available),
        }
    }

    /// Every offer that covers the job, the rungs first, each with why it would be skipped.
    pub fn assess(
        &self,
        offers: &'a [Offer],
        demand: &OpenDemand,
        over_limit: OverLimit,
    ) -> Vec<(&'a Offer, Option<WaitReason>)> {
        let need = &demand.spec.need;
        let rungs = self.rungs(offers, demand);
        let closed = self.closed.clone().or_else(|| self.boot_pause(demand.spec));
        let assess_rung = |&offer: &&'a Offer| {
            let own = || match self.is_available(offer, need, over_limit) {
                true => None,
                false => self.why_unavailable(&[offer], need, over_limit).pop(),
            };
            (offer, closed.clone().or_else(own))
        };
        let assess_other = |offer: &'a Offer| {
            let obstacle = if !agent_sees_gpus_of(offer) {
                Obstacle::UnsupportedGpu
            } else if Some(offer.arch) != self.arch {
                Obstacle::UnsupportedArch
            } else {
                Obstacle::TooManyGpus
            };
            (offer, Some(obstacle.at(self.provider)))
        };
        let others = offers.iter().filter(|offer| offer.covers(need) && !rungs.contains(offer));
        rungs.iter().map(assess_rung).chain(others.map(assess_other)).collect()
    }

    /// How many more machines that fit the demand the quota allows.
    pub fn machines_left(&self, demand: &OpenDemand) -> u64 {
        let rungs = self.rungs(self.declared, demand).into_iter().filter(|_| self.closed.is_none());
        let left =
            rungs.map(|offer| (offer.quota_key(), self.quota_left(offer, &demand.spec.need)));
        BTreeMap::from_iter(left).into_values().flatten().map(u64::from).sum()
    }

    pub fn quota_left(&self, offer: &Offer, need: &Need) -> Option<u32> {
        self.quota.left(offer.quota_key(), self.limit(offer, need))
    }

    /// Takes quota for one machine of this offer.
    pub fn take(&mut self, offer: &'a Offer, spec: &BatchSpec) {
        self.quota.take(offer.quota_key());
        if let Some(breaker) =
            self.failing_images.get_mut(spec.image.as_deref().unwrap_or_default())
        {
            *breaker = CircuitBreaker::Open(Obstacle::AwaitingTrialBoot.at(self.provider));
        }
    }

    fn boot_pause(&self, spec: &BatchSpec) -> Option<WaitReason> {
        match self.failing_images.get(spec.image.as_deref().unwrap_or_default())? {
            CircuitBreaker::Open(reason) => Some(reason.clone()),
            CircuitBreaker::HalfOpen => None,
        }
    }

    /// `cheapest` also considers the machines with more GPUs, which the ladder leaves out.
    fn rungs(&self, offers: &'a [Offer], demand: &OpenDemand) -> Vec<&'a Offer> {
        let need = &demand.spec.need;
        let mut rungs = match demand.placement {
            Placement::Ladder => ladder::rungs(offers, need),
            Placement::Cheapest => offers.iter().filter(|offer| offer.covers(need)).collect(),
        };
        rungs.retain(|offer| Some(offer.arch) == self.arch && agent_sees_gpus_of(offer));
        rungs
    }

    fn limits(&self, need: &Need) -> Option<&'a [Limit]> {
        let QuoteState::Offers(_, limits) = self.quotes.get(need)? else { return None };
        Some(limits)
    }

    fn limit(&self, offer: &Offer, need: &Need) -> Option<&'a Limit> {
        let mut limits = self.limits(need)?.iter();
        limits.find(|limit| limit.accelerator == offer.quota_key() && limit.spot == need.spot)
    }

    fn is_available(&self, offer: &Offer, need: &Need, over_limit: OverLimit) -> bool {
        self.quota_left(offer, need).is_some_and(|left| left > 0)
            && self.skip_reason(offer, need, over_limit).is_none()
    }

    /// Why the offer cannot be rented, apart from quota.
    fn skip_reason(&self, offer: &Offer, need: &Need, over_limit: OverLimit) -> Option<WaitReason> {
        let out_of_stock = || Obstacle::OutOfStock(offer.instance_type.clone()).at(self.provider);
        (self.state.skip_reason(offer, need).cloned())
            .or_else(|| (offer.stock == Stock::SoldOut).then(out_of_stock))
            .or_else(|| over_limit(offer))
    }

    /// At least one reason why none of `rungs` can be rented.
    fn why_unavailable(
        &self,
        rungs: &[&Offer],
        need: &Need,
        over_limit: OverLimit,
    ) -> Vec<WaitReason> {
        let provider = self.provider;
        let mut reasons = Vec::new();
        let mut unknown_quota = None;
        for offer in rungs {
            let key = offer.quota_key().to_owned();
            let limit = self.limit(offer, need).map(|limit| &limit.machines);
            let reason = match (self.quota_left(offer, need), limit) {
                (None, Some(Err(cause))) => {
                    let key_argument = key.clone();
                    let cause = cause.to_string();
                    let obstacle = Obstacle::QuotaUnknown { provider, key, key_argument, cause };
                    unknown_quota.get_or_insert(obstacle);
                    None
                }
                (None, _) => None,
                (Some(0), Some(Ok(0))) => Some(Obstacle::QuotaZero(key).at(provider)),
                (Some(0), _) => Some(Obstacle::QuotaUsed(key).at(provider)),
                (Some(_), _) => self.skip_reason(offer, need, over_limit),
            };
            reasons
                .extend(reason.filter(|it| !reasons.contains(it) && reasons.len() < MAX_REASONS));
        }
        reasons.extend(unknown_quota.map(|obstacle| obstacle.at(provider)));
        if reasons.is_empty() {
            // This suggests the fewest GPUs, since the smallest card can come eight to a machine.
            let smallest = rungs.iter().min_by_key(|offer| offer.gpus);
            let obstacle = smallest.map_or(Obstacle::NoOfferFits, |offer| {
                Obstacle::QuotaUndeclared { provider, key: offer.quota_key().to_owned() }
            });
            reasons.push(obstacle.at(provider));
        }
        reasons
    }
}
