use stado_core::settings::CommonSettings;

/// The settings of the Arkane Cloud adapter.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Config {
    /// The settings that every vendor has.
    pub common: CommonSettings,
}

impl Config {
    /// The defaults: no setting is required.
    pub fn new() -> Self {
        Self::default()
    }
}
