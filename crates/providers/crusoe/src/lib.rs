#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

mod auth;
mod config;
mod guide;
mod offers;
mod provider;
mod wire;

use std::sync::LazyLock;

pub use stado_core;
use stado_core::prelude::*;

pub use crate::config::Config;
pub use crate::provider::Crusoe;

/// Crusoe Cloud's names, settings, offers and limits.
pub fn descriptor() -> &'static Descriptor {
    static DESCRIPTOR: LazyLock<Descriptor> = LazyLock::new(|| {
        let mut crusoe = Descriptor::new("crusoe", "Crusoe Cloud");
        crusoe.settings = vec![
            Setting::required("project_id", "The id of the project, a UUID.").scoping(),
            Setting::required("location", "The location to rent in, such as us-east1-a."),
            Setting::required("ssh_public_key", "An SSH public key for the machines to accept.")
                .holding(SshKey::Line),
            Setting::optional(
                "image",
                "The image to boot, in place of Ubuntu 22.04 with NVIDIA's drivers and Docker.",
            ),
        ];
        crusoe.credential_fields = &["access_key_id", "secret_key"];
        crusoe.offers = offers::declared();
        crusoe.boot_timeout = Duration::from_mins(20);
        crusoe.ssh_user = "ubuntu";
        crusoe.ssh_remedy = Some("allow TCP port 22 in the project's default network");
        crusoe.self_stop = Some("poweroff");
        crusoe.restarts = true;
        crusoe.stopped_disk_price = Money::cents(8);
        crusoe.guide = Some(guide::build);
        crusoe.checked_against =
            "the vendor's API description, signature vectors and recorded catalogue answers";
        crusoe
    });
    &DESCRIPTOR
}

/// Builds the adapter from its section of a profile. This makes no call.
pub fn build(settings: &ProviderSettings, credentials: SharedCredentials) -> Result<Provider> {
    let config = Config { common: settings.common.clone(), ..settings.parse(descriptor())? };
    Ok(Provider::new(Crusoe::new(config, credentials)?))
}
