use serde::Deserialize;
use stado_core::settings::CommonSettings;

/// The machine, and the terms of its listings besides the price and the end. Prices are in dollars.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Config {
    /// Vast.ai's number for the machine.
    pub machine_id: u64,
    /// The least that an interruptible rental pays for a GPU an hour; unset, the listed price.
    pub min_bid: Option<f64>,
    /// For a GB of a rental's disk a month.
    pub disk_price: Option<f64>,
    /// For a GB that a rental sends.
    pub upload_price: Option<f64>,
    /// For a GB that a rental receives.
    pub download_price: Option<f64>,
    /// The fewest GPUs in one rental.
    pub min_gpus: Option<u32>,
    /// The largest discount for paying ahead, in percent.
    pub prepay_discount: u32,
    /// How much disk is offered as storage on its own.
    pub volume_gb: u64,
    /// For a GB of that storage a month.
    pub volume_price: Option<f64>,
    /// The settings that every vendor has.
    #[serde(skip)]
    pub common: CommonSettings,
}

impl Config {
    /// This machine, with no storage offer and no discount.
    pub fn new(machine_id: u64) -> Self {
        Self { machine_id, ..Self::default() }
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
