#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

mod config;
mod instance;
mod offers;
mod provider;
mod wire;

use std::sync::LazyLock;

pub use stado_core;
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
        vast.offers = offers::declared();
        vast.offers_under = |vast, settings| {
            Config::read(settings).map_err(|error| error.to_string())?;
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
        // Each host sets its own price, and most ask less.
        vast.stopped_disk_price = Money::cents(30);
        vast.metering = Metering::by(Duration::from_secs(1));
        vast.checked_against = "the vendor's API description and recorded refusals";
        vast
    });
    &DESCRIPTOR
}

/// Builds the adapter from its section of a profile. This makes no call.
pub fn build(settings: &ProviderSettings, credentials: SharedCredentials) -> Result<Provider> {
    let config = Config::read(settings).map_err(|e| descriptor().invalid_config(e))?;
    Ok(Provider::new(VastRental::new(config, credentials)?))
}
