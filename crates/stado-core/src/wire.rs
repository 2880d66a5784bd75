//! Pieces of vendors' answers that several vendors get wrong alike.

use serde::{Deserialize, Deserializer};

/// A number that may come in quotes.
#[derive(Debug, Clone, Copy, Default, PartialEq, PartialOrd)]
pub struct Number(pub f64);

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let number = match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(text) => text.trim().parse().ok(),
            other => other.as_f64(),
        };
        let finite = number.filter(|number: &f64| number.is_finite());
        finite.map(Self).ok_or_else(|| serde::de::Error::custom("not a number"))
    }
}

/// For `#[serde(default, deserialize_with = "…")]`: a value that is null or of another shape reads
/// as its default, so that one odd detail does not hide every machine in a list. Not for an id or
/// for the list itself.
pub fn lenient<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: serde::de::DeserializeOwned + Default,
{
    Ok(T::deserialize(serde_json::Value::deserialize(deserializer)?).unwrap_or_default())
}
