//! The secrets that a job names: which it may have, and their values.

use std::collections::BTreeMap;

use secrecy::ExposeSecret;
use stado_config::{Profile, is_credential_variable, is_reserved_role};
use stado_core::registry::Registry;
use stado_model::{Secret, SecretField, SecretValues};

use crate::{EncryptionKey, Result, Store, VaultError};

/// Half of what Linux allows one variable.
const MAX_VALUE_BYTES: usize = 64 << 10;
/// No variable can have this name, so an encrypted secret cannot be mistaken for the `--env`
/// values.
const ENV_LABEL: &str = "=env";

#[derive(Debug, thiserror::Error)]
enum SecretError {
    #[error(
        "credentials.store is env, so this is one of Stado's own credentials, which no job may \
         be given"
    )]
    OwnCredential,
    #[error("{0} is a provider's credential or one of Stado's own, which no job may be given")]
    Reserved(String),
    #[error("{0} is not allowed for jobs; add {role} to agent.skarbiec.roles and {0} to \
         agent.skarbiec.secret_fields", role = .0.role)]
    NotAllowed(SecretField),
    #[error("{0} is not set for the coordinator; set it and run `stado coordinator stop`")]
    Unset(String),
    #[error("its value is over 64 KiB or contains a NUL character, so no variable can hold it")]
    InvalidValue,
    #[error("they are damaged; submit the job again")]
    Damaged,
}

pub struct JobSecrets {
    store: Store,
    allowed: Vec<SecretField>,
    key: EncryptionKey,
    registry: Registry,
}

impl JobSecrets {
    pub fn new(store: Store, profile: &Profile, key: EncryptionKey, registry: &Registry) -> Self {
        let allowed = profile.job_secrets.clone();
        Self { store, allowed, key, registry: registry.clone() }
    }

    /// Encrypts the submitter's own values for storage.
    pub fn encrypt(&self, values: &SecretValues) -> Result<Vec<(String, Secret)>> {
        let mut secrets = Vec::new();
        for (name, value) in &values.0 {
            if self.store == Store::Env && is_credential_variable(name, &self.registry) {
                return Err(in_secret(name)(VaultError::refused(SecretError::OwnCredential)));
            }
            let encrypted = check_variable_value(value).and_then(|it| self.key.encrypt(name, it));
            secrets.push((name.clone(), Secret::Sealed(encrypted.map_err(in_secret(name))?)));
        }
        Ok(secrets)
    }

    /// Encrypts a job's `--env` values for storage.
    pub fn encrypt_env(&self, env: &BTreeMap<String, String>) -> Result<String> {
        self.key.encrypt(ENV_LABEL, &serde_json::json!(env).to_string()).map_err(in_env_values)
    }

    pub fn decrypt_env(&self, sealed: &str) -> Result<BTreeMap<String, String>> {
        let json = self.key.decrypt(ENV_LABEL, sealed).map_err(in_env_values)?;
        serde_json::from_str(&json)
            .map_err(|_| in_env_values(VaultError::unusable(SecretError::Damaged)))
    }

    /// Refuses a field that the profile does not allow. Nothing is read.
    pub fn check_allowed(&self, secrets: &BTreeMap<String, Secret>) -> Result<()> {
        for (name, secret) in secrets {
            if let Secret::Stored(field) = secret {
                self.allowed(field).map_err(in_secret(name))?;
            }
        }
        Ok(())
    }

    /// Reads or decrypts each secret's current value.
    pub async fn resolve(&self, secrets: &BTreeMap<String, Secret>) -> Result<SecretValues> {
        let mut values = SecretValues::default();
        for (name, secret) in secrets {
            let value = match secret {
                Secret::Sealed(sealed) => self.key.decrypt(name, sealed),
                Secret::Stored(field) => self.read(field).await,
            };
            values.0.insert(name.clone(), value.map_err(in_secret(name))?);
        }
        Ok(values)
    }

    /// Returns the field as the profile spells it, since Skarbiec is case-sensitive.
    fn allowed(&self, wanted: &SecretField) -> Result<&SecretField> {
        let SecretField { role, field } = wanted;
        let matches = |f: &&SecretField| f.role == *role && f.field.eq_ignore_ascii_case(field);
        self.allowed.iter().find(matches).ok_or_else(|| {
            VaultError::refused(match is_reserved_role(role, &self.registry) {
                true => SecretError::Reserved(role.clone()),
                false => SecretError::NotAllowed(wanted.clone()),
            })
        })
    }

    async fn read(&self, wanted: &SecretField) -> Result<String> {
        let SecretField { role, field } = self.allowed(wanted)?;
        let fields = match &self.store {
            Store::Skarbiec(server) => match server.find(role, None).await? {
                Some(item) => {
                    // One item can carry a job's role and a provider's too.
                    let is_reserved = |name: &&str| is_reserved_role(name, &self.registry);
                    if let Some(name) = item.roles().chain([&*item.id]).find(is_reserved) {
                        let item = format!("the item of {role}, being also {name},");
                        return Err(VaultError::refused(SecretError::Reserved(item)));
                    }
                    server.read(&item, role, &[field], &[]).await?
                }
                None => BTreeMap::new(),
            },
            local => local.fields(role, &[field]).await?,
        };
        let value = fields.get(field).map(ExposeSecret::expose_secret);
        if let Some(value) = value.filter(|value| !value.trim().is_empty()) {
            return Ok(check_variable_value(value)?.to_owned());
        }
        Err(match &self.store {
            Store::Env => {
                VaultError::refused(SecretError::Unset(SecretField::variable(role, field)))
            }
            store => VaultError::refused(store.missing_field(role, "bundle", field, &[field])),
        })
    }
}

fn check_variable_value(value: &str) -> Result<&str> {
    if value.contains('\0') || value.len() > MAX_VALUE_BYTES {
        return Err(VaultError::refused(SecretError::InvalidValue));
    }
    Ok(value)
}

fn in_env_values(error: VaultError) -> VaultError {
    error.within("the --env values")
}

fn in_secret(name: &str) -> impl Fn(VaultError) -> VaultError {
    move |error| error.within(format!("the secret {name}"))
}
