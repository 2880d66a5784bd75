#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

mod account;
mod provider;
mod wire;

use std::sync::LazyLock;

pub use stado_core;
use stado_core::prelude::*;

pub use crate::provider::BoxCloud;

/// Box's names, settings, offers and limits.
pub fn descriptor() -> &'static Descriptor {
    static DESCRIPTOR: LazyLock<Descriptor> = LazyLock::new(|| {
        let mut vendor = Descriptor::new("box", "Box");
        let meaning = "The organization whose wallet pays; unset, the account's active one.";
        vendor.settings = vec![Setting::optional("org", meaning).scoping()];
        vendor.credential_item = Some("stado-box");
        vendor.ceiling = Ceiling::Limits;
        vendor.offers = declared_offers();
        vendor.launch_interval = Duration::from_secs(5);
        vendor.boot_timeout = Duration::from_mins(10);
        vendor.ssh_user = "user";
        vendor.billing = Some("balance and billing health");
        vendor.enforces_lifetime = true;
        vendor.restarts = true;
        vendor.metering = Metering::by(Duration::from_secs(1));
        vendor.checked_against = "an API description rebuilt from the vendor's SDK";
        vendor
    });
    &DESCRIPTOR
}

/// Builds the adapter from its section of a profile. This makes no call.
pub fn build(settings: &ProviderSettings, credentials: SharedCredentials) -> Result<Provider> {
    let config = Config { common: settings.common.clone(), ..settings.parse(descriptor())? };
    let cloud = Arc::new(BoxCloud::new(config, credentials)?);
    let mut provider = Provider::sharing(cloud.clone());
    provider.limits = Some(cloud.clone());
    provider.billing = Some(cloud);
    Ok(provider)
}

const PRICE_DATE: &str = "November 2026";

/// Type, cores, GiB of memory, and thousandths of a dollar an hour.
const TYPES: [(&str, u32, u64, u64); 4] =
    [("small", 2, 4, 18), ("default", 4, 8, 36), ("large", 8, 16, 72), ("xlarge", 16, 32, 200)];

fn declared_offers() -> Vec<Offer> {
    let offer = |(name, cpus, memory_gib, mills): (&str, u32, u64, u64)| {
        let price = Money::micros(mills * 1000);
        Offer::cpu(name).with_host(cpus, memory_gib).with_estimate(price, PRICE_DATE)
    };
    TYPES.map(offer).into()
}

/// The settings of the Box adapter.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct Config {
    /// The organization whose wallet pays and whose machines are listed. Without one it is the
    /// account's active wallet, which can be changed elsewhere.
    pub org: Option<String>,
    /// The settings common to all vendors.
    #[serde(skip)]
    pub common: CommonSettings,
}

impl Config {
    /// Returns the defaults, since no setting is required.
    pub fn new() -> Self {
        Self::default()
    }
}
