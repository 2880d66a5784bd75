//! The selected credential store. Stores never fall back to each other, and nothing is cached.

use std::env;

use async_trait::async_trait;
use secrecy::ExposeSecret;
use stado_config::{CredentialStore, Environment, Home, Profile};
use stado_core::credential::{Credential, CredentialSource, EnvCredentials};
use stado_core::{Descriptor, Error, ErrorKind};
use stado_model::SecretField;

use crate::item::{self, Fields};
use crate::skarbiec::{self, ROLE_TAG, Skarbiec};
use crate::{Result, Vault, VaultError};

#[derive(Debug, Clone, PartialEq)]
pub enum Store {
    Builtin(Vault),
    Env,
    Skarbiec(Skarbiec),
}

#[derive(Debug, thiserror::Error)]
#[error(
    "no live {store} item tagged {ROLE_TAG}{role} carries a non-empty field {field}; store {what} \
     with stado credentials item put{host} --role {role} --type {kind} and the JSON object on \
     standard input{or_grant}",
    store = if grant.is_some() { "Skarbiec" } else { "vault" },
    host = if grant.is_some() { " --host <vault host>" } else { "" },
    or_grant = grant.as_ref().map_or(String::new(), |it| format!("; if it is stored already, {it}"))
)]
pub(crate) struct MissingField {
    role: String,
    kind: String,
    field: String,
    what: String,
    /// The grant that Skarbiec needs. It hides what no grant covers, which then seems missing.
    grant: Option<String>,
}

impl Store {
    pub fn selected(profile: &Profile, home: &Home) -> Self {
        match profile.credential_store {
            CredentialStore::Builtin => Self::Builtin(Vault::new(home)),
            CredentialStore::Env => Self::Env,
            CredentialStore::Skarbiec => Self::Skarbiec(Skarbiec::new(profile.skarbiec.clone())),
        }
    }

    /// Reads these fields of the item of `role`. A missing field or item reads as empty.
    pub async fn read_item(&self, role: &str, names: &[&str]) -> Result<Credential> {
        Ok(self.to_credential(role, &self.fields(role, names).await?))
    }

    /// The values as they were stored, each under its spelling in `names`.
    pub(crate) async fn fields(&self, role: &str, names: &[&str]) -> Result<Fields> {
        let mut fields: Fields = match self {
            Self::Builtin(vault) => {
                let vault = vault.clone();
                let items = tokio::task::spawn_blocking(move || vault.items()).await;
                let items = items.map_err(VaultError::unavailable);
                let items =
                    items.map_err(|it| it.within("reading the vault was interrupted"))??;
                let stored =
                    items.into_iter().filter(|it| it.role == role).flat_map(|it| it.fields);
                let spelling = |name: &str| names.iter().find(|it| it.eq_ignore_ascii_case(name));
                stored.filter_map(|(name, it)| Some((spelling(&name)?.to_string(), it))).collect()
            }
            Self::Env => {
                let value = |name| env::var(SecretField::variable(role, name)).unwrap_or_default();
                names.iter().map(|name| (name.to_string(), value(name).into())).collect()
            }
            Self::Skarbiec(server) => match server.find(role, None).await? {
                Some(item) => server.read(&item, role, &[], names).await?,
                None => Fields::new(),
            },
        };
        fields.retain(|_, value| !value.expose_secret().trim().is_empty());
        Ok(fields)
    }

    fn to_credential(&self, role: &str, fields: &Fields) -> Credential {
        let origin = match self {
            Self::Builtin(_) => format!("vault role {role}"),
            Self::Env => SecretField::variable(role, "*"),
            Self::Skarbiec(_) => format!("Skarbiec role {role}"),
        };
        item::credential(&origin, fields)
    }

    /// The fields of a vendor's account, or none if there is no item.
    async fn account(&self, vendor: &Descriptor) -> Result<Fields> {
        let required = vendor.credential_fields;
        let optional = vendor.optional_credential_fields;
        let role = vendor.credential_role();
        let Self::Skarbiec(server) = self else {
            return self.fields(&role, &[required, optional].concat()).await;
        };
        match server.find(&role, vendor.credential_item).await? {
            Some(item) => server.read(&item, &role, required, optional).await,
            None => Ok(Fields::new()),
        }
    }

    /// The error for an item of type `kind` that lacks `field`, which is one of the `needed` ones.
    /// Not for the env store, which has no items.
    pub(crate) fn missing_field(
        &self,
        role: &str,
        kind: &str,
        field: &str,
        needed: &[&str],
    ) -> MissingField {
        let (kind, grant) = match self {
            Self::Skarbiec(server) => (
                skarbiec::item_kind(kind, needed.iter().copied()),
                Some(server.grant_needed(role, needed)),
            ),
            _ => (kind, None),
        };
        let [role, kind, field, what] = [role, kind, field, "it"].map(str::to_owned);
        MissingField { role, kind, field, what, grant }
    }

    fn explain_missing(&self, vendor: &Descriptor, field: &str, env: &Environment) -> String {
        let role = vendor.credential_role();
        let missing = self.missing_field(&role, "api-key", field, vendor.credential_fields);
        let what = format!("the {} credential", vendor.title);
        let mut problem = MissingField { what, ..missing }.to_string();
        let mut variables = vendor.credential_fields.iter().map(|field| vendor.env_var(field));
        if let Some(variable) = variables.find(|variable| env.is_set(variable)) {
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
        let fields = self.account(vendor).await.map_err(|error| match self {
            // A cloud's own host needs no grant. Its identity is tried only if the credential is
            // missing.
            Self::Skarbiec(server)
                if vendor.platform_identity.is_some() && server.never_had_grant() =>
            {
                Error::missing_credential(vendor, error)
            }
            _ => error.for_vendor(vendor),
        })?;
        let credential = self.to_credential(&vendor.credential_role(), &fields);
        let Some(field) = credential.missing_field(vendor) else { return Ok(credential) };
        let problem = self.explain_missing(vendor, field, &Environment::from_process());
        Err(match fields.is_empty() {
            true => Error::missing_credential(vendor, problem),
            false => Error::new(vendor, ErrorKind::CredentialRefused, problem),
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
