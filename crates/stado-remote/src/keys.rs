//! Keys and tokens, which come from the credential store and from nowhere else.

use std::sync::Arc;
use std::time::Duration;

use stado_core::async_trait;
use stado_core::credential::Credential;
use stado_model::DataRole;
use stado_vault::VaultError;

use crate::cache::Cache;
use crate::{Problem, Result};

/// How soon a key that was replaced in the credential store takes effect.
const KEY_REFRESH_INTERVAL: Duration = Duration::from_secs(10);

#[async_trait]
pub trait KeyStore: Send + Sync + 'static {
    /// Those of `fields` that are stored under `role`. A missing item has no fields.
    async fn read(&self, role: &str, fields: &[&str]) -> Result<Credential, VaultError>;
}

#[async_trait]
impl KeyStore for stado_vault::Store {
    async fn read(&self, role: &str, fields: &[&str]) -> Result<Credential, VaultError> {
        self.read_item(role, fields).await
    }
}

pub(crate) struct Keys {
    store: Box<dyn KeyStore>,
    cache: Cache<String, Option<Credential>>,
}

impl Keys {
    pub fn new(store: impl KeyStore) -> Self {
        Self { store: Box::new(store), cache: Cache::new(KEY_REFRESH_INTERVAL) }
    }

    /// The key for `role`, or none if none is stored. A store that cannot be read is an error.
    pub async fn get(&self, role: DataRole) -> Result<Option<Credential>> {
        self.get_from(role.name(), role).await
    }

    /// A key with the fields of `role` that is stored under `name`.
    pub async fn get_from(&self, name: String, role: DataRole) -> Result<Option<Credential>> {
        let load = async {
            let key = self.store.read(&name, role.fields()).await;
            let key = key.map_err(|error| Problem::CredentialStore(Arc::new(error)))?;
            match role.required_fields().iter().find(|field| key.expose(field).is_empty()) {
                None => Ok(Some(key)),
                Some(_) if key.is_empty() => Ok(None),
                Some(field) => {
                    Err(Problem::IncompleteKey { role, origin: key.origin().to_owned(), field })
                }
            }
        };
        self.cache.get(name.clone(), load).await
    }
}
