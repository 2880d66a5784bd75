//! Reading text as people and their editors write it.

use std::borrow::Cow;
use std::num::NonZeroU32;

use serde_json::Value;
use stado_core::Size;

use crate::Problem;

/// Decodes UTF-8, or the encoding that a byte-order mark names.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Problem> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed { Err(Problem::Encoding(encoding.name())) } else { Ok(text) }
}

/// Removes letter case and word separators, so that `idleTimeout` equals `idle_timeout`.
pub fn normalize(key: &str) -> String {
    let letters = key.chars().filter(|c| !c.is_whitespace() && !matches!(c, '_' | '-'));
    letters.map(|c| c.to_ascii_lowercase()).collect()
}

/// Whether a value means "not set".
pub(crate) fn is_blank(value: &Value) -> bool {
    value.is_null() || value.as_str().is_some_and(|text| text.trim().is_empty())
}

/// A string, number or boolean as text, so that quotes make no difference.
pub(crate) fn scalar(value: &Value) -> Result<String, Problem> {
    match value {
        Value::String(text) if text.trim().contains(char::is_control) => {
            Err(Problem::ControlCharacter)
        }
        Value::String(text) => Ok(text.trim().to_owned()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        _ => Err(Problem::Expected("a single value, not a list or an object")),
    }
}

pub(crate) fn parse_count(text: &str) -> Result<u32, Problem> {
    // Programs that have only floating-point numbers write 8 as 8.0.
    let count = text.strip_suffix(".0").unwrap_or(text).parse();
    count.map(NonZeroU32::get).map_err(|_| Problem::Expected("a whole number from 1"))
}

/// Formats a size without the rounding of its `Display`, so that it parses back unchanged.
pub(crate) fn exact_size(size: Size) -> String {
    match size.as_mib() {
        mib if mib % 1024 == 0 => format!("{}GB", mib / 1024),
        mib => format!("{mib}MB"),
    }
}
