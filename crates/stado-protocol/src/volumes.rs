//! The requests and responses of the routes for volumes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stado_model::{Bundle, Volume};

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct VolumeList {
    pub volumes: Vec<Volume>,
}

/// Adds an upload to a volume, in place of the files that have the same names.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct VolumeAddition {
    pub content: Bundle,
    /// The name of an upload that is one file.
    pub file_name: Option<String>,
}
