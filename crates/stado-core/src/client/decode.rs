//! Decodes a JSON response, or one of its fields.

use serde::de::DeserializeOwned;
use serde_json::Value;

/// Why a response could not be decoded. No variant quotes the body, which can contain secrets.
#[derive(Debug, thiserror::Error)]
pub(super) enum DecodeError {
    #[error("it is not whole JSON")]
    Syntax,
    /// Contains serde's message, which names the field.
    #[error("{0}")]
    MissingField(String),
    #[error("`{0}` has an unexpected value")]
    UnexpectedValue(String),
}

/// Decodes the field at the dotted `path`, or the entire body if `path` is empty.
pub(super) fn decode<T: DeserializeOwned>(body: &[u8], path: &str) -> Result<T, DecodeError> {
    if path.is_empty() {
        return deserialize(&mut serde_json::Deserializer::from_slice(body), path);
    }
    let mut value: Value = decode(body, "")?;
    let mut keys = path.split('.').peekable();
    while let Some(key) = keys.next() {
        let missing = || DecodeError::MissingField(format!("missing field `{key}`"));
        value = match value.get_mut(key).map(Value::take) {
            Some(field) => field,
            // An absent last field is valid only for a type that accepts null, such as `Option`.
            None if value.is_object() && keys.peek().is_none() => {
                return T::deserialize(Value::Null).map_err(|_| missing());
            }
            None => return Err(missing()),
        };
    }
    deserialize(value, path)
}

fn deserialize<'de, T: DeserializeOwned>(
    json: impl serde::Deserializer<'de, Error = serde_json::Error>,
    path: &str,
) -> Result<T, DecodeError> {
    serde_path_to_error::deserialize(json).map_err(|error| {
        let detail = error.inner().to_string();
        if !error.inner().is_data() {
            DecodeError::Syntax
        } else if detail.starts_with("missing field") {
            DecodeError::MissingField(detail)
        } else {
            let rest = error.path().to_string();
            let dot = if path.is_empty() || rest.starts_with('[') { "" } else { "." };
            let is_root = rest == "." && !path.is_empty();
            DecodeError::UnexpectedValue(if is_root {
                path.into()
            } else {
                format!("{path}{dot}{rest}")
            })
        }
    })
}
