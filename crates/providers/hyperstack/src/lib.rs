#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

mod config;
mod guide;
mod offers;
mod provider;
mod wire;

use std::sync::LazyLock;

pub use stado_core;
use stado_core::prelude::*;

pub use crate::config::Config;
pub use crate::provider::Hyperstack;

/// Hyperstack's names, settings, offers and limits.
pub fn descriptor() -> &'static Descriptor {
    static DESCRIPTOR: LazyLock<Descriptor> = LazyLock::new(|| {
        let mut hyperstack = Descriptor::new("hyperstack", "Hyperstack");
        hyperstack.settings = vec![
            Setting::required("environment", "The environment to rent in, which fixes the region."),
            Setting::required("image", "The exact name of an image with GPU drivers."),
            Setting::required("key_name", "The name of a key pair in that environment.")
                .holding(SshKey::Registered),
        ];
        hyperstack.offers = offers::declared();
        hyperstack.request_interval = Duration::from_millis(150);
        hyperstack.boot_timeout = Duration::from_mins(25);
        hyperstack.ssh_user = "ubuntu";
        hyperstack.metering = Metering::by(Duration::from_mins(1));
        hyperstack.metering.address_hour = Money::micros(6700);
        hyperstack.guide = Some(guide::build);
        hyperstack.checked_against =
            "the vendor's API description, its Python SDK and a recorded catalogue answer";
        hyperstack
    });
    &DESCRIPTOR
}

/// Builds the adapter from its section of a profile. This makes no call.
pub fn build(settings: &ProviderSettings, credentials: SharedCredentials) -> Result<Provider> {
    let config = Config { common: settings.common.clone(), ..settings.parse(descriptor())? };
    Ok(Provider::new(Hyperstack::new(config, credentials)?))
}
