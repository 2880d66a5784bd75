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
pub use crate::provider::Vultr;

/// Vultr's names, settings, offers and limits.
pub fn descriptor() -> &'static Descriptor {
    static DESCRIPTOR: LazyLock<Descriptor> = LazyLock::new(|| {
        let mut vultr = Descriptor::new("vultr", "Vultr");
        vultr.settings = vec![
            Setting::required("region", "The region to rent in, such as ewr."),
            Setting::required("os_id", "The number of a stock image, such as 1743 (Ubuntu 22.04).")
                .proposing("1743")
                .of_kind(SettingKind::Count),
            Setting::optional("ssh_key_id", "The id of an SSH key in the account, for root.")
                .holding(SshKey::Registered),
        ];
        vultr.offers = offers::declared();
        vultr.open_catalogue = true;
        vultr.request_interval = Duration::from_millis(50);
        vultr.boot_timeout = Duration::from_mins(25);
        vultr.ssh_remedy = Some("set vultr.os_id to an image whose firewall allows TCP port 22");
        vultr.guide = Some(guide::build);
        vultr.checked_against =
            "the vendor's API description of 2023, its Go SDK and second-hand notes";
        vultr
    });
    &DESCRIPTOR
}

/// Builds the adapter from its section of a profile. This makes no call.
pub fn build(settings: &ProviderSettings, credentials: SharedCredentials) -> Result<Provider> {
    let config = Config { common: settings.common.clone(), ..settings.parse(descriptor())? };
    Ok(Provider::new(Vultr::new(config, credentials)?))
}
