//! Stado's operator tasks: setup, doctor, quota, billing, inventory, SSH and registered hosts. Not
//! public API.
//!
//! They work from the profile and the stores. Only the launch check needs a coordinator.
#![doc(hidden)]

mod billing;
mod capabilities;
mod capacity;
mod credentials;
mod doctor;
mod fleet;
mod inventory;
mod market;
mod overview;
mod quota;
mod release;
mod resources;
mod setup;
mod ssh;

use std::sync::Arc;

pub use billing::Statement;
pub use capabilities::{ActiveSelections, Capabilities, Capability, ProviderSupport, Support};
pub use capacity::ExpiredCapacity;
pub use credentials::{StoredCredential, store_failure};
pub use doctor::launch::{LaunchCheck, LaunchPlan, LaunchReport};
pub use doctor::{Check, Diagnosis, Verdict};
pub use fleet::keys::KeySummary;
pub use fleet::login::{Contact, parse_address, show_address};
pub use fleet::{Host, Leftovers};
pub use inventory::{Instance, Inventory};
pub use market::{EarningsReport, MarketReport};
pub use overview::{FleetOverview, JobsOverview, Overview, WaitingBatch};
pub use quota::requests::{DraftRequest, FiledRequest, FiledRequests};
pub use quota::{QuotaReport, QuotaRow, VendorLimit};
pub use release::Owners;
pub use resources::{AssetRow, Census, ComputeRow, Enumeration};
pub use setup::{Allowance, Enabled, KeySource, Question, Setup};
pub use ssh::{SshLogin, Visit};
use stado_config::{Home, Profile};
use stado_core::Offer;
use stado_core::credential::CredentialSource;
use stado_core::descriptor::Boots;
use stado_core::gpu_cloud::LaunchRequest;
use stado_core::names::Mark;
use stado_core::registry::{LOCAL, Provider, Registry};
use stado_core::settings::ProviderSettings;
use stado_protocol::{ApiError, ClientProfile, ErrorCode, Override};
use stado_store::{Objects, Store, StoreError};

type Result<T, E = ApiError> = std::result::Result<T, E>;

pub struct Operator<'a> {
    pub home: &'a Home,
    pub profile: &'a Profile,
    pub registry: &'a Registry,
}

impl Operator<'_> {
    async fn store(&self) -> Result<Store> {
        self.open_store().await.map_err(ApiError::broken)
    }

    async fn open_store(&self) -> Result<Store, StoreError> {
        match &self.profile.database {
            Some(url) => Store::open_server(url.expose(), url, 2).await,
            None => Store::open_existing(&self.home.database()).await,
        }
    }

    /// The fence comes before any credential is read.
    fn adapter(&self, provider: &str) -> Result<Provider> {
        let admitted = self.registry.admit(provider, &self.profile.selection)?;
        Ok(admitted.build(&self.settings(provider)?, self.credentials())?)
    }

    fn settings(&self, provider: &str) -> Result<ProviderSettings> {
        let settings = self.profile.vendors.get(provider).cloned();
        settings.unwrap_or(Ok(Default::default())).map_err(ApiError::misconfigured)
    }

    /// This deployment's, once it has one.
    async fn mark(&self, store: &Store) -> Result<Option<Mark>, StoreError> {
        let mark = store.deployment().await?.map(|deployment| deployment.mark()).transpose()?;
        Ok(mark.or_else(|| self.profile.deployment_id.clone()))
    }

    /// The selected store. Nothing is read until a credential is asked for.
    pub fn credentials(&self) -> Arc<dyn CredentialSource> {
        Arc::new(self.credential_store())
    }

    /// The id of the provider that a job is limited to, unless no job can be sent there.
    pub fn job_provider(&self, name: &str) -> Result<&'static str> {
        let id = self.registry.canonical(name)?;
        self.profile.selection.check(id)?;
        if id != LOCAL {
            let vendor = self.registry.descriptor(self.renter(id)?)?;
            if vendor.boots == Boots::Never {
                LaunchRequest::new("", Offer::cpu("")).check(vendor)?;
            }
        }
        Ok(id)
    }

    /// Refuses a job that names no provider, unless one is active.
    pub fn check_any_provider(&self) -> Result<()> {
        let selection = &self.profile.selection;
        match selection.enabled.first() {
            _ if selection.active().next().is_some() => Ok(()),
            Some(fenced) => Ok(selection.check(fenced)?),
            None => Err(ApiError::misconfigured(
                "no provider is enabled; `stado setup` adds a vendor. To run jobs on this host, run \
                 `stado config set providers local` or set WC_PROVIDERS=local",
            )),
        }
    }

    /// The settings that this command sees, which the coordinator of its host must share.
    pub fn client_profile(&self) -> ClientProfile {
        let Profile { path, overrides, values, .. } = self.profile;
        let overrides = overrides.iter().map(|(setting, variable)| {
            let value = values.get(setting).cloned();
            (setting.clone(), Override { variable: variable.clone(), value })
        });
        ClientProfile { path: path.clone(), overrides: overrides.collect() }
    }

    /// The one vendor named, if the fence admits it, or else all that are enabled, in order. A
    /// marketplace is none of them.
    fn vendors(&self, only: Option<&str>) -> Result<Vec<&'static str>> {
        let selection = &self.profile.selection;
        let is_vendor = |id: &&str| self.profile.vendors.contains_key(id) && !self.sells(id);
        Ok(match only {
            Some(name) => vec![self.renter(self.registry.admit(name, selection)?.descriptor().id)?],
            None => selection.active().filter(is_vendor).collect(),
        })
    }

    fn sells(&self, provider: &str) -> bool {
        self.registry.descriptor(provider).is_ok_and(|vendor| vendor.sells)
    }

    /// Refuses a marketplace, where Stado has no rented machines, quota or bill.
    fn renter(&self, provider: &'static str) -> Result<&'static str> {
        if !self.sells(provider) {
            return Ok(provider);
        }
        Err(refused(format!(
            "{provider} lists your own machine for rent, and rents none; see `stado market \
             --provider {provider} status`"
        )))
    }

    fn objects(&self) -> Objects {
        let credentials = self.credential_store();
        Objects::new(&self.profile.storage, self.home.spool(), move |at| {
            credentials.clone().bucket_key(at)
        })
    }
}

fn refused(problem: impl ToString) -> ApiError {
    ApiError::new(ErrorCode::Refused, problem)
}
