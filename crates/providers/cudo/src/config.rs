//! The adapter's settings and their validation.

use stado_core::prelude::*;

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
    /// The settings common to all vendors.
    #[serde(skip)]
    pub common: CommonSettings,
}

impl Config {
    /// Takes the required settings, and uses defaults for the others.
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

    /// Normalises the settings. The error names a missing or invalid one.
    pub(crate) fn validated(self) -> Result<Self> {
        for (key, count) in [("vcpus", self.vcpus), ("memory_gib", self.memory_gib)] {
            if count == 0 {
                let problem = format!("cudo.{key} cannot be zero; write 1 or more");
                return Err(descriptor().invalid_config(problem));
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

/// The quantities that a machine is ordered and billed by.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub(crate) gpus: u32,
    pub(crate) vcpus: u32,
    pub(crate) memory_gib: u64,
    pub(crate) disk_gib: u64,
}

impl Shape {
    /// Takes the sizes from `offer`, or else from the settings.
    pub(crate) fn of(offer: &Offer, disk_gib: u64, config: &Config) -> Self {
        let memory_gib = offer.memory.map(|memory| memory.as_mib().div_ceil(1024));
        Self {
            gpus: offer.gpus,
            vcpus: offer.cpus.unwrap_or(config.vcpus),
            memory_gib: memory_gib.unwrap_or(config.memory_gib.into()),
            disk_gib,
        }
    }
}
