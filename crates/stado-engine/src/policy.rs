use std::time::Duration;

use stado_core::descriptor::Boots;
use stado_core::names::Prefix;
use stado_core::quota::Overlay;
use stado_core::registry::{LOCAL, Selection};
use stado_core::{Descriptor, Offer};
use stado_model::{Budgets, Login, Placement};

use crate::startup::Route;

/// The profile and overlay, as far as decisions depend on them.
#[derive(Debug, Clone)]
pub struct Policy {
    pub selection: Selection,
    /// `local.this_host`.
    pub this_host: bool,
    /// The vendors that passed the fence, in order of preference. No other is ever called.
    pub vendors: Vec<VendorPolicy>,
    /// Those of them that have dropped out of `providers` by accident while they hold machines.
    /// Their machines are reaped, and get no new job.
    pub retained: Vec<&'static str>,
    /// Why other enabled providers cannot be used at all.
    pub unusable: Vec<String>,
    /// The overlay, or why it or the profile no longer loads. Then nothing is launched.
    pub overlay: Result<Overlay, String>,
    /// How rented machines reach the coordinator and get their agent, or why they cannot.
    pub route: Result<Route, String>,
    pub prefix: Prefix,
    pub limits: Limits,
    pub tick: Duration,
    /// For the jobs that name none.
    pub placement: Placement,
    pub budgets: Budgets,
    /// None while there is no webhook.
    pub notifies: Option<Notifying>,
    /// The accounts that this coordinator and its standbys run under.
    pub coordinator_logins: Vec<Login>,
}

#[derive(Debug, Clone, Copy)]
pub struct Notifying {
    /// How long a release may go unconfirmed.
    pub stuck_after: Duration,
}

#[derive(Debug, Clone)]
pub struct VendorPolicy {
    pub descriptor: &'static Descriptor,
    /// The account that its machines are logged in to by SSH.
    pub ssh_user: String,
    /// The scheme and host of its metadata service, unless that is never to be asked.
    pub metadata_service: Option<String>,
    /// At a marketplace, the registered host that it sells, if not the coordinator's own.
    pub sold_host: Option<String>,
    /// The declared offers, and those that the profile adds.
    pub offers: Vec<Offer>,
    /// A digest of the credential and scope that its adapter calls with, or why it has no adapter.
    pub account: Result<String, String>,
    /// A setting that is missing. An adapter built before it went missing still reaps.
    pub misconfigured: Option<String>,
    /// A digest of all that decides how its machines boot. A change lifts a pause.
    pub boot_settings: String,
    pub launch_interval: Duration,
}

/// The `machines.*` settings.
#[derive(Debug, Clone)]
pub struct Limits {
    pub idle_timeout: Duration,
    pub launch_grace: Duration,
    pub boot_timeout: Option<Duration>,
    pub agent_timeout: Duration,
    pub abandon_after: Duration,
    pub max_lifetime: Duration,
    /// The default stops no job that would lose its work.
    pub max_lifetime_is_set: bool,
}

impl Policy {
    pub(crate) fn vendor(&self, id: &str) -> Option<&VendorPolicy> {
        self.vendors.iter().find(|vendor| vendor.descriptor.id == id)
    }

    pub(crate) fn dispatchers(&self) -> impl Iterator<Item = &VendorPolicy> {
        let rents = |vendor: &Descriptor| vendor.boots != Boots::Never && !vendor.sells;
        self.vendors.iter().filter(move |vendor| rents(vendor.descriptor))
    }

    pub fn uses_this_host(&self) -> bool {
        self.this_host && self.uses_hosts()
    }

    pub(crate) fn uses_hosts(&self) -> bool {
        self.selection.check(LOCAL).is_ok()
    }

    /// What must be mended before `vendor` can be rented from.
    pub(crate) fn misconfiguration<'a>(&'a self, vendor: &'a VendorPolicy) -> Option<&'a String> {
        vendor.misconfigured.as_ref().or(self.overlay.as_ref().err()).or(self.route.as_ref().err())
    }

    /// The account that `provider` is called with, or why it cannot be called.
    pub(crate) fn account(&self, provider: &str) -> Result<(&'static Descriptor, &str), String> {
        self.selection.check(provider).map_err(|refusal| refusal.to_string())?;
        let vendor = self.vendor(provider).ok_or_else(|| self.unusable.join("; "))?;
        Ok((vendor.descriptor, vendor.account.as_deref()?))
    }

    /// An answer can arrive after the credential that it was asked with has been replaced.
    pub(crate) fn is_present_account(&self, provider: &str, account: &str) -> bool {
        self.account(provider).is_ok_and(|(_, present)| present == account)
    }

    /// At most half a lifetime, so that a machine that boots in time can take the job that it
    /// was rented for.
    pub(crate) fn boot_timeout(&self, provider: &str) -> Duration {
        let longest = self.limits.max_lifetime / 2;
        let vendors_own = self.vendor(provider).map(|vendor| vendor.descriptor.boot_timeout);
        self.limits.boot_timeout.or(vendors_own).unwrap_or(longest).min(longest)
    }

    /// How long a machine must have left to be given a job with this timeout.
    pub(crate) fn life_needed(&self, timeout: Option<Duration>) -> Duration {
        timeout.unwrap_or(self.limits.max_lifetime / 2)
    }

    /// How long an agent has to come back before its absence counts for anything.
    pub(crate) fn reconnect_allowance(&self) -> Duration {
        self.limits.agent_timeout.min(Duration::from_secs(30))
    }

    /// How long a quote is good for, and how long a vendor that refused us is passed over.
    pub(crate) fn short_memory(&self) -> Duration {
        self.tick * 4
    }

    /// How long an offer that was out of stock at launch is passed over.
    pub(crate) fn stock_out_memory(&self) -> Duration {
        self.tick * 12
    }
}
