#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

mod config;
mod guide;
mod keys;
mod offers;
mod provider;
mod scripts;
mod wire;

use std::sync::LazyLock;

pub use stado_core;
use stado_core::prelude::*;

pub use crate::config::Config;
pub use crate::provider::Latitude;

/// Latitude.sh's names, settings, offers and limits.
pub fn descriptor() -> &'static Descriptor {
    static DESCRIPTOR: LazyLock<Descriptor> = LazyLock::new(|| {
        let mut latitude = Descriptor::new("latitude", "Latitude.sh");
        latitude.aliases = &["latitude-sh"];
        latitude.settings = vec![
            Setting::required("project", "The id or slug of an on-demand project.").scoping(),
            Setting::required("site", "The site to rent in, such as DAL."),
            Setting::optional(
                "operating_system",
                "The slug of the system to boot, in place of ubuntu24_ml_in_a_box.",
            ),
            Setting::optional("ssh_key", "The id of an SSH key to install, for an operator.")
                .holding(SshKey::Registered),
        ];
        latitude.offers = offers::declared();
        latitude.ssh_user = "ubuntu";
        latitude.guide = Some(guide::build);
        latitude.checked_against =
            "the vendor's SDK and examples, and recorded answers about user data only";
        latitude
    });
    &DESCRIPTOR
}

/// Builds the adapter from its section of a profile. This makes no call.
pub fn build(settings: &ProviderSettings, credentials: SharedCredentials) -> Result<Provider> {
    let config = Config { common: settings.common.clone(), ..settings.parse(descriptor())? };
    Ok(Provider::new(Latitude::new(config, credentials)?))
}
