//! What one vendor can be asked for: its ladder, less what is out of stock or out of quota.

use std::collections::BTreeMap;

use stado_core::account::Limit;
use stado_core::{Arch, Metering, Need, Offer, Stock, ladder};
use stado_model::{JobSpec, Placement};

use super::{Demand, Quota};
use crate::admission::agent_sees_gpus_of;

#[derive(Debug)]
pub(crate) struct Market<'a> {
    pub provider: &'static str,
    /// Why nothing can be rented from it now.
    pub closed: Option<String>,
    /// Whether its calls hang. It is still asked, and keeps no other vendor waiting.
    pub is_silent: bool,
    /// The processor that the agent is built for.
    pub arch: Option<Arch>,
    pub declared: &'a [Offer],
    pub metering: Metering,
    pub quotes: BTreeMap<&'a Need, Quoted<'a>>,
    /// Why an offer, by type and location, was lately refused.
    pub stock_outs: BTreeMap<(&'a str, Option<&'a str>), &'a str>,
    /// Why a type proved too small for a need. The empty text stands for every type.
    pub misfits: BTreeMap<(&'a Need, &'a str), &'a str>,
    pub quota: Quota<'a>,
    /// The images that have failed to boot too often; the empty text is the vendor's own.
    pub distrusted: BTreeMap<&'a str, Distrust>,
    /// How many launches its pacing allows now.
    pub launches: u32,
}

#[derive(Debug, Clone)]
pub(crate) enum Distrust {
    /// No machine, for this reason.
    Barred(String),
    /// One machine, to see whether it boots.
    OneTrial,
}

impl Distrust {
    pub fn awaiting_trial(provider: &str) -> Self {
        Self::Barred(format!(
            "{provider}: after failed boots, one machine must boot before more are rented"
        ))
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Quoted<'a> {
    /// Asked for a moment ago, and worth waiting for.
    Awaited,
    /// Asked for too long ago to keep other vendors waiting.
    Overdue,
    /// With the vendor's own limits, where they are the ceiling.
    Offers(&'a [Offer], &'a [Limit]),
}

/// Says why a limit rules an offer out.
type Objection<'a> = &'a dyn Fn(&Offer) -> Option<String>;

impl<'a> Market<'a> {
    /// Whether its offers are worth asking for. If not, says why.
    pub fn worth_asking(&self, demand: &Demand) -> Result<(), String> {
        let need = &demand.spec.need;
        self.closed.clone().map_or(Ok(()), Err)?;
        self.check_image(demand.spec)?;
        let rungs = self.rungs(self.declared, demand);
        // The vendor's own limits come with its offers.
        let is_unread = self.quota.is_the_vendors_own() && self.limits(need).is_none();
        let may_have_quota =
            |offer: &&Offer| self.quota_left(offer, need).map_or(is_unread, |left| left > 0);
        if rungs.iter().any(may_have_quota) {
            Ok(())
        } else {
            Err(self.why_not(&rungs, need, &|_| None).join("; "))
        }
    }

    /// The rungs that can be had, lowest first, or why none can.
    pub fn open_offers(
        &self,
        offers: &'a [Offer],
        demand: &Demand,
        objection: Objection,
    ) -> Result<Vec<&'a Offer>, Vec<String>> {
        self.check_image(demand.spec).map_err(|reason| vec![reason])?;
        let (rungs, need) = (self.rungs(offers, demand), &demand.spec.need);
        let is_open = |offer: &&Offer| {
            self.has_quota(offer, need) && self.obstacle(offer, need, objection).is_none()
        };
        let open = Vec::from_iter(rungs.iter().copied().filter(is_open));
        if open.is_empty() { Err(self.why_not(&rungs, need, objection)) } else { Ok(open) }
    }

    /// Every offer that covers the job, the rungs first, each with why it would be passed over.
    pub fn verdicts(
        &self,
        offers: &'a [Offer],
        demand: &Demand,
        objection: Objection,
    ) -> Vec<(&'a Offer, Option<String>)> {
        let (rungs, need) = (self.rungs(offers, demand), &demand.spec.need);
        let closed = self.closed.clone().or(self.check_image(demand.spec).err());
        let rung = |offer: &&'a Offer| {
            let own = || self.why_not(&[offer], need, objection).pop().filter(|it| !it.is_empty());
            (*offer, closed.clone().or_else(own))
        };
        let other = |offer: &'a Offer| {
            let reason = if !agent_sees_gpus_of(offer) {
                "the agent can use only NVIDIA's GPUs"
            } else if Some(offer.arch) != self.arch {
                "the agent is not built for its processor"
            } else {
                "the ladder takes no more GPUs than the job needs"
            };
            (offer, Some(format!("{}: {reason}", self.provider)))
        };
        let others = offers.iter().filter(|offer| offer.covers(need) && !rungs.contains(offer));
        rungs.iter().map(rung).chain(others.map(other)).collect()
    }

    /// How many more machines that fit its quota allows.
    pub fn machines_left(&self, demand: &Demand) -> u64 {
        let rungs = self.rungs(self.declared, demand).into_iter().filter(|_| self.closed.is_none());
        let left =
            rungs.map(|offer| (offer.quota_key(), self.quota_left(offer, &demand.spec.need)));
        BTreeMap::from_iter(left).into_values().flatten().map(u64::from).sum()
    }

    /// Takes quota for one such machine.
    pub fn take(&mut self, offer: &'a Offer, spec: &JobSpec) {
        self.quota.take(offer.quota_key());
        if let Some(trial) = self.distrusted.get_mut(spec.image.as_deref().unwrap_or_default()) {
            *trial = Distrust::awaiting_trial(self.provider);
        }
    }

    fn check_image(&self, spec: &JobSpec) -> Result<(), String> {
        match self.distrusted.get(spec.image.as_deref().unwrap_or_default()) {
            Some(Distrust::Barred(reason)) => Err(reason.clone()),
            Some(Distrust::OneTrial) | None => Ok(()),
        }
    }

    /// `cheapest` also weighs the machines with more GPUs, which the ladder leaves out.
    fn rungs(&self, offers: &'a [Offer], demand: &Demand) -> Vec<&'a Offer> {
        let need = &demand.spec.need;
        let mut rungs = match demand.placement {
            Placement::Ladder => ladder::rungs(offers, need),
            Placement::Cheapest => offers.iter().filter(|offer| offer.covers(need)).collect(),
        };
        rungs.retain(|offer| Some(offer.arch) == self.arch && agent_sees_gpus_of(offer));
        rungs
    }

    fn limits(&self, need: &Need) -> Option<&'a [Limit]> {
        let Quoted::Offers(_, limits) = self.quotes.get(need)? else { return None };
        Some(limits)
    }

    fn limit(&self, offer: &Offer, need: &Need) -> Option<&'a Limit> {
        let mut limits = self.limits(need)?.iter();
        limits.find(|limit| limit.accelerator == offer.quota_key() && limit.spot == need.spot)
    }

    pub fn quota_left(&self, offer: &Offer, need: &Need) -> Option<u32> {
        self.quota.left(offer.quota_key(), self.limit(offer, need))
    }

    fn has_quota(&self, offer: &Offer, need: &Need) -> bool {
        self.quota_left(offer, need).is_some_and(|left| left > 0)
    }

    fn obstacle(&self, offer: &Offer, need: &Need, objection: Objection) -> Option<String> {
        let refused = self.stock_outs.get(&(&offer.instance_type, offer.location.as_deref()));
        let misfit = |instance_type| self.misfits.get(&(need, instance_type));
        let refused = refused.or(misfit(offer.instance_type.as_str())).or(misfit(""));
        let sold_out = || format!("{}: {} is out of stock", self.provider, offer.instance_type);
        let sold_out = || (offer.stock == Stock::SoldOut).then(sold_out);
        refused.map(ToString::to_string).or_else(sold_out).or_else(|| objection(offer))
    }

    /// A rung that can be had gives an empty reason.
    fn why_not(&self, rungs: &[&Offer], need: &Need, objection: Objection) -> Vec<String> {
        const MOST_REASONS: usize = 8;
        let provider = self.provider;
        let mut reasons: Vec<String> = Vec::new();
        let mut unknown = None;
        for offer in rungs {
            let (key, limit) = (offer.quota_key(), self.limit(offer, need).map(|it| &it.machines));
            let reason = match (self.quota_left(offer, need), limit) {
                (None, Some(Err(cause))) => {
                    unknown.get_or_insert_with(|| {
                        format!(
                            "{provider}: its {key} quota is unknown ({cause}); mend that, or run \
                             `stado quota set {provider} {key} --total N`"
                        )
                    });
                    continue;
                }
                (None, _) => continue,
                (Some(0), Some(Ok(0))) => format!("{provider}: the account's {key} quota is 0"),
                (Some(0), _) => format!("{provider}: no {key} quota is left"),
                (Some(_), _) => self.obstacle(offer, need, objection).unwrap_or_default(),
            };
            if !reasons.contains(&reason) && reasons.len() < MOST_REASONS {
                reasons.push(reason);
            }
        }
        reasons.extend(unknown);
        // The fewest GPUs, since the smallest card can come eight to a machine.
        match rungs.iter().min_by_key(|offer| offer.gpus).map(|offer| offer.quota_key()) {
            None => vec![format!("{provider}: none of its offers fits")],
            Some(key) if reasons.is_empty() => vec![format!(
                "{provider}: no quota is declared for a machine that fits; run `stado quota set \
                 {provider} {key} --total 1`"
            )],
            Some(_) => reasons,
        }
    }
}
