//! The secret variables of a job.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use derive_more::Display;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::SpecError;

/// Where the value of one of a job's secret variables comes from. It is safe to store and show.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Secret {
    /// The submitter's own value, encrypted by the coordinator.
    Sealed(String),
    /// Read from the credential store at each attempt.
    Stored(SecretField),
}

/// A field of the stored credential that has a role, written `role#field`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display)]
#[display("{role}#{field}")]
pub struct SecretField {
    /// The role, in lower case.
    pub role: String,
    pub field: String,
}

impl SecretField {
    /// Whether `text` can name a role or a field in every store.
    pub fn is_name(text: &str) -> bool {
        (1..=128).contains(&text.len())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    }

    /// Normalises a role. Messages show a role as its tag, so that form is accepted too.
    pub fn role_of(typed: &str) -> String {
        typed.trim().to_lowercase().trim_start_matches("stado:role:").to_owned()
    }

    /// The variable that the env store reads the field from.
    pub fn variable(role: &str, field: &str) -> String {
        let name = format!("{role}_{field}").to_uppercase();
        name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '*', "_")
    }
}

impl FromStr for SecretField {
    type Err = SpecError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let halves = text.split_once('#').map(|(role, field)| (Self::role_of(role), field.trim()));
        match halves {
            Some((role, field)) if Self::is_name(&role) && Self::is_name(field) => {
                Ok(Self { role, field: field.to_owned() })
            }
            _ => Err(SpecError::InvalidSecretField),
        }
    }
}

/// Secret variables in the clear, by name, on their way to the coordinator or to an agent. They
/// are never stored.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SecretValues(pub BTreeMap<String, String>);

impl SecretValues {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl fmt::Debug for SecretValues {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}
