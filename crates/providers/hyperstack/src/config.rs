use serde::Deserialize;
use stado_core::Result;
use stado_core::settings::CommonSettings;

use crate::descriptor;

/// The settings of the Hyperstack adapter.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct Config {
    /// The environment to rent in, which fixes the region. Machines of all environments are listed.
    #[serde(default)]
    pub environment: String,
    /// The exact name of an image in that region.
    #[serde(default)]
    pub image: String,
    /// The name of a key pair in that environment. Hyperstack launches no machine without one.
    #[serde(default)]
    pub key_name: String,
    /// The settings that every vendor has.
    #[serde(skip)]
    pub common: CommonSettings,
}

impl Config {
    /// The required settings, and defaults for the others.
    pub fn new(
        environment: impl Into<String>,
        image: impl Into<String>,
        key_name: impl Into<String>,
    ) -> Self {
        let (environment, image, key_name) = (environment.into(), image.into(), key_name.into());
        Self { environment, image, key_name, common: CommonSettings::default() }
    }

    /// The settings without the space around them, or an error if one is blank.
    pub(crate) fn checked(self) -> Result<Self> {
        let required = |key, value| descriptor().required(key, value);
        Ok(Self {
            environment: required("environment", &self.environment)?,
            image: required("image", &self.image)?,
            key_name: required("key_name", &self.key_name)?,
            common: self.common,
        })
    }
}
