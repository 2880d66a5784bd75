//! Stado's credential stores, and the secrets of jobs. Not public API.
#![doc(hidden)]

mod error;
mod file;
mod item;
mod job_secrets;
mod own_items;
mod role;
mod seal;
mod skarbiec;
mod store;
mod vault;

pub use error::VaultError;
pub use item::{Item, Summary};
pub use job_secrets::JobSecrets;
pub use own_items::{HOST_FIELDS, host_role};
pub use role::Role;
pub use seal::SealingKey;
pub use skarbiec::{Printed, Skarbiec, Written};
pub use store::Store;
pub use vault::Vault;
