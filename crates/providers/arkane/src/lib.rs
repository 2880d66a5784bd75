#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

mod config;
mod provider;
mod wire;

use std::sync::LazyLock;

pub use stado_core;
use stado_core::prelude::*;

pub use crate::config::Config;
pub use crate::provider::Arkane;

/// Arkane Cloud's names. It has no settings and no offers.
pub fn descriptor() -> &'static Descriptor {
    static DESCRIPTOR: LazyLock<Descriptor> = LazyLock::new(|| {
        let mut arkane = Descriptor::new("arkane", "Arkane Cloud");
        arkane.aliases = &["arkane-cloud"];
        arkane.boots = Boots::Never;
        arkane.metering = Metering::by(Duration::from_secs(1));
        arkane.metering.disk_gib_month = Money::cents(20);
        arkane.checked_against = "second-hand notes only, from a single source";
        arkane
    });
    &DESCRIPTOR
}

/// Builds the adapter from its section of a profile. This makes no call.
pub fn build(settings: &ProviderSettings, credentials: SharedCredentials) -> Result<Provider> {
    Ok(Provider::new(Arkane::new(Config { common: settings.common.clone() }, credentials)?))
}
