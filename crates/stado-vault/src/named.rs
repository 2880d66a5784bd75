//! Items that are no vendor's account: registry logins, and the keys of registered hosts.

use stado_config::{CredentialStore, Home};
use stado_core::container::registry_of;
use stado_core::credential::Credential;

use crate::source::from_vault;

/// Our key for a host, and the host's own once it is known, each in OpenSSH's format.
pub const HOST_FIELDS: [&str; 2] = ["private_key", "host_key"];

pub fn host_role(name: &str) -> String {
    format!("host-{name}")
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
        return from_vault(crate::Vault::new(home), role).await;
    }
    let prefix = role.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    Ok(fields.iter().fold(Credential::new(format!("{prefix}_*")), |item, field| {
        let value = std::env::var(format!("{prefix}_{}", field.to_uppercase()));
        item.with_field(field, &value.unwrap_or_default())
    }))
}
