#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

mod config;
mod launch;
mod offers;
mod provider;
mod release;
mod wire;

use std::sync::LazyLock;

pub use stado_core;
use stado_core::prelude::*;

pub use crate::config::Config;
pub use crate::provider::Scaleway;

/// Scaleway's names, settings, offers and limits.
pub fn descriptor() -> &'static Descriptor {
    static DESCRIPTOR: LazyLock<Descriptor> = LazyLock::new(|| {
        let mut scaleway = Descriptor::new("scaleway", "Scaleway");
        scaleway.settings = vec![
            Setting::required("zone", "The zone to rent in, such as fr-par-2.")
                .proposing("fr-par-2")
                .scoping(),
            Setting::required("project_id", "The id of the project to rent in.").scoping(),
            Setting::required(
                "image",
                "The label or id of the image to boot, such as ubuntu_noble_gpu_os_13_nvidia.",
            )
            .proposing("ubuntu_noble_gpu_os_13_nvidia"),
            Setting::optional("usd_per_eur", "The dollars that a euro of its prices counts as.")
                .of_kind(SettingKind::Dollars)
                .with_default("1.20"),
        ];
        scaleway.credential_fields = &["secret_key"];
        scaleway.offers = offers::declared(config::default_rate());
        scaleway.offers_under = |vendor, settings| {
            let config: Config = settings.parse(vendor).map_err(|error| error.to_string())?;
            Ok(offers::declared(config.rate().map_err(|error| error.to_string())?))
        };
        scaleway.ssh_remedy = Some("allow TCP port 22 in the project's default security group");
        // Only RENDER-S, which is refused, is billed by the hour.
        scaleway.metering = Metering::by(Duration::from_mins(1));
        scaleway.metering.disk_gib_month = Money::cents(14);
        scaleway.metering.address_hour = Money::micros(5000);
        scaleway.checked_against = "the vendor's API description, recorded answers and its SDK";
        scaleway
    });
    &DESCRIPTOR
}

/// Builds the adapter from its section of a profile. This makes no call.
pub fn build(settings: &ProviderSettings, credentials: SharedCredentials) -> Result<Provider> {
    let config = Config { common: settings.common.clone(), ..settings.parse(descriptor())? };
    Ok(Provider::new(Scaleway::new(config, credentials)?))
}
