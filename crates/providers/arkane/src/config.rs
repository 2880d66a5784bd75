//! The adapter's settings and their validation.

use stado_core::prelude::*;

/// The settings of the Arkane Cloud adapter.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Config {
    /// The settings common to all vendors.
    pub common: CommonSettings,
}

impl Config {
    /// Returns the defaults, since no setting is required.
    pub fn new() -> Self {
        Self::default()
    }
}
