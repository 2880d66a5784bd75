#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

mod config;
mod instance;
mod provider;
mod wire;

use std::sync::LazyLock;

pub use stado_core;
use stado_core::gpus::{self, Gpu};
use stado_core::prelude::*;

pub use crate::config::{Config, NetworkFilter};
pub use crate::provider::VastRental;

/// A shell line by which an instance calls the API about itself, with its own key.
macro_rules! own_call {
    ($arguments:literal) => {
        concat!(
            r#"echo "Authorization: Bearer $CONTAINER_API_KEY" | curl -fsSm60 -H @- "#,
            $arguments,
            r#" "https://console.vast.ai/api/v0/instances/$CONTAINER_ID/""#,
        )
    };
}

const SELF_RELEASE: &str = own_call!("-X DELETE");
const SELF_STOP: &str =
    own_call!(r#"-X PUT -H Content-Type:application/json -d '{"state":"stopped"}'"#);

/// The names, settings, offers and limits of renting from Vast.ai.
pub fn descriptor() -> &'static Descriptor {
    static DESCRIPTOR: LazyLock<Descriptor> = LazyLock::new(|| {
        let mut vast = Descriptor::new("vast-rental", "Vast.ai");
        vast.settings = config::settings();
        vast.offers = gpus::offers_by_count(GPUS, &COUNTS);
        vast.offers_under = |vast, settings| {
            Config::read(settings)?;
            Ok(vast.offers.clone())
        };
        vast.launch_interval = Duration::from_secs(5);
        vast.request_interval = Duration::from_secs(1);
        vast.boot_timeout = Duration::from_mins(25);
        vast.boots = Boots::Container;
        vast.secret_variables = &["CONTAINER_API_KEY"];
        vast.self_release = Some(SELF_RELEASE);
        vast.self_stop = Some(SELF_STOP);
        vast.restarts = true;
        // Each host sets its own price, and most charge less.
        vast.stopped_disk_price = Money::cents(30);
        vast.metering = Metering::by(Duration::from_secs(1));
        vast.checked_against = "the vendor's API description and recorded refusals";
        vast
    });
    &DESCRIPTOR
}

/// Builds the adapter from its section of a profile. This makes no call.
pub fn build(settings: &ProviderSettings, credentials: SharedCredentials) -> Result<Provider> {
    let config = Config::read(settings).map_err(|error| error.into_error(descriptor()))?;
    Ok(Provider::new(VastRental::new(config, credentials)?))
}

/// The counts that hosts divide their machines into. Fewer GPUs come first, since the ladder takes
/// the first count that is enough.
const COUNTS: [u32; 4] = [1, 2, 4, 8];

/// Vast.ai's name of each GPU.
const GPUS: &[(&str, Gpu)] = &[
    ("L4", gpus::L4),
    ("RTX 4090", gpus::RTX_4090),
    ("RTX A6000", gpus::RTX_A6000),
    ("L40S", gpus::L40S),
    ("H100 PCIE", gpus::H100),
    ("H100 SXM", gpus::H100),
    ("H200", gpus::H200),
    ("RTX 3090", Gpu::new("nvidia-rtx-3090-24gb", 24)),
    ("RTX 5090", Gpu::new("nvidia-rtx-5090-32gb", 32)),
    ("A100 SXM4", gpus::A100_80),
    ("A100 PCIE", gpus::A100_80),
    ("H100 NVL", gpus::H100_NVL),
    ("RTX PRO 6000 WS", gpus::RTX_PRO_6000),
    ("B200", gpus::B200),
];
