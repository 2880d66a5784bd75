#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

mod config;
mod guide;
mod offers;
mod provider;
mod refusal;
mod wire;

use std::sync::LazyLock;

pub use stado_core;
use stado_core::prelude::*;

pub use crate::config::Config;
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
            let config: Config = settings.parse(vendor).map_err(|error| error.to_string())?;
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
