//! Stado's operator tasks: quota and inventory. Not public API.
//!
//! They work from the profile and the stores, and need no coordinator.
#![doc(hidden)]

mod inventory;
mod quota;

pub use inventory::{Instance, Inventory};
pub use quota::{QuotaReport, QuotaRow};
use stado_api::{ApiError, ErrorCode};
use stado_config::{Home, Profile};
use stado_core::registry::Registry;
use stado_store::{Objects, Store};

type Result<T> = std::result::Result<T, ApiError>;

pub struct Operator<'a> {
    pub home: &'a Home,
    pub profile: &'a Profile,
    pub registry: &'a Registry,
}

impl Operator<'_> {
    async fn store(&self) -> Result<Store> {
        Store::open_existing(&self.home.database()).await.map_err(ApiError::broken)
    }

    fn objects(&self) -> Objects {
        Objects::in_folder(self.profile.storage.clone())
    }
}

fn refused(problem: String) -> ApiError {
    ApiError::new(ErrorCode::Refused, problem)
}
