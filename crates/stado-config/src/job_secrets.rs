//! Which stored credentials a job may be given.

use stado_core::registry::Registry;
use stado_model::{DataRole, SecretField, Service};

use crate::sections::JobSecretLists;
use crate::{CredentialStore, Problem, ProfileSource, Result, Settings, Source};

const ROLES: &str = "agent.skarbiec.roles";
const FIELDS: &str = "agent.skarbiec.secret_fields";
/// The prefixes of the roles for vendors' accounts, hosts' keys, registry logins and buckets' keys.
const RESERVED_PREFIXES: [&str; 4] = ["cloud", "host", "registry", "storage"];

/// Whether a role, or an item's id, is a provider's or Stado's own, which no job may read.
pub fn is_reserved_role(name: &str, registry: &Registry) -> bool {
    let name = SecretField::role_of(name).replace(['_', '.'], "-");
    let is_provider = |name: &str| registry.find(name).is_some();
    let first_word = |name: &'_ str| name.split('-').next().unwrap_or_default().to_owned();
    match name.split_once('-') {
        _ if is_provider(&name) || DataRole::named(&name).is_some() => true,
        Some(("stado", rest)) => is_provider(rest) || is_provider(&first_word(rest)),
        Some((first, _)) => RESERVED_PREFIXES.contains(&first),
        None => false,
    }
}

/// The fields that a job may name.
pub(crate) fn allowed(
    settings: &Settings,
    store: CredentialStore,
    source: ProfileSource,
) -> Result<Vec<SecretField>> {
    let ProfileSource { environment, registry, .. } = source;
    // The environment adds to these lists, so an entry can have come from either place.
    let refuse = |path: &str, entry: &str, problem: Problem| {
        let problem = problem.within(format!("`{entry}`")).within(path);
        let has_entry =
            |list: &str| list.split([',', ' ', '"', '[', ']']).any(|word| word == entry);
        Err(match settings.get(path).map(|entry| &entry.source) {
            Some(Source::Environment { variable })
                if environment.get(variable).ok().flatten().is_some_and(has_entry) =>
            {
                problem.in_variable(variable)
            }
            _ => problem.in_file(&settings.path),
        })
    };
    let lists: JobSecretLists = settings.extract()?;
    for role in &lists.roles {
        if is_reserved_role(role.split('#').next().unwrap_or(role), registry) {
            return refuse(ROLES, role, Problem::ReservedRole);
        } else if !SecretField::is_name(&SecretField::role_of(role)) {
            return refuse(ROLES, role, Problem::Expected("a role alone, such as huggingface"));
        }
    }
    let mut fields = Vec::new();
    for entry in &lists.fields {
        let Ok(field) = entry.parse::<SecretField>() else {
            let expected = "a role and a field with one # between them, as in huggingface#token";
            return refuse(FIELDS, entry, Problem::Expected(expected));
        };
        let reads_stado_credential = store == CredentialStore::Env
            && is_credential_variable(&SecretField::variable(&field.role, &field.field), registry);
        if is_reserved_role(&field.role, registry) || reads_stado_credential {
            return refuse(FIELDS, entry, Problem::ReservedRole);
        } else if !lists.roles.iter().any(|role| SecretField::role_of(role) == field.role) {
            return refuse(FIELDS, entry, Problem::UnlistedRole);
        }
        fields.push(field);
    }
    Ok(fields)
}

/// Whether the env store reads one of Stado's own credentials from the variable `name`.
pub fn is_credential_variable(name: &str, registry: &Registry) -> bool {
    let has_form = |start, ends: [&str; 2]| {
        name.starts_with(start) && ends.iter().any(|end| name.ends_with(end))
    };
    let mut vendors = registry.descriptors().filter(|vendor| vendor.platform_identity.is_none());
    vendors.any(|v| v.credential_fields.iter().any(|field| v.env_var(field) == name))
        || Service::ALL.iter().any(|service| {
            service.fields().iter().any(|it| SecretField::variable(&service.role(), it) == name)
        })
        || DataRole::ALL.iter().any(|role| {
            role.fields().iter().any(|it| SecretField::variable(&role.name(), it) == name)
        })
        || has_form("HOST_", ["_PRIVATE_KEY", "_HOST_KEY"])
        || has_form("REGISTRY_", ["_USERNAME", "_PASSWORD"])
}
