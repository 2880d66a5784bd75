#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

mod config;
mod provider;
mod wire;

use std::sync::{Arc, LazyLock};
use std::time::Duration;

pub use stado_core;
use stado_core::credential::CredentialSource;
use stado_core::descriptor::Boots;
use stado_core::registry::Provider;
use stado_core::settings::ProviderSettings;
use stado_core::{Descriptor, Metering, Money, Result};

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

/// Builds the adapter from its section of a profile, for a
/// [`Registry`](stado_core::registry::Registry). This makes no call.
pub fn build(
    settings: &ProviderSettings,
    credentials: Arc<dyn CredentialSource>,
) -> Result<Provider> {
    Ok(Provider::new(Arkane::new(Config { common: settings.common.clone() }, credentials)?))
}
