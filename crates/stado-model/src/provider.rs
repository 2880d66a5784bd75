//! The record of a provider.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::MarketplaceState;

/// The state of a provider that survives a restart, and is shown while no coordinator runs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ProviderRecord {
    pub id: String,
    /// What is wrong with the provider.
    pub error: Option<String>,
    /// Keyed by the image that the jobs named. The empty key is the provider's default image.
    pub failed_boots: BTreeMap<String, FailedBoots>,
    /// A digest of the settings under which those boots failed.
    pub boot_settings: String,
    /// Empty unless the provider is a marketplace at which we offer a host.
    #[serde(default)]
    pub selling: MarketplaceState,
}

/// The boots that have failed since the last successful one.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct FailedBoots {
    pub count: u32,
    pub last_reason: String,
    pub paused_until: Option<Timestamp>,
}
