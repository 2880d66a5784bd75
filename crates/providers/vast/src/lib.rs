#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

mod account;
mod config;
mod host;
mod wire;

use std::sync::{Arc, LazyLock};
use std::time::Duration;

pub use stado_core;
use stado_core::credential::CredentialSource;
use stado_core::descriptor::{Boots, Setting, SettingKind};
use stado_core::marketplace::HOST_SETTING;
use stado_core::registry::Provider;
use stado_core::settings::ProviderSettings;
use stado_core::{Descriptor, Result};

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
            config.check_terms().map(|()| Vec::new())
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
            "The least that an interruptible rental pays for a GPU an hour; unset, the listed price.",
        ),
        dollars("disk_price", "For a GB of a rental's disk a month; unset, Vast.ai's default."),
        dollars("upload_price", "For a GB that a rental sends; unset, Vast.ai's default."),
        dollars("download_price", "For a GB that a rental receives; unset, Vast.ai's default."),
        count("min_gpus", "The fewest GPUs in one rental; unset, one."),
        count("prepay_discount", "The largest discount for paying ahead, in percent; unset, none."),
        count("volume_gb", "How much disk is offered as storage on its own; unset, none."),
        dollars("volume_price", "For a GB of that storage a month; unset, Vast.ai's default."),
    ]
}

/// Builds the adapter from its section of a profile, for a
/// [`Registry`](stado_core::registry::Registry). This makes no call.
pub fn build(
    settings: &ProviderSettings,
    credentials: Arc<dyn CredentialSource>,
) -> Result<Provider> {
    let config = Config { common: settings.common.clone(), ..settings.parse(descriptor())? };
    Ok(Provider::selling(descriptor(), VastHost::new(config, credentials)?))
}
