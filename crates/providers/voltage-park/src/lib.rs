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
pub use crate::provider::VoltagePark;

/// Voltage Park's names, settings, offers and limits.
pub fn descriptor() -> &'static Descriptor {
    static DESCRIPTOR: LazyLock<Descriptor> = LazyLock::new(|| {
        let mut park = Descriptor::new("voltage-park", "Voltage Park");
        park.aliases = &["voltagepark"];
        park.settings =
            vec![Setting::optional("location", "The UUID of the one location to rent at.")];
        park.offers = offers::declared();
        park.ssh_user = "user";
        park.guide = Some(guide::build);
        park.checked_against = "second-hand notes only";
        park
    });
    &DESCRIPTOR
}

/// Builds the adapter from its section of a profile. This makes no call.
pub fn build(settings: &ProviderSettings, credentials: SharedCredentials) -> Result<Provider> {
    let config = Config { common: settings.common.clone(), ..settings.parse(descriptor())? };
    Ok(Provider::new(VoltagePark::new(config, credentials)?))
}
