//! Offering one of our own machines for rent.

use async_trait::async_trait;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::gpu_cloud::{Launch, LaunchRequest, Machine, MachineRef, Release};
use crate::{Descriptor, ErrorKind, GpuCloud, Money, Need, Offer, Result};

/// The key of a marketplace's setting that names the registered host which is its machine. Unset,
/// the machine is the coordinator's own host.
pub const HOST_SETTING: &str = "host";

/// A marketplace, bound to the one machine that its settings name.
#[async_trait]
pub trait Marketplace: Send + Sync {
    /// How the machine stands. An answer that does not say whether it is listed or rented is an
    /// error, never a free machine.
    async fn standing(&self) -> Result<Standing>;

    /// Offers the machine, or changes the terms of its offer. Safe to repeat with the same terms.
    async fn list(&self, terms: &Terms) -> Result<()>;

    /// Stops new rentals. Those under way go on. Safe to repeat.
    async fn unlist(&self) -> Result<()>;

    /// What the machine earned from `since` until `until`.
    async fn earnings(&self, since: Timestamp, until: Timestamp) -> Result<Earnings>;
}

/// What a listing asks. Its other terms are the marketplace's own settings.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Terms {
    /// For one GPU for an hour.
    pub price: Money,
    /// When the offer lapses, and with it every rental that was made from it.
    pub until: Timestamp,
}

/// How a machine stands at a marketplace. It can be rented without being listed.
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
    /// Whether the marketplace has lost touch with it.
    pub offline: bool,
    /// For one GPU for an hour, while it is listed.
    pub price: Option<Money>,
    /// When its offer lapses, while it is listed.
    #[cfg_attr(feature = "schemars", schemars(with = "Option<String>"))]
    pub until: Option<Timestamp>,
}

/// In dollars. The account holder's personal data is never among it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Earnings {
    /// For its GPUs.
    pub gpu_usd: f64,
    /// For its disk.
    pub storage_usd: f64,
    /// For its traffic.
    pub bandwidth_usd: f64,
    /// What the whole account is owed now, where that is told.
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
pub(crate) struct RentsNothing(pub &'static Descriptor);

impl RentsNothing {
    fn refusal<T>(&self) -> Result<T> {
        let problem = format!("{} lists your own machine for rent, and rents none", self.0.id);
        Err(self.0.error(ErrorKind::Unsupported, problem))
    }
}

#[async_trait]
impl GpuCloud for RentsNothing {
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
