//! What some vendors tell of the account, beside its machines.
//!
//! A [`Provider`](crate::registry::Provider) holds those of these that its vendor has. A figure
//! that cannot be read is unknown, with the reason: never zero and never unlimited.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::{Money, Offer, Result};

/// The vendor's own limits on the account.
#[async_trait]
pub trait Limits: Send + Sync {
    /// A limit for each accelerator on offer, on demand and, where it is rented, preemptible.
    async fn limits(&self) -> Vec<Limit>;
}

/// How many machines of one accelerator the vendor allows at once, ours included.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limit {
    /// The [quota key](Offer::quota_key).
    pub accelerator: String,
    /// Whether it limits preemptible machines.
    pub spot: bool,
    /// In machines of the smallest type, over all configured places; or why that is unknown.
    pub machines: Result<u32, String>,
    /// The limit and its use in the vendor's own terms, such as GPUs or cores by region.
    pub detail: String,
}

impl Limit {
    /// A limit that was read.
    pub fn known(accelerator: &str, spot: bool, machines: u32, detail: impl Into<String>) -> Self {
        let (accelerator, detail) = (accelerator.to_owned(), detail.into());
        Self { accelerator, spot, machines: Ok(machines), detail }
    }

    /// A limit that could not be read.
    pub fn unknown(accelerator: &str, spot: bool, reason: impl ToString) -> Self {
        Self { machines: Err(reason.to_string()), ..Self::known(accelerator, spot, 0, "") }
    }
}

/// Asking the vendor for a higher limit.
#[async_trait]
pub trait QuotaRequests: Send + Sync {
    /// What [`request`](Self::request) would ask for, in the vendor's terms, for a person to
    /// confirm. This changes nothing. An ask that would not raise the limit is refused.
    async fn describe(&self, ask: &QuotaAsk) -> Result<String>;

    /// Files the request. It refuses all that [`describe`](Self::describe) does.
    async fn request(&self, ask: &QuotaAsk) -> Result<QuotaRequest>;

    /// The requests for GPU quota that the vendor remembers.
    async fn requests(&self) -> Result<Vec<QuotaRequest>>;
}

/// A higher limit to ask for.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct QuotaAsk {
    /// The type of machine.
    pub offer: Offer,
    /// How many of it are to run at once, in all.
    pub machines: u32,
    /// Whether they are preemptible.
    pub spot: bool,
    /// The region, in place of the first configured one.
    pub location: Option<String>,
    /// What they are for, where the vendor asks.
    pub justification: Option<String>,
    /// Whom the vendor is to write to, where it asks.
    pub contact_email: Option<String>,
}

impl QuotaAsk {
    /// For `machines` on-demand machines in the first configured region.
    pub fn new(offer: Offer, machines: u32) -> Self {
        Self {
            offer,
            machines,
            spot: false,
            location: None,
            justification: None,
            contact_email: None,
        }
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
    /// The limit asked for, in the vendor's unit.
    pub requested: Option<f64>,
    /// How it stands.
    pub state: RequestState,
    /// The vendor's own words on how it stands.
    pub words: String,
}

impl QuotaRequest {
    /// A request of which the place, the figure and the vendor's words are not known yet.
    pub fn new(id: impl Into<String>, quota: impl Into<String>, state: RequestState) -> Self {
        let (id, quota) = (id.into(), quota.into());
        Self { id, quota, location: String::new(), requested: None, state, words: String::new() }
    }
}

/// How a [`QuotaRequest`] stands.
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
    /// The vendor's word does not say.
    Unknown,
}

/// The vendor's own view of the account's money.
#[async_trait]
pub trait Billing: Send + Sync {
    /// Every figure that the vendor has. One that cannot be read does not hide the others.
    async fn figures(&self) -> Vec<Figure>;
}

/// One line of a vendor's billing.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Figure {
    /// What kind of figure it is.
    pub subject: Subject,
    /// Which one, such as "this month" or a budget's name.
    pub label: String,
    /// What the vendor says.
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
        /// Its ISO code.
        currency: String,
    },
    /// Words.
    Text {
        /// What the vendor says.
        text: String,
    },
    /// It could not be read.
    Unknown {
        /// Why not, with the permission that is missing where that is the cause.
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

    /// A figure in words.
    pub fn text(subject: Subject, label: impl Into<String>, text: impl Into<String>) -> Self {
        Self { subject, label: label.into(), reading: Reading::Text { text: text.into() } }
    }

    /// A figure that could not be read.
    pub fn unknown(subject: Subject, label: impl Into<String>, reason: impl ToString) -> Self {
        let reading = Reading::Unknown { reason: reason.to_string() };
        Self { subject, label: label.into(), reading }
    }
}

/// What an account holds that can bill, beyond what [`list`](crate::GpuCloud::list) shows. It may
/// lag, so nothing is released on its word.
#[async_trait]
pub trait Assets: Send + Sync {
    /// Its machines, disks and addresses, ours or not.
    async fn assets(&self) -> Result<Vec<Asset>>;
}

/// A machine, disk or address.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Asset {
    /// What it is, in a word such as `disk`.
    pub kind: String,
    /// Its own name, without its path.
    pub name: String,
    /// Its region or zone.
    pub location: String,
    /// The vendor's word for its state.
    pub state: String,
}

impl Asset {
    /// An asset with all of its fields.
    pub fn new(kind: &str, name: &str, location: &str, state: &str) -> Self {
        let [kind, name, location, state] = [kind, name, location, state].map(str::to_owned);
        Self { kind, name, location, state }
    }
}
