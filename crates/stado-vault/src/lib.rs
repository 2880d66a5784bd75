//! Stado's credential stores. Not public API.
#![doc(hidden)]

mod error;
mod item;
mod named;
mod role;
mod source;
mod vault;

use std::sync::Arc;

use stado_config::{CredentialStore, Environment, Home};
use stado_core::credential::{CredentialSource, EnvCredentials};

pub use error::VaultError;
pub use item::{Item, Summary};
pub use named::{HOST_FIELDS, host_role, hosts_with_keys, read_item, registry_login, variable};
pub use role::Role;
pub use vault::Vault;

/// The selected store, with no fallback to another. Nothing is read until a credential is asked
/// for, and then it is read afresh each time.
pub fn open(store: CredentialStore, home: &Home) -> Arc<dyn CredentialSource> {
    match store {
        CredentialStore::Env => Arc::new(EnvCredentials),
        CredentialStore::Builtin => Arc::new(source::VaultCredentials {
            vault: Vault::new(home),
            environment: Environment::of_process(),
        }),
    }
}
