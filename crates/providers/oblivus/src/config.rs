//! The adapter's settings and their validation.

use stado_core::prelude::*;

use crate::descriptor;

/// The settings of the Oblivus Cloud adapter.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct Config {
    /// The site to rent at, such as `MON1`. Machines of all sites are listed.
    #[serde(default)]
    pub location: String,
    /// The image's family, such as `UBUNTU`.
    #[serde(default)]
    pub os_label: String,
    /// The image within that family, such as `ubuntu2204`.
    #[serde(default)]
    pub os_name: String,
    /// A public key, as a line of `authorized_keys`.
    #[serde(default)]
    pub ssh_public_key: String,
    /// The image's account, if it is not `ubuntu`.
    pub ssh_user: Option<String>,
    /// The settings common to all vendors.
    #[serde(skip)]
    pub common: CommonSettings,
}

impl Config {
    /// Takes the required settings, and uses defaults for the others.
    pub fn new(
        location: impl Into<String>,
        os_label: impl Into<String>,
        os_name: impl Into<String>,
        ssh_public_key: impl Into<String>,
    ) -> Self {
        Self {
            location: location.into(),
            os_label: os_label.into(),
            os_name: os_name.into(),
            ssh_public_key: ssh_public_key.into(),
            ssh_user: None,
            common: CommonSettings::default(),
        }
    }

    /// Normalises the settings. The error names a missing or invalid one.
    pub(crate) fn validated(self) -> Result<Self> {
        let required = |key, value| descriptor().required(key, value);
        Ok(Self {
            location: required("location", &self.location)?.to_uppercase(),
            os_label: required("os_label", &self.os_label)?,
            os_name: required("os_name", &self.os_name)?,
            ssh_public_key: required("ssh_public_key", &self.ssh_public_key)?,
            ssh_user: non_blank(self.ssh_user),
            common: self.common,
        })
    }
}
