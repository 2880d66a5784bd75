#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

mod provider;

use std::sync::LazyLock;

pub use stado_core;
use stado_core::prelude::*;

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

/// The settings of the Arkane Cloud adapter.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Config {
    /// The settings common to all vendors.
    pub common: CommonSettings,
}

impl Config {
    /// Returns the defaults, since no setting is required.
    pub fn new() -> Self {
        Self::default()
    }
}
