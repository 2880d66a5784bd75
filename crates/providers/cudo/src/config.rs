use serde::Deserialize;
use stado_core::settings::CommonSettings;
use stado_core::{ErrorKind, Result};

use crate::descriptor;

/// The settings of the Cudo Compute adapter.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct Config {
    /// The project to rent in. Its machines in all data centres are listed.
    #[serde(default)]
    pub project_id: String,
    /// The data centre to rent in, such as `se-stockholm-1`.
    #[serde(default)]
    pub data_center: String,
    /// The image to boot.
    #[serde(default)]
    pub image_id: String,
    /// The vCPUs of each machine.
    pub vcpus: u32,
    /// The memory of each machine, in GiB.
    pub memory_gib: u32,
    /// The settings that every vendor has.
    #[serde(skip)]
    pub common: CommonSettings,
}

impl Config {
    /// The required settings, and defaults for the others.
    pub fn new(
        project_id: impl Into<String>,
        data_center: impl Into<String>,
        image_id: impl Into<String>,
        vcpus: u32,
        memory_gib: u32,
    ) -> Self {
        Self {
            project_id: project_id.into(),
            data_center: data_center.into(),
            image_id: image_id.into(),
            vcpus,
            memory_gib,
            common: CommonSettings::default(),
        }
    }

    /// The settings as Cudo spells them, or an error if one is blank or zero.
    pub(crate) fn checked(self) -> Result<Self> {
        for (key, count) in [("vcpus", self.vcpus), ("memory_gib", self.memory_gib)] {
            if count == 0 {
                let problem = format!("cudo.{key} cannot be zero; write 1 or more");
                return Err(descriptor().error(ErrorKind::InvalidConfig, problem));
            }
        }
        Ok(Self {
            project_id: descriptor().host_label("project_id", &self.project_id)?,
            data_center: descriptor().required("data_center", &self.data_center)?.to_lowercase(),
            image_id: descriptor().required("image_id", &self.image_id)?,
            ..self
        })
    }
}
