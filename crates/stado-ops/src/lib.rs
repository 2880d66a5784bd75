//! Stado's operator tasks: quota, billing, inventory, SSH and registered hosts. Not public API.
//!
//! They work from the profile and the stores, and need no coordinator.
#![doc(hidden)]

mod billing;
mod fleet;
mod fleet_keys;
mod fleet_login;
mod inventory;
mod quota;
mod quota_requests;
mod resources;
mod ssh;

pub use billing::Statement;
pub use fleet::{Host, Leftovers};
pub use fleet_keys::KeySummary;
pub use fleet_login::{Contact, parse_address, show_address};
pub use inventory::{Instance, Inventory};
pub use quota::{QuotaReport, QuotaRow, VendorLimit};
pub use quota_requests::{FiledRequest, FiledRequests, Petition};
pub use resources::{AssetRow, Census, ComputeRow, Enumeration};
pub use ssh::Visit;
use stado_api::{ApiError, ErrorCode};
use stado_config::{Home, Profile};
use stado_core::registry::{Provider, Registry};
use stado_store::{Objects, Store};

type Result<T, E = ApiError> = std::result::Result<T, E>;

pub struct Operator<'a> {
    pub home: &'a Home,
    pub profile: &'a Profile,
    pub registry: &'a Registry,
}

impl Operator<'_> {
    async fn store(&self) -> Result<Store> {
        Store::open_existing(&self.home.database()).await.map_err(ApiError::broken)
    }

    /// The fence comes before any credential is read.
    fn adapter(&self, provider: &str) -> Result<Provider> {
        let admitted = self.registry.admit(provider, &self.profile.selection)?;
        let settings =
            self.profile.vendors.get(provider).cloned().unwrap_or(Ok(Default::default()));
        let credentials = stado_vault::open(self.profile.credential_store, self.home);
        Ok(admitted.build(&settings.map_err(ApiError::misconfigured)?, credentials)?)
    }

    /// The one vendor named, if the fence admits it, or else all that are enabled, in order.
    fn vendors(&self, only: Option<&str>) -> Result<Vec<&'static str>> {
        let selection = &self.profile.selection;
        Ok(match only {
            Some(name) => vec![self.registry.admit(name, selection)?.descriptor().id],
            None => selection.active().filter(|id| self.profile.vendors.contains_key(id)).collect(),
        })
    }

    fn objects(&self) -> Objects {
        Objects::in_folder(self.profile.storage.clone())
    }
}

fn refused(problem: String) -> ApiError {
    ApiError::new(ErrorCode::Refused, problem)
}
