//! Text helpers shared by Stado's crates: JSON files, spelling suggestions and redaction.

use std::fmt;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

/// Why a JSON file could not be read.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum JsonError {
    #[error("it is not UTF-8 text; save it as UTF-8")]
    Encoding,
    /// Stores the parser's message, since its error cannot be cloned.
    #[error("it is not valid JSON: {0}")]
    Syntax(String),
}

/// Reads a JSON file as editors save it. A repeated key is refused, since either value could be
/// the one that was meant. The error gives the line and column and quotes no value.
pub fn parse_json(bytes: &[u8]) -> Result<Value, JsonError> {
    let text = str::from_utf8(bytes).map_err(|_| JsonError::Encoding)?;
    serde_json::from_str::<UniqueKeys>(text.trim_start_matches('\u{feff}'))
        .map(|parsed| parsed.0)
        .map_err(|error| JsonError::Syntax(error.to_string()))
}

/// The candidate that `typed` is most likely a misspelling of.
pub fn nearest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    candidates
        .into_iter()
        .map(|candidate| (strsim::damerau_levenshtein(&typed, candidate), candidate))
        .filter(|(distance, candidate)| *distance <= (candidate.len() / 3).max(1))
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, candidate)| candidate)
}

/// ` (did you mean `x`?)`, or nothing when no candidate is near.
pub fn suggestion<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    nearest(typed, candidates).map(|name| format!(" (did you mean `{name}`?)")).unwrap_or_default()
}

pub fn redact(text: &str, secret: &str) -> String {
    if secret.is_empty() { text.to_owned() } else { text.replace(secret, "[redacted]") }
}

pub fn sha256_hex(bytes: &[u8]) -> String {
    hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes))
}

struct UniqueKeys(Value);

impl<'de> Deserialize<'de> for UniqueKeys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(UniqueKeysVisitor).map(Self)
    }
}

struct UniqueKeysVisitor;

impl<'de> Visitor<'de> for UniqueKeysVisitor {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut sequence: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(UniqueKeys(item)) = sequence.next_element()? {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut object = Map::new();
        while let Some(key) = entries.next_key::<String>()? {
            if object.contains_key(&key) {
                return Err(de::Error::custom(format!("the key `{key}` appears twice")));
            }
            object.insert(key, entries.next_value::<UniqueKeys>()?.0);
        }
        Ok(object.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_saved_on_windows_reads_like_a_clean_one() {
        let parsed = parse_json(b"\xef\xbb\xbf{\r\n \"a\": [1, null]\r\n}\r\n");
        assert_eq!(parsed.unwrap(), serde_json::json!({"a": [1, null]}));
    }

    #[test]
    fn a_repeated_key_is_refused_with_its_place() {
        let error = parse_json(b"{\"a\": {\"b\": 1,\n\"b\": 2}}").unwrap_err().to_string();
        assert!(error.contains("`b` appears twice at line 2"), "{error}");
    }

    #[test]
    fn only_a_near_name_is_suggested() {
        assert_eq!(nearest("Lamdba", ["local", "lambda"]), Some("lambda"));
        assert_eq!(nearest("gcp", ["local", "lambda"]), None);
    }
}
