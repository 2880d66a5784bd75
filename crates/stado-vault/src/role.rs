//! Roles: the names that items are stored under.

use stado_core::registry::{Refusal, Registry};
use stado_core::{Descriptor, text};
use stado_model::SecretField;

use crate::{Result, VaultError};

/// What an item is for, and the name that it is found by. `cloud-<provider>` is a vendor's account.
#[derive(Debug, Clone)]
pub struct Role {
    name: String,
    vendor: Option<&'static Descriptor>,
}

#[derive(Debug, thiserror::Error)]
enum InvalidRole {
    /// The input is not quoted: it may be a credential given in the wrong place.
    #[error("write the {what} in letters, digits and hyphens, as in {example}")]
    Label { what: &'static str, example: &'static str },
    #[error("the role {0} names no vendor to call: {1}")]
    NoVendor(String, Refusal),
    #[error("{} does not read the role {} (did you mean `{}`?)", .1.title, .0, .1.credential_role())]
    Misspelt(String, &'static Descriptor),
}

impl Role {
    /// Parses a role to store under. A vendor's item name is accepted for its role. A role that
    /// resembles a vendor's, but that the vendor would never read, is refused.
    pub fn parse(input: &str, registry: &Registry) -> Result<Self> {
        let name = label("role", &SecretField::role_of(input), "cloud-<provider>")?;
        if let Some(vendor) = registry.descriptors().find(|it| it.credential_item == Some(&name)) {
            return Ok(Self { name: vendor.credential_role(), vendor: Some(vendor) });
        }
        let (first, rest) = name.split_once(['-', '_']).unwrap_or((&name, ""));
        if first == "cloud" {
            let no_vendor = |cause| VaultError::refused(InvalidRole::NoVendor(name.clone(), cause));
            let vendor = registry.descriptor(rest).map_err(no_vendor)?;
            return Ok(Self { name: vendor.credential_role(), vendor: Some(vendor) });
        }
        let provider = if text::nearest(first, ["cloud"]).is_some() { rest } else { &name };
        match registry.descriptor(provider) {
            Ok(vendor) => Err(VaultError::refused(InvalidRole::Misspelt(name, vendor))),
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

    /// The vendor whose account is stored under it.
    pub fn vendor(&self) -> Option<&'static Descriptor> {
        self.vendor
    }
}

/// Validates a role or a type, and returns it in lower case.
pub(crate) fn label(what: &'static str, input: &str, example: &'static str) -> Result<String> {
    let label = Some(input.trim().to_lowercase()).filter(|label| SecretField::is_name(label));
    label.ok_or_else(|| VaultError::refused(InvalidRole::Label { what, example }))
}
