//! The adapter's settings and their validation.

use serde::{Deserializer, de};
use stado_core::prelude::*;

/// The machine, and the terms of its listings besides the price and the end.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default = "Config::blank")]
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
        Self {
            machine_id,
            min_bid: None,
            disk_price: None,
            upload_price: None,
            download_price: None,
            min_gpus: None,
            prepay_discount: 0,
            volume_gb: 0,
            volume_price: None,
            common: CommonSettings::default(),
        }
    }

    /// The defaults for serde. Validation rejects a required setting that stays blank.
    fn blank() -> Self {
        Self::new(0)
    }

    pub(crate) fn check_terms(&self) -> Result<(), InvalidDiscount> {
        match self.prepay_discount {
            0..100 => Ok(()),
            percent => Err(InvalidDiscount(percent)),
        }
    }
}

/// A discount of the whole price or more.
#[derive(Debug, thiserror::Error)]
#[error("vast.prepay_discount cannot be {0}; write a percentage below 100, such as 10")]
pub(crate) struct InvalidDiscount(u32);

/// Reads dollars, as a profile has them. `Money` by itself reads millionths.
fn dollars<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Money>, D::Error> {
    let amount = Option::<f64>::deserialize(deserializer)?;
    amount.map(|amount| amount.to_string().parse().map_err(de::Error::custom)).transpose()
}
