//! Stado's credential stores, and the secrets of jobs. Not public API.
#![doc(hidden)]

mod error;
mod item;
mod named;
mod role;
mod seal;
mod skarbiec;
mod store;
mod vault;
mod workload;

pub use error::VaultError;
pub use item::{Item, Summary};
pub use named::{HOST_FIELDS, host_role, variable};
pub use role::Role;
pub use seal::SealingKey;
pub use skarbiec::{Printed, Skarbiec, Written};
pub use store::Store;
pub use vault::Vault;
pub use workload::JobSecrets;
