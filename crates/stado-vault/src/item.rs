//! Items: the secret fields of one role, parsed from the JSON that a user gives.

use std::collections::BTreeMap;

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Map, Value};
use stado_config::Problem;
use stado_config::text::normalize;
use stado_core::credential::Credential;
use stado_core::{Descriptor, text};
use stado_model::SecretField;

use crate::builtin_roles::builtin_fields;
use crate::role::label;
use crate::{Result, Role, VaultError, file};

pub(crate) type Fields = BTreeMap<String, SecretString>;

/// The secret fields that are kept under one role.
#[derive(Debug, Serialize, Deserialize)]
pub struct Item {
    pub(crate) role: String,
    #[serde(rename = "type")]
    pub(crate) kind: String,
    #[serde(serialize_with = "expose")]
    pub(crate) fields: Fields,
}

/// What may be shown of an item.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Summary {
    pub role: String,
    #[serde(rename = "type")]
    pub kind: String,
    /// The names of its fields.
    pub fields: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("the credential for {role} was not stored: {cause}; give {{{example}}} on standard input")]
struct NotStored {
    role: String,
    cause: InvalidItem,
    example: String,
}

#[derive(Debug, thiserror::Error)]
enum InvalidItem {
    #[error(transparent)]
    Encoding(#[from] Problem),
    #[error("{0}")]
    NotJson(stado_core::text::JsonError),
    #[error("the input is empty")]
    Empty,
    #[error("it is not an object with fields")]
    NotObject,
    #[error("a field's name is not made of letters, digits, `.`, `_` and `-`")]
    FieldName,
    #[error("the field {0} is given twice")]
    Duplicate(String),
    #[error("it has no field {0}")]
    Missing(&'static str),
    #[error("the field {0} is not text in quotes")]
    NotText(String),
    #[error("the field {0} is empty")]
    Blank(String),
}

impl Item {
    /// Reads a JSON object of fields. A vendor's item needs every field that its descriptor
    /// requires, and keeps only those that it names.
    pub fn parse(role: &Role, kind: &str, json: &[u8]) -> Result<Self> {
        let kind = label("type", kind, "api-key")?;
        let fields = parse_fields(role, json).map_err(|cause| {
            let names = role.vendor().map_or(&["name"][..], |vendor| vendor.credential_fields);
            let shape: Vec<_> = names.iter().map(|name| format!(r#""{name}": "...""#)).collect();
            let role = role.name().to_owned();
            VaultError::refused(NotStored { role, cause, example: shape.join(", ") })
        })?;
        Ok(Self { role: role.name().to_owned(), kind, fields })
    }

    /// The item as a credential, to test it before it is stored. `origin` completes "the credential
    /// in".
    pub fn credential(&self, origin: &str) -> Credential {
        credential(origin, &self.fields)
    }

    pub fn summary(&self) -> Summary {
        let fields = self.fields.keys().cloned().collect();
        Summary { role: self.role.clone(), kind: self.kind.clone(), fields }
    }
}

pub(crate) fn credential(origin: &str, fields: &Fields) -> Credential {
    let empty = Credential::new(origin);
    fields.iter().fold(empty, |all, (name, value)| all.with_field(name, value.expose_secret()))
}

fn parse_fields(role: &Role, json: &[u8]) -> Result<Fields, InvalidItem> {
    let json = file::decode(json)?;
    if json.trim_ascii().is_empty() {
        return Err(InvalidItem::Empty);
    }
    match (text::parse_json(json.as_bytes()).map_err(InvalidItem::NotJson)?, role.vendor()) {
        (Value::Object(object), Some(vendor)) => vendor_fields(&object, vendor),
        (Value::Object(object), None) if !object.is_empty() => other_fields(&object, role),
        _ => Err(InvalidItem::NotObject),
    }
}

/// Names keep their spelling, except those that Stado itself reads.
fn other_fields(object: &Map<String, Value>, role: &Role) -> Result<Fields, InvalidItem> {
    let mut fields = Fields::new();
    for (key, value) in object {
        let builtin =
            builtin_fields(role.name()).iter().find(|name| normalize(name) == normalize(key));
        let name = builtin.map_or(key.trim(), |name| name);
        if !SecretField::is_name(name) {
            return Err(InvalidItem::FieldName);
        } else if fields.keys().any(|earlier| earlier.eq_ignore_ascii_case(name)) {
            return Err(InvalidItem::Duplicate(name.to_string()));
        }
        fields.insert(name.to_owned(), secret(name, value)?);
    }
    Ok(fields)
}

fn vendor_fields(object: &Map<String, Value>, vendor: &Descriptor) -> Result<Fields, InvalidItem> {
    let mut fields = Fields::new();
    for name in vendor.credential_fields.iter().chain(vendor.optional_credential_fields) {
        let mut spellings = object.iter().filter(|(key, _)| normalize(key) == normalize(name));
        // Such a field contains a key file, which may be given as it was downloaded.
        let is_file = name.ends_with("_json");
        let value = match (spellings.next().map(|(_, value)| value), spellings.next()) {
            (_, Some(_)) => return Err(InvalidItem::Duplicate(name.to_string())),
            (Some(file @ Value::Object(_)), _) if is_file => file.to_string().into(),
            (None, _) if is_file && object.contains_key("private_key") => {
                Value::from(object.clone()).to_string().into()
            }
            (None | Some(Value::Null), _) if !vendor.credential_fields.contains(name) => continue,
            (Some(value), _) => secret(name, value)?,
            (None, _) => return Err(InvalidItem::Missing(name)),
        };
        fields.insert((*name).to_owned(), value);
    }
    Ok(fields)
}

fn secret(name: &str, value: &Value) -> Result<SecretString, InvalidItem> {
    match value.as_str() {
        // Any other number may have lost digits on its way here.
        None if value.is_u64() => Ok(value.to_string().into()),
        None => Err(InvalidItem::NotText(name.to_owned())),
        Some(text) if text.trim().is_empty() => Err(InvalidItem::Blank(name.to_owned())),
        Some(text) => Ok(text.into()),
    }
}

fn expose<S: Serializer>(fields: &Fields, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(fields.iter().map(|(name, value)| (name, value.expose_secret())))
}
