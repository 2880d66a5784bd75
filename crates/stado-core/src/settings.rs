//! The settings that an adapter is built from.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use serde::de::DeserializeOwned;
use url::{Host, Url};

use crate::{Descriptor, Error, Invalid, Offer, Result};

/// One provider's section of a profile.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct ProviderSettings {
    /// The settings common to all vendors.
    pub common: CommonSettings,
    /// The vendor's own settings, by their key in its descriptor.
    pub values: BTreeMap<String, serde_json::Value>,
}

/// The settings common to all vendors. What is left unset takes the vendor's own value.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct CommonSettings {
    /// Where calls go instead of the vendor's hosts.
    pub endpoint: Option<Endpoint>,
    /// Where a cloud's [platform identity](Descriptor::platform_identity) is requested.
    pub identity_endpoint: IdentityEndpoint,
    /// The minimum time between two launches.
    pub launch_interval: Option<Duration>,
    /// The minimum time between any two calls.
    pub request_interval: Option<Duration>,
    /// How long one call may take; 30 seconds if unset.
    pub request_timeout: Option<Duration>,
    /// Offers to try after the declared ones.
    pub offers: Vec<Offer>,
}

impl CommonSettings {
    /// The vendor's declared offers, then the added ones.
    pub fn all_offers(&self, vendor: &Descriptor) -> Vec<Offer> {
        vendor.offers.iter().chain(&self.offers).cloned().collect()
    }
}

impl ProviderSettings {
    /// The vendor's offers under these settings, then the added ones. The error names a setting
    /// that is wrong.
    pub fn offers(&self, vendor: &Descriptor) -> Result<Vec<Offer>, SettingError> {
        let mut offers = (vendor.offers_under)(vendor, self)?;
        offers.extend_from_slice(&self.common.offers);
        Ok(offers)
    }

    /// The vendor's own settings as the adapter's type.
    pub fn parse<T: DeserializeOwned>(&self, vendor: &Descriptor) -> Result<T> {
        let values = serde_json::Value::from_iter(self.values.clone());
        serde_path_to_error::deserialize(values).map_err(|error| {
            vendor.invalid_config(format!("the {} settings are not usable: {error}", vendor.id))
        })
    }
}

/// Trims an optional setting, and treats a blank one as unset.
#[doc(hidden)]
pub fn non_blank(value: Option<String>) -> Option<String> {
    value.map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// Why a vendor's settings are invalid. The message names the setting and the fix.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SettingError {
    /// The section could not be [parsed](ProviderSettings::parse).
    #[error(transparent)]
    Unreadable(#[from] Error),
    /// A setting has an invalid value.
    #[error("{message}")]
    #[non_exhaustive]
    Invalid {
        /// The setting, such as `runpod.image`.
        key: String,
        /// The problem and its fix.
        message: String,
    },
}

impl SettingError {
    /// An invalid setting `key`, with a `message` that names it.
    pub fn new(key: impl Into<String>, message: impl Into<String>) -> Self {
        Self::Invalid { key: key.into(), message: message.into() }
    }

    /// An invalid `value` of the setting `key`, with a standard message that ends in `fix`.
    pub fn value(key: &str, value: impl std::fmt::Display, fix: &str) -> Self {
        Self::new(key, format!("{key} cannot be `{value}`; {fix}"))
    }

    /// Converts it to the error of building `vendor`'s adapter.
    #[doc(hidden)]
    pub fn into_error(self, vendor: &Descriptor) -> Error {
        match self {
            Self::Unreadable(error) => error,
            Self::Invalid { message, .. } => vendor.invalid_config(message),
        }
    }
}

/// Where a cloud's metadata service is.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum IdentityEndpoint {
    /// At the cloud's own address.
    #[default]
    Cloud,
    /// Nowhere: no platform identity is used.
    Off,
    /// At this scheme, host and port. Plain HTTP is accepted, as the clouds themselves use it.
    At(Url),
}

impl IdentityEndpoint {
    /// The scheme, host and port at which `vendor`'s metadata service is queried, if it is enabled.
    pub fn address(&self, vendor: &Descriptor) -> Option<String> {
        let own = vendor.platform_identity?.address;
        match self {
            Self::Cloud => Some(own.to_owned()),
            Self::Off => None,
            Self::At(url) => Some(url.origin().ascii_serialization()),
        }
    }
}

impl FromStr for IdentityEndpoint {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if ["off", "false", "no", "none"].contains(&text.trim().to_lowercase().as_str()) {
            return Ok(Self::Off);
        }
        origin(text).map(Self::At).ok_or_else(|| {
            Invalid("write off, or a scheme, host and port such as http://127.0.0.1:8080".into())
        })
    }
}

/// Parses a URL that has only a scheme, host and port. Errors must not quote `text`, since a URL
/// can contain a password.
fn origin(text: &str) -> Option<Url> {
    Url::parse(text.trim()).ok().filter(|url| {
        matches!(url.scheme(), "http" | "https")
            && url.as_str() == format!("{}/", url.origin().ascii_serialization())
    })
}

/// A scheme, host and port that replace those of every call to a vendor. Since calls carry the
/// credential, plain HTTP is accepted on loopback alone.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Endpoint(Url);

impl Endpoint {
    pub(crate) fn is_plain_http(&self) -> bool {
        self.0.scheme() == "http"
    }

    pub(crate) fn is_loopback(&self) -> bool {
        match self.0.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            host => host == Some(Host::Domain("localhost")),
        }
    }

    pub(crate) fn rewrite_url(&self, url: &Url) -> Url {
        let mut redirected = self.0.clone();
        redirected.set_path(url.path());
        redirected.set_query(url.query());
        redirected
    }
}

impl FromStr for Endpoint {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let endpoint = origin(text).map(Self).ok_or_else(|| {
            Invalid("write a scheme, host and port alone, such as https://example.com:8443".into())
        })?;
        if endpoint.is_plain_http() && !endpoint.is_loopback() {
            return Err(Invalid("plain HTTP would expose the credential; use https".into()));
        }
        Ok(endpoint)
    }
}

impl std::fmt::Display for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0.origin().ascii_serialization())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_is_an_origin_and_is_plain_only_on_loopback() {
        for text in ["https://example.com", "http://127.0.0.1:9/", "http://[::1]:9"] {
            assert!(text.parse::<Endpoint>().is_ok(), "{text}");
        }
        let bad = ["http://example.com", "https://example.com/v1", "https://u:p@example.com", "x"];
        for text in bad {
            assert!(text.parse::<Endpoint>().is_err(), "{text}");
        }
    }
}
