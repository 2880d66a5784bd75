//! Refuses at submit a job that no enabled provider could ever run.
//!
//! What can pass without a change to the profile is no reason to refuse: a job waits for quota,
//! stock, credit or a credential, and says so.

use std::collections::BTreeSet;

use stado_core::descriptor::Boots;
use stado_core::registry::LOCAL;
use stado_core::{Accelerator, Need, Offer, format_duration, text};
use stado_model::{JobSpec, WorkerId};

use crate::planner::Room;
use crate::state::State;
use crate::{Policy, Rejection, VendorPolicy};

impl State {
    pub fn admit(&self, spec: &JobSpec) -> Result<(), Rejection> {
        let policy = &self.policy;
        if let Some(provider) = &spec.provider {
            policy
                .selection
                .check(provider)
                .map_err(|fence| Rejection::Refused(fence.to_string()))?;
        }
        let mut reasons = policy.unusable.clone();
        let mut misconfigured = !reasons.is_empty();
        if spec.allows(LOCAL) && policy.selection.check(LOCAL).is_ok() {
            let Some(reason) = self.beyond_hosts(spec) else { return Ok(()) };
            reasons.push(format!("local: {reason}"));
        }
        for vendor in policy.dispatchers().filter(|vendor| spec.allows(vendor.descriptor.id)) {
            if let Some(reason) = beyond_vendor(policy, vendor, spec) {
                reasons.push(reason);
            } else if let Some(problem) = policy.misconfiguration(vendor) {
                misconfigured = true;
                reasons.push(problem.clone());
            } else {
                return Ok(());
            }
        }
        reasons.dedup();
        if reasons.is_empty() {
            let fenced =
                policy.selection.enabled.iter().filter_map(|id| policy.selection.check(id).err());
            reasons.extend(fenced.map(|fence| fence.to_string()));
        }
        if reasons.is_empty() {
            reasons.push("none of them runs jobs".to_owned());
        }
        if spec.provider.is_none() && policy.selection.enabled.iter().all(|id| *id == LOCAL) {
            reasons.push("`stado setup` adds a vendor".to_owned());
        }
        let message =
            format!("no enabled provider can run this job ({}): {}", spec.need, reasons.join("; "));
        Err(if misconfigured {
            Rejection::Misconfigured(message)
        } else {
            Rejection::Refused(message)
        })
    }

    /// A host that has never said what it has is taken to fit, and one that drains to return.
    fn beyond_hosts(&self, spec: &JobSpec) -> Option<String> {
        if spec.image.is_some() {
            return Some("its hosts run no container image; leave out --image".to_owned());
        }
        let this_host = self.policy.this_host.then_some((WorkerId::ThisHost, "this host"));
        let registered = self.hosts.registered().map(|host| (WorkerId::Host(host.id), &*host.name));
        let mut reasons = Vec::new();
        for (id, name) in this_host.into_iter().chain(registered) {
            if let Some(why) = spec.user.as_ref().and_then(|_| self.kept_for_owner(id)) {
                reasons.push(format!(
                    "{name} takes no job that came with a token, since {why}; add a host or \
                     another account with `stado fleet add`"
                ));
                continue;
            }
            let room = Room::of_host(self.capacity_of(id)?, None);
            if room.could_ever_take(&spec.need) {
                return None;
            }
            reasons.push(format!("{name} has {room}"));
        }
        if reasons.is_empty() {
            reasons
                .push("local.this_host is false, and `stado fleet add` has added no host".into());
        }
        Some(reasons.join("; "))
    }
}

/// Why the vendor could not run the job, whatever its stock and quota.
pub(crate) fn beyond_vendor(
    policy: &Policy,
    vendor: &VendorPolicy,
    spec: &JobSpec,
) -> Option<String> {
    let (id, need) = (vendor.descriptor.id, &spec.need);
    let longest = policy.limits.max_lifetime - policy.boot_timeout(id);
    let covering = || vendor.offers.iter().filter(|offer| offer.covers(need));
    let usable = || covering().filter(|offer| agent_sees_gpus_of(offer));
    let reason = if need.spot && !vendor.descriptor.spot {
        "rents on demand only; leave out --spot".to_owned()
    } else if spec.image.is_some() && vendor.descriptor.boots != Boots::Container {
        "its machines run no container image; leave out --image".to_owned()
    } else if covering().next().is_none() {
        no_offer(&vendor.offers, need)
    } else if usable().next().is_none() {
        "only AMD GPUs fit, and the agent can use only NVIDIA's".to_owned()
    } else if let Ok(route) = &policy.route
        && !usable().any(|offer| offer.arch == route.agent_arch)
    {
        format!(
            "only machines with another processor fit, and the agent is built for {}; name a \
             build for them in agent.binary",
            route.agent_arch
        )
    } else if policy.life_needed(spec.timeout) > longest {
        format!(
            "a machine has only {} left once it has booted; lower --timeout or raise \
             machines.max_lifetime",
            format_duration(longest)
        )
    } else {
        return None;
    };
    Some(format!("{id}: {reason}"))
}

/// The agent learns of GPUs from `nvidia-smi`, so any other would be rented in vain.
pub fn agent_sees_gpus_of(offer: &Offer) -> bool {
    !offer.quota_key().starts_with("amd-")
}

fn no_offer(offers: &[Offer], need: &Need) -> String {
    let Some(gpu) = &need.gpu else {
        return if offers.iter().any(|offer| offer.accelerator.is_none()) {
            "has no CPU machine that large".to_owned()
        } else {
            "rents only GPU machines, for a job that names --gpu or --vram".to_owned()
        };
    };
    let accelerators = || offers.iter().filter_map(|offer| offer.accelerator.as_ref());
    let cards: Vec<_> = offers.iter().filter_map(|offer| offer.card(None)).collect();
    let models: BTreeSet<String> = accelerators().filter_map(Accelerator::model).collect();
    let largest = accelerators().map(|accelerator| accelerator.memory).max().unwrap_or_default();
    let listed = |ids: BTreeSet<&str>| Vec::from_iter(ids).join(", ");
    match &gpu.name {
        Some(name) if !cards.iter().any(|card| name.matches(card)) => {
            if models.contains(name.model()) {
                let alike =
                    cards.iter().filter(|card| card.model().as_deref() == Some(name.model()));
                format!("offers no {name}, only {}", listed(alike.map(|card| &*card.id).collect()))
            } else {
                format!(
                    "offers no {name}{}, only {}",
                    text::suggestion(name.model(), models.iter().map(String::as_str)),
                    listed(accelerators().map(|gpu| gpu.id.as_str()).collect())
                )
            }
        }
        _ if gpu.vram > largest => format!("its largest GPU has {largest}"),
        _ => "none of its machines has all of that".to_owned(),
    }
}
