#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

mod account;
mod config;
mod host;
mod wire;

use std::sync::LazyLock;

pub use stado_core;
use stado_core::marketplace::HOST_SETTING;
use stado_core::prelude::*;

use crate::account::Account;
pub use crate::config::Config;
pub use crate::host::VastHost;

/// The names, settings and limits of hosting on Vast.ai.
pub fn descriptor() -> &'static Descriptor {
    static DESCRIPTOR: LazyLock<Descriptor> = LazyLock::new(|| {
        let mut vast = Descriptor::new("vast", "Vast.ai hosting");
        vast.settings = settings();
        vast.credential_item = Some("vast");
        vast.offers_under = |vast, settings| {
            let config: Config = settings.parse(vast).map_err(|error| error.to_string())?;
            config.check_terms().map(|()| Vec::new()).map_err(|error| error.to_string())
        };
        vast.request_interval = Duration::from_secs(2);
        vast.boots = Boots::Never;
        vast.sells = true;
        vast.guide = Some(|settings, credentials| {
            Ok(Box::new(Account::new(&settings.common, credentials)?))
        });
        vast.checked_against = "the vendor's API description, and second-hand notes on machines";
        vast
    });
    &DESCRIPTOR
}

fn settings() -> Vec<Setting> {
    let dollars = |key, meaning| Setting::optional(key, meaning).of_kind(SettingKind::Dollars);
    let count = |key, meaning| Setting::optional(key, meaning).of_kind(SettingKind::Count);
    vec![
        Setting::required("machine_id", "Vast.ai's number for the machine that is offered.")
            .of_kind(SettingKind::Count),
        Setting::optional(
            HOST_SETTING,
            "The registered host that is that machine; unset, the coordinator's own host.",
        ),
        dollars(
            "min_bid",
            "The minimum hourly price of a GPU in an interruptible rental; unset, the listed price.",
        ),
        dollars("disk_price", "The monthly price of a GB of disk; unset, Vast.ai's default."),
        dollars("upload_price", "The price of a GB that a rental sends; unset, Vast.ai's default."),
        dollars(
            "download_price",
            "The price of a GB that a rental receives; unset, Vast.ai's default.",
        ),
        count("min_gpus", "The fewest GPUs in one rental; unset, one."),
        count("prepay_discount", "The largest discount for paying ahead, in percent; unset, none."),
        count("volume_gb", "How much disk is offered as storage on its own; unset, none."),
        dollars("volume_price", "The monthly price of a GB of volume; unset, Vast.ai's default."),
    ]
}

/// Builds the adapter from its section of a profile. This makes no call.
pub fn build(settings: &ProviderSettings, credentials: SharedCredentials) -> Result<Provider> {
    let config = Config { common: settings.common.clone(), ..settings.parse(descriptor())? };
    Ok(Provider::selling(descriptor(), VastHost::new(config, credentials)?))
}
