//! The `settings!` macro, which declares a serde struct and the settings that its fields are.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use stado_core::names::{Mark, Prefix};
use stado_core::settings::{Endpoint, IdentityEndpoint};
use stado_core::{Money, Offer, Size, parse_duration};
use stado_model::Placement;

use crate::urls::SecretUrl;
use crate::value_type::ValueType;
use crate::{offers, text};

/// What a field's doc comment and `#[setting]` attribute say.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Declaration {
    pub key: &'static str,
    pub value_type: ValueType,
    /// The default, written as a user would write it.
    pub default: Option<&'static str>,
    /// Environment variables that override the setting besides the one named after its key.
    pub variables: &'static [&'static str],
    pub description: &'static str,
}

/// Derives `Deserialize` for each struct, and lists its settings in `Struct::SETTINGS`. A field's
/// doc comment is its description in the user's reference.
macro_rules! settings {
    ($(
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident {
            $(
                $(#[doc = $description:literal])+
                #[setting(
                    $key:literal, $type:expr $(, default = $default:literal)? $(, env = $env:literal)?
                )]
                pub $field:ident: $field_type:ty,
            )+
            $(#[serde(skip)] #[doc = $doc:literal] pub $derived:ident: $derived_type:ty,)*
        }
    )+) => {$(
        $(#[$attribute])*
        #[derive(serde::Deserialize)]
        $visibility struct $name {
            $(
                $(#[doc = $description])+
                #[serde(rename = $key, deserialize_with = "crate::declare::deserialize")]
                pub $field: $field_type,
            )+
            $(#[serde(skip)] #[doc = $doc] pub $derived: $derived_type,)*
        }

        impl $name {
            pub(crate) const SETTINGS: &[$crate::declare::Declaration] = &[$(
                $crate::declare::Declaration {
                    key: $key,
                    value_type: $type,
                    default: [$(Some($default),)? None][0],
                    variables: &[$($env)?],
                    description: concat!($($description),+).trim_ascii(),
                },
            )+];
        }
    )+};
}
pub(crate) use settings;

/// A field's type, which is built from the canonical value that [`ValueType`] produces.
pub(crate) trait FromCanonical: Sized {
    fn from_canonical(value: Value) -> serde_json::Result<Self>;
}

pub(crate) fn deserialize<'de, D: Deserializer<'de>, T: FromCanonical>(
    deserializer: D,
) -> Result<T, D::Error> {
    T::from_canonical(Value::deserialize(deserializer)?).map_err(D::Error::custom)
}

/// Implements [`FromCanonical`] for types that `$parse` reads from text.
macro_rules! from_text {
    ($parse:path => $($type:ty),+) => {$(
        impl FromCanonical for $type {
            fn from_canonical(value: Value) -> serde_json::Result<Self> {
                let text = text::scalar(&value).map_err(serde_json::Error::custom)?;
                $parse(&text).map_err(serde_json::Error::custom)
            }
        }
    )+};
}

from_text!(parse_duration => Duration);
from_text!(str::parse => bool, Size, Money, Placement, Prefix, Mark);
from_text!(str::parse => SocketAddr, Endpoint, IdentityEndpoint, SecretUrl);

/// Implements [`FromCanonical`] for types whose own `Deserialize` reads the canonical value.
macro_rules! from_json {
    ($($type:ty),+) => {$(
        impl $crate::declare::FromCanonical for $type {
            fn from_canonical(value: serde_json::Value) -> serde_json::Result<Self> {
                serde_json::from_value(value)
            }
        }
    )+};
}
pub(crate) use from_json;

from_json!(String, PathBuf, Vec<String>);

impl FromCanonical for Vec<Offer> {
    fn from_canonical(value: Value) -> serde_json::Result<Self> {
        offers::parse(&value).map_err(serde_json::Error::custom)
    }
}

impl<T: FromCanonical> FromCanonical for Option<T> {
    fn from_canonical(value: Value) -> serde_json::Result<Self> {
        if value.is_null() { Ok(None) } else { T::from_canonical(value).map(Some) }
    }
}
