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
pub use crate::provider::Oblivus;

/// Oblivus Cloud's names, settings, offers and limits.
pub fn descriptor() -> &'static Descriptor {
    static DESCRIPTOR: LazyLock<Descriptor> = LazyLock::new(|| {
        let mut oblivus = Descriptor::new("oblivus", "Oblivus Cloud");
        oblivus.ssh_user = "ubuntu";
        oblivus.settings = vec![
            Setting::required("location", "The site to rent at, such as MON1 or OSL1."),
            Setting::required("os_label", "The image's family, such as UBUNTU.")
                .proposing("UBUNTU"),
            Setting::required("os_name", "The image within that family, such as ubuntu2204.")
                .proposing("ubuntu2204"),
            Setting::required("ssh_public_key", "A public key, as a line of authorized_keys.")
                .holding(SshKey::Line),
            Setting::optional("ssh_user", "The image's account.").with_default(oblivus.ssh_user),
        ];
        oblivus.offers = offers::declared();
        oblivus.boot_timeout = Duration::from_mins(20);
        oblivus.ssh_user_setting = Some("ssh_user");
        oblivus.ssh_remedy = Some("set oblivus.ssh_user to the image's account");
        oblivus.metering = Metering::by(Duration::from_mins(1));
        oblivus.guide = Some(guide::build);
        oblivus.checked_against = "second-hand notes only";
        oblivus
    });
    &DESCRIPTOR
}

/// Builds the adapter from its section of a profile. This makes no call.
pub fn build(settings: &ProviderSettings, credentials: SharedCredentials) -> Result<Provider> {
    let config = Config { common: settings.common.clone(), ..settings.parse(descriptor())? };
    Ok(Provider::new(Oblivus::new(config, credentials)?))
}
