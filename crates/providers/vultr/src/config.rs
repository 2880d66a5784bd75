//! The adapter's settings and their validation.

use stado_core::prelude::*;

use crate::descriptor;

/// The settings of the Vultr adapter.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct Config {
    /// The region to rent in, such as `ewr`. Machines of all regions are listed.
    #[serde(default)]
    pub region: String,
    /// The number of a stock image, such as 1743 for Ubuntu 22.04.
    #[serde(default)]
    pub os_id: u32,
    /// The id of an SSH key in the account, to install for `root`.
    pub ssh_key_id: Option<String>,
    /// The settings common to all vendors.
    #[serde(skip)]
    pub common: CommonSettings,
}

impl Config {
    /// Takes the required settings, and uses defaults for the others.
    pub fn new(region: impl Into<String>, os_id: u32) -> Self {
        Self { region: region.into(), os_id, ssh_key_id: None, common: CommonSettings::default() }
    }

    /// Normalises the settings. The error names a missing or invalid one.
    pub(crate) fn validated(self) -> Result<Self> {
        let region = descriptor().host_label("region", &self.region)?;
        if self.os_id == 0 {
            return Err(descriptor().invalid_config(descriptor().missing_setting("os_id")));
        }
        Ok(Self { region, ssh_key_id: non_blank(self.ssh_key_id), ..self })
    }
}
