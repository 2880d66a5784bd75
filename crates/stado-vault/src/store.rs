//! The selected store. There is no fallback from one to another, nothing is read until it is asked
//! for, and then it is read afresh.

use async_trait::async_trait;
use secrecy::ExposeSecret;
use stado_config::{CredentialStore, Environment, Home, Profile};
use stado_core::credential::{Credential, CredentialSource, EnvCredentials};
use stado_core::{Descriptor, Error};

use crate::item::Fields;
use crate::skarbiec::{self, Skarbiec};
use crate::{Vault, VaultError, variable};

#[derive(Debug, Clone, PartialEq)]
pub enum Store {
    Builtin(Vault),
    Env,
    Skarbiec(Skarbiec),
}

impl Store {
    pub fn selected(profile: &Profile, home: &Home) -> Self {
        match profile.credential_store {
            CredentialStore::Builtin => Self::Builtin(Vault::new(home)),
            CredentialStore::Env => Self::Env,
            CredentialStore::Skarbiec => Self::Skarbiec(Skarbiec::new(profile.skarbiec.clone())),
        }
    }

    /// These fields of the item of `role`. One that it lacks is empty, as all are without an item.
    pub async fn read_item(&self, role: &str, names: &[&str]) -> Result<Credential, VaultError> {
        Ok(self.credential_of(role, &self.fields(role, names).await?))
    }

    /// The values as they were stored, each under the name that it was asked for by.
    pub(crate) async fn fields(&self, role: &str, names: &[&str]) -> Result<Fields, VaultError> {
        let mut fields: Fields = match self {
            Self::Builtin(vault) => {
                let vault = vault.clone();
                let items = tokio::task::spawn_blocking(move || vault.items()).await;
                let interrupted = |_| VaultError::Unavailable("reading the vault was cut".into());
                let items = items.map_err(interrupted)??.into_iter();
                let stored = items.filter(|item| item.role == role).flat_map(|item| item.fields);
                let asked = |name: &str| names.iter().find(|it| it.eq_ignore_ascii_case(name));
                stored
                    .filter_map(|(name, value)| Some((asked(&name)?.to_string(), value)))
                    .collect()
            }
            Self::Env => {
                let value = |name| std::env::var(variable(role, name)).unwrap_or_default().into();
                names.iter().map(|name| (name.to_string(), value(name))).collect()
            }
            Self::Skarbiec(server) => match server.find(role, None).await? {
                Some(item) => server.read(&item, role, &[], names).await?,
                None => Fields::new(),
            },
        };
        fields.retain(|_, value| !value.expose_secret().trim().is_empty());
        Ok(fields)
    }

    fn credential_of(&self, role: &str, fields: &Fields) -> Credential {
        let empty = Credential::new(match self {
            Self::Builtin(_) => format!("vault role {role}"),
            Self::Env => variable(role, "*"),
            Self::Skarbiec(_) => format!("Skarbiec role {role}"),
        });
        fields.iter().fold(empty, |all, (name, value)| all.with_field(name, value.expose_secret()))
    }

    /// None if there is no item.
    async fn account(&self, vendor: &Descriptor) -> Result<Option<Fields>, VaultError> {
        let (required, optional) = (vendor.credential_fields, vendor.optional_credential_fields);
        let role = vendor.credential_role();
        let Self::Skarbiec(server) = self else {
            let fields = self.fields(&role, &[required, optional].concat()).await?;
            return Ok(Some(fields).filter(|fields| !fields.is_empty()));
        };
        let Some(item) = server.find(&role, vendor.credential_item).await? else { return Ok(None) };
        let fields = server.read(&item, &role, required, optional).await?;
        Ok(Some(fields).filter(|fields| !fields.is_empty()))
    }

    fn explain_missing(&self, vendor: &Descriptor, field: &str, set: &Environment) -> String {
        let role = vendor.credential_role();
        let (store, host, kind) = match self {
            Self::Skarbiec(_) => {
                let fields = vendor.credential_fields.iter().copied();
                ("Skarbiec", " --host <vault host>", skarbiec::kind_for("api-key", fields))
            }
            _ => ("vault", "", "api-key"),
        };
        let mut problem = format!(
            "no live {store} item tagged stado:role:{role} carries a non-empty field {field}; \
             store the {} credential with stado credentials item put{host} --role {role} --type \
             {kind} and the JSON object on standard input",
            vendor.title
        );
        if let Self::Skarbiec(server) = self {
            let grant = server.grant_needed(&role, vendor.credential_fields);
            problem += &format!("; if it is stored already, {grant}");
        }
        let mut variables = vendor.credential_fields.iter().map(|field| vendor.env_var(field));
        if let Some(variable) = variables.find(|variable| set.is_set(variable)) {
            let unless = match vendor.platform_identity {
                Some(_) => "never read",
                None => "ignored unless credentials.store is env",
            };
            problem += &format!("; {variable} is set, but is {unless}");
        }
        problem
    }
}

#[async_trait]
impl CredentialSource for Store {
    async fn credential(&self, vendor: &Descriptor) -> stado_core::Result<Credential> {
        if *self == Self::Env {
            return EnvCredentials.credential(vendor).await;
        }
        let fields = self.account(vendor).await.map_err(|error| error.for_vendor(vendor))?;
        let is_stored = fields.is_some();
        let credential = self.credential_of(&vendor.credential_role(), &fields.unwrap_or_default());
        let Some(field) = credential.missing_field(vendor) else { return Ok(credential) };
        let problem = self.explain_missing(vendor, field, &Environment::of_process());
        Err(match is_stored {
            true => VaultError::Unusable(problem).for_vendor(vendor),
            false => Error::missing_credential(vendor, problem),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_is_named_as_ignored() {
        let store = Store::Builtin(Vault::new(&Home::at("/nowhere".into())));
        let set = Environment::from_iter([("ACME_API_KEY", "s3cret")]);
        let problem = store.explain_missing(&Descriptor::new("acme", "Acme"), "api_key", &set);
        let ending = "input; ACME_API_KEY is set, but is ignored unless credentials.store is env";
        assert!(problem.ends_with(ending), "{problem}");
    }
}
