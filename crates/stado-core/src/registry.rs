//! The providers of a build, and the fence that decides which of them may be called.

use std::fmt;
use std::sync::Arc;

use crate::account::{Assets, Billing, Limits, QuotaRequests};
use crate::credential::SharedCredentials;
use crate::marketplace::{Marketplace, SellOnly};
use crate::settings::ProviderSettings;
use crate::{Descriptor, GpuCloud, Result, text};

/// The provider that runs jobs on hosts we already have. It has no adapter.
pub const LOCAL: &str = "local";

/// A built adapter.
#[derive(Clone)]
#[non_exhaustive]
pub struct Provider {
    /// The machine lifecycle.
    pub cloud: Arc<dyn GpuCloud>,
    /// The vendor's own limits, unless its [ceiling](Descriptor::ceiling) is the overlay alone.
    pub limits: Option<Arc<dyn Limits>>,
    /// Requests for higher limits.
    pub quota_requests: Option<Arc<dyn QuotaRequests>>,
    /// The balance, usage and prices.
    pub billing: Option<Arc<dyn Billing>>,
    /// All of the account's resources.
    pub assets: Option<Arc<dyn Assets>>,
    /// Selling our own machine.
    pub marketplace: Option<Arc<dyn Marketplace>>,
}

impl Provider {
    /// A provider that has a machine lifecycle and nothing else.
    pub fn new(cloud: impl GpuCloud + 'static) -> Self {
        Self::sharing(Arc::new(cloud))
    }

    /// Like [`new`](Self::new), for an adapter that the other fields will share.
    pub fn sharing(cloud: Arc<dyn GpuCloud>) -> Self {
        Self {
            cloud,
            limits: None,
            quota_requests: None,
            billing: None,
            assets: None,
            marketplace: None,
        }
    }

    /// A provider whose adapter implements all of the [`account`](crate::account) traits.
    #[doc(hidden)]
    pub fn with_account(
        adapter: impl GpuCloud + Limits + QuotaRequests + Billing + Assets + 'static,
    ) -> Self {
        let adapter = Arc::new(adapter);
        Self {
            limits: Some(adapter.clone()),
            quota_requests: Some(adapter.clone()),
            billing: Some(adapter.clone()),
            assets: Some(adapter.clone()),
            ..Self::sharing(adapter)
        }
    }

    /// A provider that [sells](Descriptor::sells), and refuses every call about rented machines.
    pub fn selling(vendor: &'static Descriptor, marketplace: impl Marketplace + 'static) -> Self {
        Self { marketplace: Some(Arc::new(marketplace)), ..Self::new(SellOnly(vendor)) }
    }
}

type Factory = dyn Fn(&ProviderSettings, SharedCredentials) -> Result<Provider> + Send + Sync;

/// A provider that the fence has admitted. Only this can build an adapter.
#[derive(Clone)]
pub struct Admitted {
    descriptor: &'static Descriptor,
    factory: Arc<Factory>,
}

impl Admitted {
    /// The provider's descriptor.
    pub fn descriptor(&self) -> &'static Descriptor {
        self.descriptor
    }

    /// Builds the adapter. This makes no call.
    pub fn build(
        &self,
        settings: &ProviderSettings,
        credentials: SharedCredentials,
    ) -> Result<Provider> {
        (self.factory)(settings, credentials)
    }
}

/// Which providers a deployment uses, by id.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Selection {
    /// `providers`, in order of preference.
    pub enabled: Vec<&'static str>,
    /// `providers_disabled`, which wins over `enabled`.
    pub disabled: Vec<&'static str>,
}

impl Selection {
    /// The providers that are `enabled`, in order of preference, less those that are `disabled`.
    pub fn new(enabled: Vec<&'static str>, disabled: Vec<&'static str>) -> Self {
        Self { enabled, disabled }
    }

    /// The providers that may be called, in order of preference.
    pub fn active(&self) -> impl Iterator<Item = &'static str> {
        self.enabled.iter().copied().filter(|id| !self.disabled.contains(id))
    }

    /// Refuses a provider that is fenced or not enabled.
    pub fn check(&self, id: &str) -> Result<(), Refusal> {
        if self.disabled.contains(&id) {
            Err(Refusal::Disabled(id.to_owned()))
        } else if self.enabled.contains(&id) {
            Ok(())
        } else {
            Err(Refusal::NotEnabled(id.to_owned()))
        }
    }
}

/// Why a provider may not be used.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// It is fenced.
    #[error(
        "PROVIDER_DISABLED: {0} is fenced by providers_disabled (environment override \
         WC_DISABLED_PROVIDERS); remove it from that list to use it"
    )]
    Disabled(String),
    /// It is not in the enabled list.
    #[error(
        "PROVIDER_NOT_ENABLED: {0} is not in providers (environment override WC_PROVIDERS); add \
         it to that list to use it"
    )]
    NotEnabled(String),
    /// The adapter is not in this build.
    #[error("{0} is not in this build of Stado; build it with the cargo feature `{0}`")]
    LeftOut(String),
    /// It is `local`, which has no vendor to call.
    #[error("local runs jobs on hosts you already have, and rents no machines")]
    Local,
    /// No provider has this name.
    #[error("`{name}` is not a provider{hint}")]
    #[non_exhaustive]
    Unknown {
        /// The name as it was written.
        name: String,
        /// The nearest valid name, or all of them.
        hint: String,
    },
}

#[derive(Clone)]
struct Entry {
    id: &'static str,
    aliases: &'static [&'static str],
    adapter: Option<Admitted>,
}

/// Every provider that a program knows by name, with the adapters that it was built with.
#[derive(Clone)]
pub struct Registry(Vec<Entry>);

impl Default for Registry {
    fn default() -> Self {
        Self(vec![Entry { id: LOCAL, aliases: &[], adapter: None }])
    }
}

impl Registry {
    /// Adds an adapter.
    pub fn add<F>(&mut self, descriptor: &'static Descriptor, factory: F)
    where
        F: Fn(&ProviderSettings, SharedCredentials) -> Result<Provider>,
        F: Send + Sync + 'static,
    {
        let adapter = Some(Admitted { descriptor, factory: Arc::new(factory) });
        self.0.push(Entry { id: descriptor.id, aliases: descriptor.aliases, adapter });
    }

    /// Names a provider whose adapter this build lacks, so that it is refused with the fix.
    #[doc(hidden)]
    pub fn add_left_out(&mut self, id: &'static str, aliases: &'static [&'static str]) {
        self.0.push(Entry { id, aliases, adapter: None });
    }

    /// Like [`canonical`](Self::canonical), but returns `None` for an unknown name.
    pub fn find(&self, name: &str) -> Option<&'static str> {
        self.lookup(&normalised(name)).map(|entry| entry.id)
    }

    /// The id of the provider with this id or alias, in any letter case.
    pub fn canonical(&self, name: &str) -> Result<&'static str, Refusal> {
        self.entry(name).map(|entry| entry.id)
    }

    /// The descriptor of the provider called `name`, whether or not it is enabled.
    pub fn descriptor(&self, name: &str) -> Result<&'static Descriptor, Refusal> {
        self.entry(name)?.adapter().map(Admitted::descriptor)
    }

    /// The descriptors of this build's adapters.
    pub fn descriptors(&self) -> impl Iterator<Item = &'static Descriptor> {
        self.0.iter().filter_map(|entry| entry.adapter.as_ref().map(Admitted::descriptor))
    }

    /// The ids of the providers that this build lacks.
    #[doc(hidden)]
    pub fn left_out(&self) -> impl Iterator<Item = &'static str> {
        let without_adapter = self.0.iter().filter(|entry| entry.adapter.is_none());
        without_adapter.map(|entry| entry.id).filter(|id| *id != LOCAL)
    }

    /// The fence. It refuses before any client is built or any credential read.
    pub fn admit(&self, name: &str, selection: &Selection) -> Result<Admitted, Refusal> {
        let entry = self.entry(name)?;
        selection.check(entry.id)?;
        entry.adapter().cloned()
    }

    fn lookup(&self, wanted: &str) -> Option<&Entry> {
        self.0.iter().find(|entry| entry.id == wanted || entry.aliases.contains(&wanted))
    }

    fn entry(&self, name: &str) -> Result<&Entry, Refusal> {
        let wanted = normalised(name);
        self.lookup(&wanted).ok_or_else(|| {
            let ids: Vec<_> = self.0.iter().map(|entry| entry.id).collect();
            let near = text::suggestion(&wanted, ids.iter().copied());
            let hint = format!("{near}; the providers are {}", ids.join(", "));
            Refusal::Unknown { name: name.to_owned(), hint }
        })
    }
}

fn normalised(name: &str) -> String {
    name.trim().to_lowercase().replace('_', "-")
}

impl Entry {
    fn adapter(&self) -> Result<&Admitted, Refusal> {
        self.adapter.as_ref().ok_or_else(|| match self.id {
            LOCAL => Refusal::Local,
            id => Refusal::LeftOut(id.to_owned()),
        })
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|entry| entry.id)).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(name: &str, enabled: &[&'static str], disabled: &[&'static str]) -> Refusal {
        let mut registry = Registry::default();
        registry.add_left_out("acme", &["acme-cloud"]);
        let selection = Selection { enabled: enabled.to_vec(), disabled: disabled.to_vec() };
        registry.admit(name, &selection).err().unwrap()
    }

    #[test]
    fn an_alias_does_not_slip_past_the_fence() {
        assert_eq!(refusal("ACME_cloud", &["acme"], &["acme"]), Refusal::Disabled("acme".into()));
        assert_eq!(refusal("acme-cloud", &["local"], &[]), Refusal::NotEnabled("acme".into()));
    }

    #[test]
    fn a_provider_left_out_of_the_build_is_refused_with_its_feature() {
        assert!(refusal("acme", &["acme"], &[]).to_string().ends_with("cargo feature `acme`"));
    }
}
