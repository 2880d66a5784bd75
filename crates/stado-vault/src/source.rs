//! The built-in store, as adapters see it.

use async_trait::async_trait;
use secrecy::ExposeSecret;
use stado_config::Environment;
use stado_core::credential::{Credential, CredentialSource};
use stado_core::{Descriptor, Error, ErrorKind, Result};

use crate::Vault;

pub(crate) struct VaultCredentials {
    pub vault: Vault,
    /// Read only to say that a variable is being ignored.
    pub environment: Environment,
}

#[async_trait]
impl CredentialSource for VaultCredentials {
    async fn credential(&self, vendor: &Descriptor) -> Result<Credential> {
        let refused = |problem: String| Error::new(vendor, ErrorKind::CredentialRefused, problem);
        let stored = from_vault(self.vault.clone(), &vendor.credential_role()).await;
        let credential = stored.map_err(refused)?;
        match credential.missing_field(vendor) {
            None => Ok(credential),
            Some(field) if credential.is_empty() => {
                Err(Error::missing_credential(vendor, self.explain_missing(vendor, field)))
            }
            Some(field) => Err(refused(self.explain_missing(vendor, field))),
        }
    }
}

/// It has no fields if nothing is stored under `role`.
pub(crate) async fn from_vault(vault: Vault, role: &str) -> Result<Credential, String> {
    let items = tokio::task::spawn_blocking(move || vault.items())
        .await
        .map_err(|_| "reading the vault was interrupted")?
        .map_err(|error| error.to_string())?;
    let fields = items.iter().filter(|item| item.role == role).flat_map(|item| &item.fields);
    let empty = Credential::new(format!("vault role {role}"));
    Ok(fields.fold(empty, |all, (name, value)| all.with_field(name, value.expose_secret())))
}

impl VaultCredentials {
    fn explain_missing(&self, vendor: &Descriptor, field: &str) -> String {
        let role = vendor.credential_role();
        let mut problem = format!(
            "no live vault item tagged stado:role:{role} carries a non-empty field {field}; store \
             the {} credential with stado credentials item put --role {role} --type api-key and \
             the JSON object on standard input",
            vendor.title
        );
        let mut variables = vendor.credential_fields.iter().map(|field| vendor.env_var(field));
        if let Some(variable) = variables.find(|variable| self.environment.is_set(variable)) {
            let unless = match vendor.platform_identity {
                Some(_) => "never read",
                None => "ignored unless credentials.store is env",
            };
            problem += &format!("; {variable} is set, but is {unless}");
        }
        problem
    }
}

#[cfg(test)]
mod tests {
    use stado_config::Home;

    use super::*;

    #[tokio::test]
    async fn a_variable_is_named_as_ignored_and_never_used() {
        let folder = tempfile::tempdir().unwrap();
        let source = VaultCredentials {
            vault: Vault::new(&Home::at(folder.path().to_owned())),
            environment: Environment::from_iter([("ACME_API_KEY", "s3cret")]),
        };
        let error = source.credential(&Descriptor::new("acme", "Acme")).await.unwrap_err();
        let ending = "input; ACME_API_KEY is set, but is ignored unless credentials.store is env";
        assert!(error.to_string().ends_with(ending), "{error}");
    }
}
