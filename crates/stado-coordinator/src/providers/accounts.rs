//! Identifies the account at a vendor that a credential and its settings belong to.

use std::collections::BTreeMap;

use stado_core::credential::Credential;
use stado_core::settings::ProviderSettings;
use stado_core::{Descriptor, Error, text};

/// A digest of everything that decides which machines a call can see. It is stored with each
/// machine.
pub(crate) fn account_digest(
    vendor: &Descriptor,
    settings: &ProviderSettings,
    credential: &Result<Credential, Error>,
) -> Result<String, Error> {
    let fingerprint = match credential {
        Ok(credential) => credential.fingerprint(),
        // The adapter tries the platform identity, and fails if there is none.
        Err(error) if error.is_missing_credential() && vendor.platform_identity.is_some() => {
            "platform".to_owned()
        }
        Err(error) => return Err(error.clone()),
    };
    let scoping = vendor.settings.iter().filter(|setting| setting.scopes_list);
    // Only settings that are set count, so that a release that adds one does not change the digest.
    let scope =
        BTreeMap::from_iter(scoping.filter_map(|it| Some((it.key, settings.values.get(it.key)?))));
    Ok(digest(&(fingerprint, settings.common.endpoint.as_ref().map(ToString::to_string), scope)))
}

pub(crate) fn digest(value: &impl serde::Serialize) -> String {
    text::sha256_hex(&serde_json::to_vec(value).unwrap_or_default()).chars().take(16).collect()
}
