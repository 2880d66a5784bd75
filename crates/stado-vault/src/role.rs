//! Roles: the names that items are stored under.

use stado_core::registry::Registry;
use stado_core::{Descriptor, text};
use stado_model::SecretField;

use crate::VaultError;

/// What an item is for, and the name that it is found by. `cloud-<provider>` is a vendor's account.
#[derive(Debug, Clone)]
pub struct Role {
    name: String,
    vendor: Option<&'static Descriptor>,
}

impl Role {
    /// Parses a role to store under. A vendor's item name is accepted for its role. A role that
    /// resembles a vendor's, but that the vendor would never read, is refused.
    pub fn parse(input: &str, registry: &Registry) -> Result<Self, VaultError> {
        let name = label("role", &SecretField::role_of(input), "cloud-<provider>")?;
        if let Some(vendor) = registry.descriptors().find(|it| it.credential_item == Some(&name)) {
            return Ok(Self { name: vendor.credential_role(), vendor: Some(vendor) });
        }
        let (first, rest) = name.split_once(['-', '_']).unwrap_or((&name, ""));
        if first == "cloud" {
            let vendor = registry.descriptor(rest).map_err(|refusal| {
                VaultError::Refused(format!("the role {name} names no vendor to call: {refusal}"))
            })?;
            return Ok(Self { name: vendor.credential_role(), vendor: Some(vendor) });
        }
        let provider = if text::nearest(first, ["cloud"]).is_some() { rest } else { &name };
        match registry.descriptor(provider) {
            Ok(vendor) => Err(VaultError::Refused(format!(
                "{} does not read the role {name} (did you mean `{}`?)",
                vendor.title,
                vendor.credential_role()
            ))),
            Err(_) => Ok(Self { name, vendor: None }),
        }
    }

    /// Parses a role to look up. It is never refused, since another build may have stored it.
    pub fn stored(input: &str, registry: &Registry) -> Self {
        Self::parse(input, registry)
            .unwrap_or(Self { name: SecretField::role_of(input), vendor: None })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The vendor whose account it holds.
    pub fn vendor(&self) -> Option<&'static Descriptor> {
        self.vendor
    }
}

/// Validates a role or type. The text is not quoted on error: it may be a credential given in the
/// wrong place.
pub(crate) fn label(what: &str, input: &str, example: &str) -> Result<String, VaultError> {
    let label = input.trim().to_lowercase();
    if !SecretField::is_name(&label) {
        let fix = format!("write the {what} in letters, digits and hyphens, as in {example}");
        return Err(VaultError::Refused(fix));
    }
    Ok(label)
}
