#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

mod account;
mod config;
mod offers;
mod order;
mod provider;
mod wire;

use std::sync::LazyLock;

pub use stado_core;
use stado_core::prelude::*;

pub use crate::config::Config;
pub use crate::provider::BoxCloud;

/// Box's names, settings, offers and limits.
pub fn descriptor() -> &'static Descriptor {
    static DESCRIPTOR: LazyLock<Descriptor> = LazyLock::new(|| {
        let mut vendor = Descriptor::new("box", "Box");
        let meaning = "The organization whose wallet pays; unset, the account's active one.";
        vendor.settings = vec![Setting::optional("org", meaning).scoping()];
        vendor.credential_item = Some("stado-box");
        vendor.ceiling = Ceiling::Limits;
        vendor.offers = offers::declared();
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
