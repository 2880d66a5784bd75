//! Items that are no vendor's account: registry logins, and the keys of registered hosts.

use stado_config::{CredentialStore, Home};
use stado_core::container::registry_of;
use stado_core::credential::Credential;

use crate::source::from_vault;
use crate::{Vault, VaultError};

/// Our key for a host, and the host's own once it is known, each in OpenSSH's format.
pub const HOST_FIELDS: [&str; 2] = ["private_key", "host_key"];

pub fn host_role(name: &str) -> String {
    format!("host-{name}")
}

/// The names of the hosts that the store has an item for, in order.
pub fn hosts_with_keys(store: CredentialStore, home: &Home) -> Result<Vec<String>, VaultError> {
    let mut roles: Vec<String> = match store {
        CredentialStore::Builtin => Vault::new(home).items()?.into_iter().map(|i| i.role).collect(),
        CredentialStore::Env => {
            let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
            let ending = variable("", HOST_FIELDS[0]);
            names
                .filter_map(|n| Some(n.strip_suffix(&ending)?.to_lowercase().replace('_', "-")))
                .collect()
        }
    };
    roles.sort();
    Ok(roles.iter().filter_map(|role| role.strip_prefix(&host_role(""))).map(From::from).collect())
}

/// The login for the registry that `image` is pulled from, if one is stored.
pub async fn registry_login(
    store: CredentialStore,
    home: &Home,
    image: &str,
) -> Result<Option<Credential>, String> {
    const FIELDS: [&str; 2] = ["username", "password"];
    let role = format!("registry-{}", registry_of(image).to_lowercase().replace(':', "-"));
    let login = read_item(store, home, &role, &FIELDS).await?;
    match FIELDS.map(|field| login.expose(field).is_empty()) {
        [true, true] => Ok(None),
        [false, false] => Ok(Some(login)),
        _ => Err(format!("{login:?} needs both username and password; store it again")),
    }
}

/// The item of `role`; a field that it lacks is empty. The env store reads `<ROLE>_<FIELD>`.
pub async fn read_item(
    store: CredentialStore,
    home: &Home,
    role: &str,
    fields: &[&str],
) -> Result<Credential, String> {
    if store == CredentialStore::Builtin {
        return from_vault(Vault::new(home), role).await;
    }
    Ok(fields.iter().fold(Credential::new(variable(role, "*")), |item, field| {
        item.with_field(field, &std::env::var(variable(role, field)).unwrap_or_default())
    }))
}

/// Where the env store reads a field from.
pub fn variable(role: &str, field: &str) -> String {
    let prefix = role.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    format!("{prefix}_{field}").to_uppercase()
}
