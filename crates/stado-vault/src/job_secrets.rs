//! The secrets that a job names: which it may have, and their values.

use std::collections::BTreeMap;

use secrecy::ExposeSecret;
use stado_config::{Profile, is_credential_variable, is_reserved_role};
use stado_core::registry::Registry;
use stado_model::{Secret, SecretField, SecretValues};

use crate::{EncryptionKey, Store, VaultError};

/// Half of what Linux allows one variable.
const MAX_VALUE_BYTES: usize = 64 << 10;
/// No variable can have this name, so an encrypted secret cannot be mistaken for the `--env`
/// values.
const ENV_LABEL: &str = "=env";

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
    pub fn encrypt(&self, values: &SecretValues) -> Result<Vec<(String, Secret)>, VaultError> {
        let seal = |name: &str, value: &str| {
            if self.store == Store::Env && is_credential_variable(name, &self.registry) {
                return Err(VaultError::Refused(
                    "credentials.store is env, so this is one of Stado's own credentials, which \
                     no job may be given"
                        .to_owned(),
                ));
            }
            self.key.encrypt(name, check_variable_value(value)?)
        };
        let sealed = values.0.iter().map(|(name, value)| {
            Ok((name.clone(), Secret::Sealed(seal(name, value).map_err(in_secret(name))?)))
        });
        sealed.collect()
    }

    /// Encrypts a job's `--env` values for storage.
    pub fn encrypt_env(&self, env: &BTreeMap<String, String>) -> Result<String, VaultError> {
        self.key.encrypt(ENV_LABEL, &serde_json::json!(env).to_string()).map_err(in_env_values)
    }

    pub fn decrypt_env(&self, sealed: &str) -> Result<BTreeMap<String, String>, VaultError> {
        let json = self.key.decrypt(ENV_LABEL, sealed).map_err(in_env_values)?;
        serde_json::from_str(&json).map_err(|_| {
            in_env_values(VaultError::Unusable("they are damaged; submit the job again".to_owned()))
        })
    }

    /// Refuses a field that the profile does not allow. Nothing is read.
    pub fn check_allowed(&self, secrets: &BTreeMap<String, Secret>) -> Result<(), VaultError> {
        for (name, secret) in secrets {
            if let Secret::Stored(field) = secret {
                self.allowed(field).map_err(in_secret(name))?;
            }
        }
        Ok(())
    }

    /// Reads or decrypts each secret's current value.
    pub async fn resolve(
        &self,
        secrets: &BTreeMap<String, Secret>,
    ) -> Result<SecretValues, VaultError> {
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
    fn allowed(&self, wanted: &SecretField) -> Result<&SecretField, VaultError> {
        let SecretField { role, field } = wanted;
        let matches = |f: &&SecretField| f.role == *role && f.field.eq_ignore_ascii_case(field);
        match self.allowed.iter().find(matches) {
            Some(allowed) => Ok(allowed),
            None if is_reserved_role(role, &self.registry) => Err(reserved(role)),
            None => Err(VaultError::Refused(format!(
                "{wanted} is not allowed for jobs; add {role} to agent.skarbiec.roles and {wanted} \
                 to agent.skarbiec.secret_fields"
            ))),
        }
    }

    async fn read(&self, wanted: &SecretField) -> Result<String, VaultError> {
        let SecretField { role, field } = self.allowed(wanted)?;
        let fields = match &self.store {
            Store::Skarbiec(server) => match server.find(role, None).await? {
                Some(item) => {
                    // One item can carry a job's role and a provider's too.
                    let is_reserved = |name: &&str| is_reserved_role(name, &self.registry);
                    if let Some(name) = item.roles().chain([&*item.id]).find(is_reserved) {
                        return Err(reserved(&format!("the item of {role}, being also {name},")));
                    }
                    server.read(&item, role, &[field], &[]).await?
                }
                None => BTreeMap::new(),
            },
            local => local.fields(role, &[field]).await?,
        };
        match fields.get(field).map(ExposeSecret::expose_secret) {
            Some(value) if !value.trim().is_empty() => Ok(check_variable_value(value)?.to_owned()),
            _ => Err(VaultError::Refused(self.explain_missing(role, field))),
        }
    }

    fn explain_missing(&self, role: &str, field: &str) -> String {
        match &self.store {
            Store::Env => format!(
                "{} is not set for the coordinator; set it and run `stado coordinator stop`",
                SecretField::variable(role, field)
            ),
            store => store.missing_item_message(role, "bundle", field, "it", &[field]),
        }
    }
}

fn check_variable_value(value: &str) -> Result<&str, VaultError> {
    if value.contains('\0') || value.len() > MAX_VALUE_BYTES {
        let problem =
            "its value is over 64 KiB or holds a NUL character, so no variable can hold it";
        return Err(VaultError::Refused(problem.to_owned()));
    }
    Ok(value)
}

fn reserved(what: &str) -> VaultError {
    VaultError::Refused(format!(
        "{what} is a provider's credential or one of Stado's own, which no job may be given"
    ))
}

fn in_env_values(error: VaultError) -> VaultError {
    error.map_message(|problem| format!("the --env values: {problem}"))
}

fn in_secret(name: &str) -> impl Fn(VaultError) -> VaultError {
    move |error| error.map_message(|problem| format!("the secret {name}: {problem}"))
}
