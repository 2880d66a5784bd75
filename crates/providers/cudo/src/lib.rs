#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

mod guide;
mod offers;
mod provider;
mod wire;

use std::sync::LazyLock;

pub use stado_core;
use stado_core::prelude::*;

pub use crate::provider::Cudo;

/// Cudo Compute's names, settings, offers and limits.
pub fn descriptor() -> &'static Descriptor {
    static DESCRIPTOR: LazyLock<Descriptor> = LazyLock::new(|| {
        let mut cudo = Descriptor::new("cudo", "Cudo Compute");
        cudo.enforces_lifetime = true;
        cudo.aliases = &["cudo-compute"];
        cudo.settings = vec![
            Setting::required(
                "project_id",
                "The project to rent in. Cudo closed public sign-up on 31 March 2026.",
            )
            .scoping(),
            Setting::required("data_center", "The data centre to rent in, such as se-stockholm-1."),
            Setting::required(
                "image_id",
                "The image to boot, such as ubuntu-2204-nvidia-535-docker-v20241017.",
            ),
            Setting::required("vcpus", "The vCPUs of each machine.")
                .proposing("4")
                .of_kind(SettingKind::Count),
            Setting::required("memory_gib", "The memory of each machine, in GiB.")
                .proposing("16")
                .of_kind(SettingKind::Count),
        ];
        cudo.offers = offers::declared(offers::SHARE_VCPUS, offers::SHARE_MEMORY_GIB);
        cudo.offers_under = |vendor, settings| {
            let config: Config = settings.parse(vendor)?;
            Ok(offers::declared(config.vcpus, config.memory_gib))
        };
        cudo.unique_names = true;
        cudo.guide = Some(guide::build);
        cudo.checked_against = "the vendor's SDK and its API description, of a platform that \
                                closed to the public on 31 March 2026";
        cudo
    });
    &DESCRIPTOR
}

/// Builds the adapter from its section of a profile. This makes no call.
pub fn build(settings: &ProviderSettings, credentials: SharedCredentials) -> Result<Provider> {
    let config = Config { common: settings.common.clone(), ..settings.parse(descriptor())? };
    Ok(Provider::new(Cudo::new(config, credentials)?))
}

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

    fn validated(self) -> Result<Self> {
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
struct Shape {
    gpus: u32,
    vcpus: u32,
    memory_gib: u64,
    disk_gib: u64,
}

impl Shape {
    /// Takes the sizes from `offer`, or else from the settings.
    fn new(offer: &Offer, disk_gib: u64, config: &Config) -> Self {
        let memory_gib = offer.memory.map(|memory| memory.as_mib().div_ceil(1024));
        Self {
            gpus: offer.gpus,
            vcpus: offer.cpus.unwrap_or(config.vcpus),
            memory_gib: memory_gib.unwrap_or(config.memory_gib.into()),
            disk_gib,
        }
    }
}
