//! Which stored credentials a job may be given.

use stado_core::registry::Registry;
use stado_model::{SecretField, Service};

use crate::{ConfigError, CredentialStore, Environment, Settings, Source};

const ROLES: &str = "agent.skarbiec.roles";
const FIELDS: &str = "agent.skarbiec.secret_fields";
/// The starts of the roles of vendors' accounts, hosts' keys, registry logins and buckets' keys.
const OWN_ROLES: [&str; 4] = ["cloud", "host", "registry", "storage"];

/// Whether a role, or an item's id, is a provider's or Stado's own, and so is for no job.
pub fn is_reserved_role(name: &str, registry: &Registry) -> bool {
    let name = SecretField::role_of(name).replace(['_', '.'], "-");
    let is_provider = |name: &str| registry.find(name).is_some();
    let first_word = |name: &'_ str| name.split('-').next().unwrap_or_default().to_owned();
    match name.split_once('-') {
        _ if is_provider(&name) => true,
        Some(("stado", rest)) => is_provider(rest) || is_provider(&first_word(rest)),
        Some((first, _)) => OWN_ROLES.contains(&first),
        None => false,
    }
}

/// The fields that a job may name.
pub(crate) fn allowed(
    settings: &Settings,
    store: CredentialStore,
    environment: &Environment,
    registry: &Registry,
) -> Result<Vec<SecretField>, ConfigError> {
    // The environment adds to these lists, so an entry can have come from either place.
    let refuse = |path: &str, entry: &str, problem: &str| {
        let problem = format!("{path}: `{entry}`: {problem}");
        let has_entry = |list: &str| list.split([',', ' ', '"', '[', ']']).any(|it| it == entry);
        Err(match settings.get(path).map(|entry| &entry.source) {
            Some(Source::Environment { variable })
                if environment.get(variable).ok().flatten().is_some_and(has_entry) =>
            {
                ConfigError::variable(variable, problem)
            }
            _ => ConfigError::file(settings.path(), problem),
        })
    };
    let reserved = "it is a provider's credential or one of Stado's own, which no job may be \
                    given; remove it, and store what jobs need under a role of its own";
    let [roles, entries] = [ROLES, FIELDS].map(|path| settings.text(path).unwrap_or_default());
    for role in roles.split_terminator(',') {
        if is_reserved_role(role.split('#').next().unwrap_or(role), registry) {
            return refuse(ROLES, role, reserved);
        } else if !SecretField::is_name(&SecretField::role_of(role)) {
            return refuse(ROLES, role, "write a role alone, such as huggingface");
        }
    }
    let mut fields = Vec::new();
    for entry in entries.split_terminator(',') {
        let field: SecretField = match entry.parse() {
            Ok(field) => field,
            Err(problem) => return refuse(FIELDS, entry, problem),
        };
        let reads_own_variable = store == CredentialStore::Env
            && is_credential_variable(&SecretField::variable(&field.role, &field.field), registry);
        if is_reserved_role(&field.role, registry) || reads_own_variable {
            return refuse(FIELDS, entry, reserved);
        } else if !roles.split(',').any(|role| SecretField::role_of(role) == field.role) {
            return refuse(FIELDS, entry, &format!("its role is not in {ROLES}; add it there"));
        }
        fields.push(field);
    }
    Ok(fields)
}

/// Whether the env store keeps a credential of Stado's own in it.
pub fn is_credential_variable(name: &str, registry: &Registry) -> bool {
    let is_of = |start, ends: [&str; 2]| {
        name.starts_with(start) && ends.iter().any(|end| name.ends_with(end))
    };
    let mut vendors = registry.descriptors().filter(|vendor| vendor.platform_identity.is_none());
    vendors.any(|it| it.credential_fields.iter().any(|field| it.env_var(field) == name))
        || Service::ALL.iter().any(|service| {
            service.fields().iter().any(|it| SecretField::variable(&service.role(), it) == name)
        })
        || is_of("HOST_", ["_PRIVATE_KEY", "_HOST_KEY"])
        || is_of("REGISTRY_", ["_USERNAME", "_PASSWORD"])
}
