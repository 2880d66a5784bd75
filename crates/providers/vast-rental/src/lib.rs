#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

mod config;
mod market;
mod offers;
mod provider;
mod wire;

use std::sync::{Arc, LazyLock};
use std::time::Duration;

pub use stado_core;
use stado_core::credential::CredentialSource;
use stado_core::descriptor::{Boots, Setting};
use stado_core::registry::Provider;
use stado_core::settings::ProviderSettings;
use stado_core::{Descriptor, ErrorKind, Metering, Result};

pub use crate::config::Config;
pub use crate::provider::VastRental;

const SELF_RELEASE: &str = concat!(
    r#"printf 'Authorization: Bearer %s\n' "$CONTAINER_API_KEY" | "#,
    r#"curl -fsS -m 60 -o /dev/null -H @- -X DELETE "#,
    r#""https://console.vast.ai/api/v0/instances/$CONTAINER_ID/""#,
);

/// The names, settings, offers and limits of renting from Vast.ai.
pub fn descriptor() -> &'static Descriptor {
    static DESCRIPTOR: LazyLock<Descriptor> = LazyLock::new(|| {
        let mut vast = Descriptor::new("vast-rental", "Vast.ai");
        vast.settings = vec![
            Setting::required("image", "The container image of a job that names none.")
                .proposing("pytorch/pytorch:2.8.0-cuda12.8-cudnn9-runtime"),
            Setting::optional(
                "min_cuda_version",
                "The oldest CUDA version that a host's driver may support; 12.4 if unset.",
            )
            .proposing("12.8"),
        ];
        vast.offers = offers::declared();
        vast.offers_under = |vast, settings| Config::read(settings).map(|_| vast.offers.clone());
        vast.launch_interval = Duration::from_secs(5);
        vast.request_interval = Duration::from_secs(1);
        vast.boot_timeout = Duration::from_mins(25);
        vast.boots = Boots::Container;
        vast.secret_variables = &["CONTAINER_API_KEY"];
        vast.self_release = Some(SELF_RELEASE);
        vast.metering = Metering::by(Duration::from_secs(1));
        vast.checked_against = "the vendor's API description and recorded refusals";
        vast
    });
    &DESCRIPTOR
}

/// Builds the adapter from its section of a profile, for a
/// [`Registry`](stado_core::registry::Registry). This makes no call.
pub fn build(
    settings: &ProviderSettings,
    credentials: Arc<dyn CredentialSource>,
) -> Result<Provider> {
    let config =
        Config::read(settings).map_err(|e| descriptor().error(ErrorKind::InvalidConfig, e))?;
    Ok(Provider::new(VastRental::new(config, credentials)?))
}
