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
pub use crate::provider::Lambda;

/// Lambda Cloud's names, settings, offers and limits.
pub fn descriptor() -> &'static Descriptor {
    static DESCRIPTOR: LazyLock<Descriptor> = LazyLock::new(|| {
        let mut lambda = Descriptor::new("lambda", "Lambda Cloud");
        lambda.aliases = &["lambda-labs"];
        lambda.settings = vec![
            Setting::required("region", "The region to rent in, such as us-east-1."),
            Setting::required("ssh_key_name", "The name of an SSH key in the Lambda account.")
                .holding(SshKey::Registered),
            Setting::optional(
                "image_family",
                "The image family to boot, such as gpu-base-24-04, in place of Lambda Stack.",
            ),
        ];
        lambda.offers = offers::declared();
        lambda.launch_interval = Duration::from_secs(12);
        lambda.request_interval = Duration::from_secs(1);
        lambda.boot_timeout = Duration::from_mins(25);
        lambda.ssh_user = "ubuntu";
        lambda.metering = Metering::by(Duration::from_mins(1));
        lambda.guide = Some(guide::build);
        lambda.checked_against = "the vendor's API description and recorded catalogue answers";
        lambda
    });
    &DESCRIPTOR
}

/// Builds the adapter from its section of a profile. This makes no call.
pub fn build(settings: &ProviderSettings, credentials: SharedCredentials) -> Result<Provider> {
    let config = Config { common: settings.common.clone(), ..settings.parse(descriptor())? };
    Ok(Provider::new(Lambda::new(config, credentials)?))
}
