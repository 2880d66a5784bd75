//! Optional vendor features that concern the account: limits, quota requests, billing and assets.
//!
//! A [`Provider`](crate::registry::Provider) contains those that its vendor supports. A value
//! that cannot be read is reported as unknown, with the reason, and never as zero or unlimited.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::{Money, Offer, Result};

/// The vendor's own limits on the account.
#[async_trait]
pub trait Limits: Send + Sync {
    /// A limit for each accelerator on offer, on demand and, where it is rented, preemptible.
    async fn limits(&self) -> Vec<Limit>;
}

/// How many machines of one accelerator the vendor allows concurrently, ours included.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limit {
    /// The [quota key](Offer::quota_key).
    pub accelerator: String,
    /// Whether it limits preemptible machines.
    pub spot: bool,
    /// The limit over all configured locations, in machines of the smallest type.
    pub machines: Result<u32, UnknownLimit>,
    /// The limit and its use in the vendor's own terms, such as GPUs or cores by region.
    pub detail: String,
}

/// Why a [`Limit`] could not be read.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{reason}")]
#[non_exhaustive]
pub struct UnknownLimit {
    /// The cause, including any missing permission.
    pub reason: String,
}

impl Limit {
    /// A limit that was read.
    pub fn known(accelerator: &str, spot: bool, machines: u32, detail: impl Into<String>) -> Self {
        let accelerator = accelerator.to_owned();
        let detail = detail.into();
        Self { accelerator, spot, machines: Ok(machines), detail }
    }

    /// A limit that could not be read.
    pub fn unknown(accelerator: &str, spot: bool, reason: impl ToString) -> Self {
        let machines = Err(UnknownLimit { reason: reason.to_string() });
        Self { machines, ..Self::known(accelerator, spot, 0, "") }
    }
}

/// Requests to the vendor for a higher limit.
#[async_trait]
pub trait QuotaRequests: Send + Sync {
    /// Describes what [`request`](Self::request) would ask for, so that a person can confirm it.
    /// This changes nothing. It fails if the request would not raise the limit.
    async fn describe(&self, wanted: &QuotaAsk) -> Result<String>;

    /// Files the request. It fails wherever [`describe`](Self::describe) would.
    async fn request(&self, wanted: &QuotaAsk) -> Result<QuotaRequest>;

    /// The requests for GPU quota that the vendor remembers.
    async fn requests(&self) -> Result<Vec<QuotaRequest>>;
}

/// A request for a higher limit that has not been filed yet.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct QuotaAsk {
    /// The type of machine.
    pub offer: Offer,
    /// The total number of machines that should be able to run concurrently.
    pub machines: u32,
    /// Whether they are preemptible.
    pub spot: bool,
    /// The region, instead of the first configured one.
    pub location: Option<String>,
    /// The reason for the request, if the vendor requires one.
    pub justification: Option<String>,
    /// The contact address, if the vendor requires one.
    pub contact_email: Option<String>,
}

impl QuotaAsk {
    /// Requests `machines` on-demand machines in the first configured region.
    pub fn new(offer: Offer, machines: u32) -> Self {
        Self { offer, machines, ..Self::default() }
    }
}

/// A request for a higher limit, as the vendor reports it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct QuotaRequest {
    /// The vendor's id for the request.
    pub id: String,
    /// The vendor's name for the limit.
    pub quota: String,
    /// Where the limit applies.
    pub location: String,
    /// The requested limit, in the vendor's unit.
    pub requested: Option<f64>,
    /// The state of the request.
    pub state: RequestState,
    /// The vendor's message about the state.
    pub words: String,
}

impl QuotaRequest {
    /// Creates a request with no location, amount or message.
    pub fn new(id: impl Into<String>, quota: impl Into<String>, state: RequestState) -> Self {
        let id = id.into();
        let quota = quota.into();
        Self { id, quota, location: String::new(), requested: None, state, words: String::new() }
    }
}

/// The state of a [`QuotaRequest`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RequestState {
    /// Not decided yet.
    Pending,
    /// Granted in full.
    Granted,
    /// Refused, or granted in part.
    Refused,
    /// The vendor's status does not show the outcome.
    Unknown,
}

/// The vendor's billing information for the account.
#[async_trait]
pub trait Billing: Send + Sync {
    /// Every figure that the vendor has. An unreadable figure does not hide the others.
    async fn figures(&self) -> Vec<Figure>;
}

/// One line of a vendor's billing.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Figure {
    /// What kind of figure it is.
    pub subject: Subject,
    /// The name of the figure, such as "this month" or a budget's name.
    pub label: String,
    /// The value that the vendor reports.
    #[serde(flatten)]
    pub reading: Reading,
}

/// What a [`Figure`] is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Subject {
    /// Whether the account can be billed.
    Health,
    /// What is left to spend.
    Balance,
    /// What was spent.
    Usage,
    /// Credits granted or applied.
    Credits,
    /// A budget kept at the vendor.
    Budget,
    /// The price of a machine for an hour.
    Price,
}

/// The value of a [`Figure`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(tag = "reading", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Reading {
    /// Money, which may be negative and is in the account's own currency.
    Amount {
        /// In whole units of the currency.
        amount: f64,
        /// The ISO code.
        currency: String,
    },
    /// Free text.
    Text {
        /// The vendor's text.
        text: String,
    },
    /// It could not be read.
    Unknown {
        /// The cause, including any missing permission.
        reason: String,
    },
}

impl Figure {
    /// An amount of `currency`.
    pub fn amount(subject: Subject, label: impl Into<String>, amount: f64, currency: &str) -> Self {
        let reading = Reading::Amount { amount, currency: currency.to_owned() };
        Self { subject, label: label.into(), reading }
    }

    /// The hourly price of a machine.
    pub fn price(label: impl Into<String>, price: Money) -> Self {
        Self::amount(Subject::Price, label, price.as_dollars(), "USD")
    }

    /// A text figure.
    pub fn text(subject: Subject, label: impl Into<String>, text: impl Into<String>) -> Self {
        Self { subject, label: label.into(), reading: Reading::Text { text: text.into() } }
    }

    /// A figure that could not be read.
    pub fn unknown(subject: Subject, label: impl Into<String>, reason: impl ToString) -> Self {
        let reading = Reading::Unknown { reason: reason.to_string() };
        Self { subject, label: label.into(), reading }
    }
}

/// The billable resources of an account, beyond what [`list`](crate::GpuCloud::list) shows. The
/// data may lag, so never release a machine based on it.
#[async_trait]
pub trait Assets: Send + Sync {
    /// Lists all machines, disks and addresses, including those that Stado did not create.
    async fn assets(&self) -> Result<Vec<Asset>>;
}

/// A machine, disk or address.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Asset {
    /// The kind of resource, such as `disk`.
    pub kind: String,
    /// The resource's name, without its path.
    pub name: String,
    /// The region or zone.
    pub location: String,
    /// The vendor's name for its state.
    pub state: String,
}

impl Asset {
    /// An asset with all of its fields.
    pub fn new(kind: &str, name: &str, location: &str, state: &str) -> Self {
        let [kind, name, location, state] = [kind, name, location, state].map(str::to_owned);
        Self { kind, name, location, state }
    }
}
