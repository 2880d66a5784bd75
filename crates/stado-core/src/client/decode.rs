//! Decodes a JSON response, or one of its fields.

use std::sync::OnceLock;

use serde::de::{Deserialize, DeserializeOwned};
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

/// A response's body. It is parsed into a tree at most once, however many fields are decoded.
pub(super) struct Body {
    pub bytes: Vec<u8>,
    tree: OnceLock<Option<Value>>,
}

impl Body {
    pub fn new(bytes: Vec<u8>) -> Self {
        Self { bytes, tree: OnceLock::new() }
    }

    /// Decodes the field at the dotted `path`, or the entire body if `path` is empty.
    pub fn decode<T: DeserializeOwned>(&self, path: &str) -> Result<T, DecodeError> {
        let json = &mut serde_json::Deserializer::from_slice(&self.bytes);
        if path.is_empty() {
            return deserialize(json, path);
        }
        let tree = self.tree.get_or_init(|| Value::deserialize(json).ok());
        let mut value = tree.as_ref().ok_or(DecodeError::Syntax)?;
        let mut keys = path.split('.').peekable();
        while let Some(key) = keys.next() {
            let missing = || DecodeError::MissingField(format!("missing field `{key}`"));
            value = match value.get(key) {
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
