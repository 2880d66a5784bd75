//! The address of data outside Stado.

use std::str::FromStr;

use derive_more::Display;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::SpecError;
use crate::id::serialized_as_text;

/// An object or a folder in a bucket, a Hugging Face repository, or a file on the web.
#[derive(
    Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Display, Serialize, Deserialize, JsonSchema,
)]
#[serde(try_from = "String", into = "String")]
pub struct RemoteUrl(String);

impl RemoteUrl {
    pub fn is_bucket(&self) -> bool {
        ["s3://", "gs://", "az://"].iter().any(|scheme| self.0.starts_with(scheme))
    }
}

impl FromStr for RemoteUrl {
    type Err = SpecError;

    fn from_str(text: &str) -> Result<Self, SpecError> {
        match text.split_once("://") {
            Some(("s3" | "gs" | "az" | "hf" | "https", _)) => Ok(Self(text.to_owned())),
            _ => Err(SpecError::InvalidSource(text.to_owned())),
        }
    }
}

serialized_as_text!(RemoteUrl);
