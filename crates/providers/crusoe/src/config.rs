//! The adapter's settings and their validation.

use stado_core::prelude::*;

use crate::descriptor;

/// The settings of the Crusoe Cloud adapter.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct Config {
    /// The id of the project, a UUID. Its machines in all locations are listed.
    #[serde(default)]
    pub project_id: String,
    /// The location to rent in, such as `us-east1-a`.
    #[serde(default)]
    pub location: String,
    /// A line of `authorized_keys`. Crusoe launches no machine without one.
    #[serde(default)]
    pub ssh_public_key: String,
    /// The image to boot. Without one, an image with the drivers for the type is chosen.
    pub image: Option<String>,
    /// The settings common to all vendors.
    #[serde(skip)]
    pub common: CommonSettings,
}

impl Config {
    /// Takes the required settings, and uses defaults for the others.
    pub fn new(
        project_id: impl Into<String>,
        location: impl Into<String>,
        ssh_public_key: impl Into<String>,
    ) -> Self {
        Self {
            project_id: project_id.into(),
            location: location.into(),
            ssh_public_key: ssh_public_key.into(),
            image: None,
            common: CommonSettings::default(),
        }
    }

    /// Normalises the settings. The error names a missing or invalid one.
    pub(crate) fn validated(self) -> Result<Self> {
        let required = |key, value| descriptor().required(key, value);
        let project_id = required("project_id", &self.project_id)?.to_lowercase();
        if !is_uuid(&project_id) {
            let problem = "crusoe.project_id is not a UUID; write the project's id, not its name";
            return Err(descriptor().invalid_config(problem));
        }
        let ssh_public_key = required("ssh_public_key", &self.ssh_public_key)?;
        if ssh_public_key.contains("PRIVATE KEY") || !ssh_public_key.contains(' ') {
            let problem = "crusoe.ssh_public_key is not a public key; write the line that a .pub \
                           file holds";
            return Err(descriptor().invalid_config(problem));
        }
        Ok(Self {
            project_id,
            location: required("location", &self.location)?.to_lowercase(),
            ssh_public_key,
            image: non_blank(self.image),
            common: self.common,
        })
    }
}
