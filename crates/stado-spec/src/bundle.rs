//! The name of an object in the store.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// An object that is identified by its hash. For a manifest, the size is that of its files.
#[derive(
    Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub struct Bundle {
    /// The hash in lower-case hexadecimal.
    pub sha256: String,
    pub bytes: u64,
}
