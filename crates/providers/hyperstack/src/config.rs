//! The adapter's settings and their validation.

use stado_core::prelude::*;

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
    /// The settings common to all vendors.
    #[serde(skip)]
    pub common: CommonSettings,
}

impl Config {
    /// Takes the required settings, and uses defaults for the others.
    pub fn new(
        environment: impl Into<String>,
        image: impl Into<String>,
        key_name: impl Into<String>,
    ) -> Self {
        let environment = environment.into();
        let image = image.into();
        let key_name = key_name.into();
        Self { environment, image, key_name, common: CommonSettings::default() }
    }

    /// Trims the settings. Fails if one is blank.
    pub(crate) fn validated(self) -> Result<Self> {
        let required = |key, value| descriptor().required(key, value);
        Ok(Self {
            environment: required("environment", &self.environment)?,
            image: required("image", &self.image)?,
            key_name: required("key_name", &self.key_name)?,
            common: self.common,
        })
    }
}
