#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

mod config;
mod gateway;
mod group;
mod offers;
mod order;
mod provider;
mod wire;

use std::sync::LazyLock;

pub use stado_core;
use stado_core::prelude::*;

pub use crate::config::{Config, Priority};
pub use crate::provider::Salad;

/// SaladCloud's names, settings, offers and limits.
pub fn descriptor() -> &'static Descriptor {
    static DESCRIPTOR: LazyLock<Descriptor> = LazyLock::new(|| {
        let mut salad = Descriptor::new("salad", "SaladCloud");
        salad.aliases = &["saladcloud"];
        salad.settings = config::settings();
        salad.offers = offers::declared(&Config::new("", ""));
        salad.offers_under = |_, settings| {
            let config = Config::read(settings)?;
            Ok(offers::declared(&config).into_iter().chain(offers::cpu_sizes(&config)).collect())
        };
        salad.open_catalogue = true;
        salad.request_interval = Duration::from_millis(250);
        // The image is copied to Salad, and then pulled over a home connection.
        salad.boot_timeout = Duration::from_mins(40);
        salad.boots = Boots::Container;
        salad.unique_names = true;
        salad.metering = Metering::by(Duration::from_secs(1));
        salad.checked_against = "the vendor's API description and second-hand notes";
        salad
    });
    &DESCRIPTOR
}

/// Builds the adapter from its section of a profile. This makes no call.
pub fn build(settings: &ProviderSettings, credentials: SharedCredentials) -> Result<Provider> {
    let config = Config::read(settings).map_err(|error| error.into_error(descriptor()))?;
    Ok(Provider::new(Salad::new(config, credentials)?))
}
