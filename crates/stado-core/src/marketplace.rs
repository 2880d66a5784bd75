//! Offering one of our own machines for rent.

use async_trait::async_trait;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::gpu_cloud::{Launch, LaunchRequest, Machine, MachineRef, Release};
use crate::{Descriptor, GpuCloud, Money, Need, Offer, Result};

/// The key of the setting that names the registered host to list. If it is unset, the coordinator's
/// own host is listed.
pub const HOST_SETTING: &str = "host";

/// A marketplace, bound to the one machine that its settings name.
#[async_trait]
pub trait Marketplace: Send + Sync {
    /// Reads the machine's listing and rental status. A response that lacks either is an error,
    /// never a free machine.
    async fn standing(&self) -> Result<Standing>;

    /// Offers the machine, or changes the terms of its offer. Safe to repeat with the same terms.
    async fn list(&self, terms: &Terms) -> Result<()>;

    /// Stops new rentals. Current ones continue. Safe to repeat.
    async fn unlist(&self) -> Result<()>;

    /// What the machine earned from `since` until `until`.
    async fn earnings(&self, since: Timestamp, until: Timestamp) -> Result<Earnings>;
}

/// The price and end of a listing. Other terms come from the marketplace's settings.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Terms {
    /// The price of one GPU for an hour.
    pub price: Money,
    /// When the listing and all its rentals end.
    pub until: Timestamp,
}

/// A machine's status at a marketplace. It can be rented without being listed.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Standing {
    /// The marketplace's description of it, such as its host name and GPUs.
    pub machine: String,
    /// Whether new renters can take it.
    pub listed: bool,
    /// The rentals that are running.
    pub rentals: u32,
    /// The rentals that are stopped, keep their data on it, and may be started again.
    pub stopped_rentals: u32,
    /// Whether the marketplace cannot reach it.
    pub offline: bool,
    /// The price of one GPU for an hour, while it is listed.
    pub price: Option<Money>,
    /// When the listing ends, while it is listed.
    #[cfg_attr(feature = "schemars", schemars(with = "Option<String>"))]
    pub until: Option<Timestamp>,
}

/// What a machine earned, in dollars. This never includes the account holder's personal data.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Earnings {
    /// Earnings from its GPUs.
    pub gpu_usd: f64,
    /// Earnings from its disk.
    pub storage_usd: f64,
    /// Earnings from its traffic.
    pub bandwidth_usd: f64,
    /// The balance of the whole account, if the marketplace reports it.
    pub balance_usd: Option<f64>,
}

impl Terms {
    /// `price` is for one GPU for an hour.
    pub fn new(price: Money, until: Timestamp) -> Self {
        Self { price, until }
    }
}

impl Standing {
    /// Whether its GPUs are ours to use.
    pub fn is_free(&self) -> bool {
        !self.listed && self.rentals == 0
    }
}

/// The machine lifecycle of a provider that only sells.
pub(crate) struct SellOnly(pub &'static Descriptor);

impl SellOnly {
    fn refusal<T>(&self) -> Result<T> {
        let problem = format!("{} lists your own machine for rent, and rents none", self.0.id);
        Err(self.0.unsupported(problem))
    }
}

#[async_trait]
impl GpuCloud for SellOnly {
    fn descriptor(&self) -> &'static Descriptor {
        self.0
    }

    async fn offers(&self, _: &Need) -> Result<Vec<Offer>> {
        self.refusal()
    }

    async fn launch(&self, _: &LaunchRequest, _: Option<&MachineRef>) -> Result<Launch> {
        self.refusal()
    }

    async fn get(&self, _: &MachineRef) -> Result<Option<Machine>> {
        self.refusal()
    }

    async fn list(&self) -> Result<Vec<Machine>> {
        self.refusal()
    }

    async fn release(&self, _: &MachineRef) -> Result<Release> {
        self.refusal()
    }
}
