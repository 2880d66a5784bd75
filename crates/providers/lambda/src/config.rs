//! The adapter's settings and their validation.

use stado_core::prelude::*;

use crate::descriptor;

/// The settings of the Lambda Cloud adapter.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct Config {
    /// The region to rent in, such as `us-east-1`. Machines of all regions are listed.
    #[serde(default)]
    pub region: String,
    /// The name of an SSH key in the account. Lambda launches no machine without one.
    #[serde(default)]
    pub ssh_key_name: String,
    /// The image family to boot. Without one Lambda boots Lambda Stack.
    pub image_family: Option<String>,
    /// The settings common to all vendors.
    #[serde(skip)]
    pub common: CommonSettings,
}

impl Config {
    /// Takes the required settings, and uses defaults for the others.
    pub fn new(region: impl Into<String>, ssh_key_name: impl Into<String>) -> Self {
        let region = region.into();
        let ssh_key_name = ssh_key_name.into();
        Self { region, ssh_key_name, image_family: None, common: CommonSettings::default() }
    }

    /// Normalises the settings. The error names a missing or invalid one.
    pub(crate) fn validated(self) -> Result<Self> {
        let required = |key, value| descriptor().required(key, value);
        Ok(Self {
            region: required("region", &self.region)?.to_lowercase(),
            ssh_key_name: required("ssh_key_name", &self.ssh_key_name)?,
            image_family: non_blank(self.image_family).map(|family| family.to_lowercase()),
            common: self.common,
        })
    }
}
