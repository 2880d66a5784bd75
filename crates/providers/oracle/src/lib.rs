#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

mod auth;
mod config;
mod offers;
mod provider;
mod wire;

use std::sync::LazyLock;

pub use stado_core;
use stado_core::prelude::*;

#[doc(hidden)]
pub use crate::auth::signing_string;
pub use crate::config::Config;
pub use crate::provider::Oracle;

/// Oracle Cloud Infrastructure's names, settings, offers and limits.
pub fn descriptor() -> &'static Descriptor {
    static DESCRIPTOR: LazyLock<Descriptor> = LazyLock::new(|| {
        let mut oracle = Descriptor::new("oracle", "Oracle Cloud Infrastructure");
        oracle.aliases = &["oci"];
        oracle.env_prefix = "OCI".to_owned();
        oracle.ssh_user = "ubuntu";
        oracle.settings = vec![
            Setting::required("region", "The region to rent in, such as us-phoenix-1.").scoping(),
            Setting::required("compartment_id", "The OCID of the compartment to rent in.")
                .scoping(),
            Setting::required(
                "availability_domain",
                "The availability domain with its tenancy's prefix, such as Uocm:PHX-AD-1.",
            ),
            Setting::required("subnet_id", "The OCID of the subnet to attach machines to."),
            Setting::required("image_id", "The OCID of an image with GPU drivers and cloud-init."),
            Setting::optional("ssh_public_key", "A public key of your own to log in with.")
                .holding(SshKey::Line),
            Setting::optional(
                "ssh_user",
                "The image's account; unset, opc on Oracle Linux and else ubuntu.",
            ),
        ];
        oracle.credential_fields = &["tenancy", "user", "fingerprint", "private_key"];
        oracle.offers = offers::declared();
        oracle.launch_interval = Duration::from_secs(10);
        oracle.boot_timeout = Duration::from_mins(30);
        oracle.ssh_user_setting = Some("ssh_user");
        oracle.ssh_remedy = Some(
            "make oracle.subnet_id a public subnet whose security list allows TCP port 22, and set \
             oracle.ssh_user to the image's account",
        );
        oracle.metering.disk_gib_month = Money::cents(5);
        oracle.checked_against = "the vendor's SDK and its published signing vector";
        oracle
    });
    &DESCRIPTOR
}

/// Builds the adapter from its section of a profile. This makes no call.
pub fn build(settings: &ProviderSettings, credentials: SharedCredentials) -> Result<Provider> {
    let config = Config { common: settings.common.clone(), ..settings.parse(descriptor())? };
    Ok(Provider::new(Oracle::new(config, credentials)?))
}
