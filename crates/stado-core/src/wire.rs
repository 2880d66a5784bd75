//! Helpers for the JSON that vendors send and receive.

use std::fmt;
use std::ops::{Deref, DerefMut};

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::Money;

/// An object of which only the name is used.
#[derive(Deserialize)]
pub struct Named {
    pub name: String,
}

/// A number that may come in quotes.
#[derive(Debug, Clone, Copy, Default, PartialEq, PartialOrd)]
pub struct Number(pub f64);

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let number = match Value::deserialize(deserializer)? {
            Value::String(text) => text.trim().parse().ok(),
            other => other.as_f64(),
        };
        let finite = number.filter(|number: &f64| number.is_finite());
        finite.map(Self).ok_or_else(|| serde::de::Error::custom("not a number"))
    }
}

/// A field that takes its default value if it is absent, null or of another type, so that one odd
/// detail does not hide every machine in a list. Do not use it for an id or for the list itself.
#[derive(Debug, Clone, Copy, Default)]
pub struct Lenient<T>(T);

impl<T> Lenient<T> {
    pub fn into_inner(self) -> T {
        self.0
    }
}

impl<'de, T: DeserializeOwned + Default> Deserialize<'de> for Lenient<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Serde lets a field be absent only if it is read as an option.
        let value = Option::<Value>::deserialize(deserializer)?;
        Ok(Self(value.and_then(|value| T::deserialize(value).ok()).unwrap_or_default()))
    }
}

impl<T> Deref for Lenient<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Lenient<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

impl<T: PartialEq<U>, U> PartialEq<U> for Lenient<T> {
    fn eq(&self, other: &U) -> bool {
        self.0 == *other
    }
}

impl<T: fmt::Display> fmt::Display for Lenient<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A nested object or array of optional details, read by dotted path so that each level needs no
/// struct. As with [`Lenient`], an absent or odd detail is no error, so the same limits apply.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(transparent)]
pub struct Nested(Option<Value>);

impl Nested {
    /// Every `T` at `path`. An array on the way stands for each of its items.
    pub fn all<'a, T: Deserialize<'a>>(&'a self, path: &str) -> Vec<T> {
        let items = |value: &'a Value| match value {
            Value::Array(items) => items.as_slice(),
            single => std::slice::from_ref(single),
        };
        let mut values: Vec<_> = self.0.iter().flat_map(items).collect();
        for key in path.split('.') {
            values = values.into_iter().filter_map(|it| it.get(key)).flat_map(items).collect();
        }
        values.into_iter().filter_map(|value| T::deserialize(value).ok()).collect()
    }

    /// The first `T` at `path`.
    pub fn at<'a, T: Deserialize<'a>>(&'a self, path: &str) -> Option<T> {
        self.all(path).into_iter().next()
    }

    /// The first string at `path`, or an empty one.
    pub fn text(&self, path: &str) -> &str {
        self.at(path).unwrap_or_default()
    }
}

/// Sets a field of a JSON object, if there is a value for it.
pub fn set_opt(object: &mut Value, key: &str, value: Option<impl Into<Value>>) {
    if let Some(value) = value {
        object[key] = value.into();
    }
}

/// Parses a time, and takes one without a zone as UTC.
pub fn utc_time(text: &str) -> Option<Timestamp> {
    text.parse().ok().or_else(|| Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok())
}

/// Converts a vendor's price. Zero stands for a missing price, which would pass every budget.
pub fn nonzero_price(dollars: f64) -> Option<Money> {
    Money::dollars(dollars).filter(|price| *price > Money::ZERO)
}

/// Whether a vendor's `message` contains one of the lower-case `phrases`, in any letter case.
pub fn mentions(message: &str, phrases: &[&str]) -> bool {
    let message = message.to_lowercase();
    phrases.iter().any(|phrase| message.contains(phrase))
}

/// Whether `text` is a hyphenated UUID.
pub fn is_uuid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.chars().all(|c| c == '-' || c.is_ascii_hexdigit())
}
