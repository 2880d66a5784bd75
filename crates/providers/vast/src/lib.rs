#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

mod account;
mod host;
mod wire;

use std::sync::LazyLock;

use serde::{Deserializer, de};
pub use stado_core;
use stado_core::marketplace::HOST_SETTING;
use stado_core::prelude::*;

use crate::account::Account;
pub use crate::host::VastHost;

/// The names, settings and limits of hosting on Vast.ai.
pub fn descriptor() -> &'static Descriptor {
    static DESCRIPTOR: LazyLock<Descriptor> = LazyLock::new(|| {
        let mut vast = Descriptor::new("vast", "Vast.ai hosting");
        vast.settings = settings();
        vast.credential_item = Some("vast");
        vast.offers_under = |vast, settings| {
            let config: Config = settings.parse(vast)?;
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

/// The machine, and the terms of its listings besides the price and the end.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Config {
    /// Vast.ai's number for the machine.
    pub machine_id: u64,
    /// The minimum hourly price of a GPU in an interruptible rental; unset, the listed price.
    #[serde(deserialize_with = "dollars")]
    pub min_bid: Option<Money>,
    /// The price of a GB of a rental's disk a month.
    #[serde(deserialize_with = "dollars")]
    pub disk_price: Option<Money>,
    /// The price of a GB that a rental sends.
    #[serde(deserialize_with = "dollars")]
    pub upload_price: Option<Money>,
    /// The price of a GB that a rental receives.
    #[serde(deserialize_with = "dollars")]
    pub download_price: Option<Money>,
    /// The fewest GPUs in one rental.
    pub min_gpus: Option<u32>,
    /// The largest discount for paying ahead, in percent.
    pub prepay_discount: u32,
    /// How much disk is offered as storage on its own.
    pub volume_gb: u64,
    /// The price of a GB of that storage a month.
    #[serde(deserialize_with = "dollars")]
    pub volume_price: Option<Money>,
    /// The settings common to all vendors.
    #[serde(skip)]
    pub common: CommonSettings,
}

impl Config {
    /// Lists this machine with no storage offer and no discount.
    pub fn new(machine_id: u64) -> Self {
        Self { machine_id, ..Self::default() }
    }

    fn check_terms(&self) -> Result<(), SettingError> {
        let percent = self.prepay_discount;
        if percent < 100 {
            return Ok(());
        }
        let key = "vast.prepay_discount";
        let fix = "write a percentage below 100, such as 10";
        Err(SettingError::new(key, format!("{key} cannot be {percent}; {fix}")))
    }
}

/// Reads dollars, as a profile has them. `Money` by itself reads millionths.
fn dollars<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Money>, D::Error> {
    let amount = Option::<f64>::deserialize(deserializer)?;
    amount.map(|amount| amount.to_string().parse().map_err(de::Error::custom)).transpose()
}
