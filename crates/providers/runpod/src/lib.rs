#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

mod config;
mod logins;
mod offers;
mod provider;
mod wire;

use std::sync::LazyLock;

pub use stado_core;
use stado_core::prelude::*;

pub use crate::config::{CloudType, Config};
pub use crate::provider::RunPod;

/// Deletes the pod, or else stops it: its own key is known to allow only the stop.
const SELF_RELEASE: &str = concat!(
    r#"call() { printf 'Authorization: Bearer %s\n' "$RUNPOD_API_KEY" | "#,
    r#"curl -fsS -m 60 -o /dev/null -H @- "$@"; }; "#,
    r#"pod=https://api.runpod.io/v2/pods/$RUNPOD_POD_ID; call -X DELETE "$pod" || "#,
    r#"call -H 'Content-Type: application/json' -d '{"action":"stop"}' "$pod/action""#,
);

/// RunPod's names, settings, offers and limits.
pub fn descriptor() -> &'static Descriptor {
    static DESCRIPTOR: LazyLock<Descriptor> = LazyLock::new(|| {
        let mut runpod = Descriptor::new("runpod", "RunPod");
        runpod.settings = vec![
            Setting::required("image", "The container image of a job that names none.")
                .proposing("pytorch/pytorch:2.8.0-cuda12.8-cudnn9-runtime"),
            Setting::required("cloud_type", "SECURE or COMMUNITY.").proposing("SECURE"),
            Setting::optional(
                "min_cuda_version",
                "The oldest CUDA version that a host's driver may support, such as 12.8.",
            )
            .proposing("12.8"),
        ];
        runpod.offers = offers::declared();
        runpod.offers_under = |runpod, settings| {
            config::check(settings).map_err(|error| error.to_string())?;
            Ok(runpod.offers.clone())
        };
        runpod.request_interval = Duration::from_secs(1);
        runpod.boot_timeout = Duration::from_mins(25);
        runpod.boots = Boots::Container;
        runpod.worker_name_variable = Some("RUNPOD_POD_ID");
        runpod.secret_variables = &["RUNPOD_API_KEY"];
        runpod.self_release = Some(SELF_RELEASE);
        // A pod's price may leave out its disk, and this is the most expensive rate for one.
        runpod.metering = Metering::by(Duration::from_secs(1));
        runpod.metering.disk_gib_month = Money::cents(20);
        runpod.checked_against = "the vendor's API description and recorded answers";
        runpod
    });
    &DESCRIPTOR
}

/// Builds the adapter from its section of a profile. This makes no call.
pub fn build(settings: &ProviderSettings, credentials: SharedCredentials) -> Result<Provider> {
    Ok(Provider::new(RunPod::new(Config::read(settings)?, credentials)?))
}
