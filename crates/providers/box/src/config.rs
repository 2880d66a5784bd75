//! The adapter's settings and their validation.

use stado_core::prelude::*;

/// The settings of the Box adapter.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct Config {
    /// The organization whose wallet pays and whose machines are listed. Without one it is the
    /// account's active wallet, which can be changed elsewhere.
    pub org: Option<String>,
    /// The settings common to all vendors.
    #[serde(skip)]
    pub common: CommonSettings,
}

impl Config {
    /// Returns the defaults, since no setting is required.
    pub fn new() -> Self {
        Self::default()
    }
}
