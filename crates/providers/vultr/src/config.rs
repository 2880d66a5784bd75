use serde::Deserialize;
use stado_core::settings::{CommonSettings, given};
use stado_core::{ErrorKind, Result};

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
    /// The settings that every vendor has.
    #[serde(skip)]
    pub common: CommonSettings,
}

impl Config {
    /// The required settings, and defaults for the others.
    pub fn new(region: impl Into<String>, os_id: u32) -> Self {
        Self { region: region.into(), os_id, ssh_key_id: None, common: CommonSettings::default() }
    }

    /// The settings as Vultr spells them, or an error if a required one is blank.
    pub(crate) fn checked(self) -> Result<Self> {
        let region = descriptor().host_label("region", &self.region)?;
        if self.os_id == 0 {
            let problem = descriptor().missing_setting("os_id");
            return Err(descriptor().error(ErrorKind::InvalidConfig, problem));
        }
        Ok(Self { region, ssh_key_id: given(self.ssh_key_id), ..self })
    }
}
