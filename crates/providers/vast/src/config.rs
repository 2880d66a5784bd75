use serde::{Deserialize, Deserializer, de};
use stado_core::Money;
use stado_core::settings::CommonSettings;

/// The machine, and the terms of its listings besides the price and the end.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default = "Config::blank")]
#[non_exhaustive]
pub struct Config {
    /// Vast.ai's number for the machine.
    pub machine_id: u64,
    /// The least that an interruptible rental pays for a GPU an hour; unset, the listed price.
    #[serde(deserialize_with = "dollars")]
    pub min_bid: Option<Money>,
    /// For a GB of a rental's disk a month.
    #[serde(deserialize_with = "dollars")]
    pub disk_price: Option<Money>,
    /// For a GB that a rental sends.
    #[serde(deserialize_with = "dollars")]
    pub upload_price: Option<Money>,
    /// For a GB that a rental receives.
    #[serde(deserialize_with = "dollars")]
    pub download_price: Option<Money>,
    /// The fewest GPUs in one rental.
    pub min_gpus: Option<u32>,
    /// The largest discount for paying ahead, in percent.
    pub prepay_discount: u32,
    /// How much disk is offered as storage on its own.
    pub volume_gb: u64,
    /// For a GB of that storage a month.
    #[serde(deserialize_with = "dollars")]
    pub volume_price: Option<Money>,
    /// The settings that every vendor has.
    #[serde(skip)]
    pub common: CommonSettings,
}

impl Config {
    /// This machine, with no storage offer and no discount.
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

    /// What a profile's section is laid over. The adapter refuses what stays blank, by its name.
    fn blank() -> Self {
        Self::new(0)
    }

    pub(crate) fn check_terms(&self) -> Result<(), String> {
        match self.prepay_discount {
            0..100 => Ok(()),
            percent => Err(format!(
                "vast.prepay_discount cannot be {percent}; write a percentage below 100, such as 10"
            )),
        }
    }
}

/// A profile writes dollars, where `Money` by itself reads millionths.
fn dollars<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Money>, D::Error> {
    let amount = Option::<f64>::deserialize(deserializer)?;
    amount.map(|amount| amount.to_string().parse().map_err(de::Error::custom)).transpose()
}
