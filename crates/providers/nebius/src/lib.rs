#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

mod auth;
mod config;
mod offers;
mod provider;
mod refusal;
mod wire;

use std::sync::LazyLock;

pub use stado_core;
use stado_core::prelude::*;

pub use crate::config::Config;
pub use crate::provider::Nebius;

/// Nebius AI Cloud's names, settings, offers and limits.
pub fn descriptor() -> &'static Descriptor {
    static DESCRIPTOR: LazyLock<Descriptor> = LazyLock::new(|| {
        let mut nebius = Descriptor::new("nebius", "Nebius AI Cloud");
        nebius.settings = vec![
            Setting::required("project_id", "The project to rent in, which decides the region.")
                .scoping(),
            Setting::required("subnet_id", "The id of a subnet in that project."),
            Setting::required(
                "image_family",
                "The image family to boot, such as ubuntu24.04-cuda13.0.",
            )
            .proposing("ubuntu24.04-cuda13.0"),
            Setting::required(
                "jwt_lifetime_seconds",
                "How long the JWT that is exchanged for an access token is valid, such as 300.",
            )
            .proposing("300")
            .of_kind(SettingKind::Count),
            Setting::optional("tenant_id", "The project's tenant, to read stock before a launch."),
            Setting::optional("region", "The project's region, such as eu-north1, to read stock."),
        ];
        nebius.credential_fields = &["service_account_id", "key_id", "private_key"];
        nebius.offers = offers::declared();
        nebius.boot_timeout = Duration::from_mins(20);
        nebius.ssh_user = "ubuntu";
        nebius.ssh_remedy =
            Some("allow inbound TCP port 22 in the default security group of nebius.subnet_id");
        nebius.unique_names = true;
        nebius.self_stop = Some("poweroff");
        nebius.restarts = true;
        nebius.metering = Metering::by(Duration::from_secs(1));
        nebius.metering.disk_gib_month = Money::micros(71_000);
        nebius.checked_against =
            "the vendor's message definitions, and second-hand notes for the REST paths";
        nebius
    });
    &DESCRIPTOR
}

/// Builds the adapter from its section of a profile. This makes no call.
pub fn build(settings: &ProviderSettings, credentials: SharedCredentials) -> Result<Provider> {
    let config = Config { common: settings.common.clone(), ..settings.parse(descriptor())? };
    Ok(Provider::new(Nebius::new(config, credentials)?))
}
