//! The reports behind `overview`, `billing`, `resources` and `market status`.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stado_core::account::{Asset, Figure};
use stado_core::marketplace::{Earnings, Standing};
use stado_model::{AutoList, BatchId, Counts, QueueState};

use crate::error::ApiError;
use crate::hosts::Host;
use crate::instances::Instance;
use crate::quota::QuotaRow;
use crate::spend::Spend;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Overview {
    pub coordinator_running: bool,
    pub jobs: JobsOverview,
    pub fleet: FleetOverview,
    /// The quota of the active vendors. Null while the overlay cannot be read.
    pub quota: Option<Vec<QuotaRow>>,
    pub spend: Spend,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct JobsOverview {
    pub counts: Counts,
    pub queue: QueueState,
    pub waiting: Vec<WaitingBatch>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct WaitingBatch {
    pub batch: BatchId,
    pub reason: String,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct FleetOverview {
    pub providers: Vec<ComputeRow>,
    pub hosts: Vec<Host>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Billing {
    pub providers: Vec<Statement>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Statement {
    pub provider: String,
    /// Empty if Stado reads no billing data from this vendor.
    pub figures: Vec<Figure>,
}

/// What the vendors' accounts contain. A provider that could not be read is never shown as empty.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Resources {
    pub compute: Vec<ComputeRow>,
    /// One row for each provider that lists more than machines.
    pub assets: Vec<AssetRow>,
    /// The fence's refusal, if one provider was requested and it is fenced.
    pub refusal: Option<ApiError>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ListingState {
    Ok,
    Error,
    Blocked,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ComputeRow {
    pub provider: String,
    pub state: ListingState,
    pub instance_count: Option<usize>,
    pub orphan_count: Option<usize>,
    /// If the provider could not be read, only the machines that we have a record of.
    pub instances: Vec<Instance>,
    pub error: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct AssetRow {
    pub provider: String,
    pub state: ListingState,
    pub assets: Option<Vec<Asset>>,
    pub error: Option<String>,
}

/// What to read from a marketplace. With neither, only the fence is checked.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct MarketQuery {
    /// Read whether the host is listed or rented.
    pub standing: bool,
    /// Read the auto-listing, and the earnings of this many seconds before now.
    pub earnings_seconds: Option<u32>,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct MarketReport {
    pub standing: Option<Standing>,
    pub auto_list: Option<AutoList>,
    pub earnings: Option<EarningsReport>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct EarningsReport {
    #[schemars(with = "String")]
    pub since: Timestamp,
    #[serde(flatten)]
    pub sums: Option<Earnings>,
    /// Why the sums are missing. A key may be allowed to list a host but not to read its earnings.
    pub error: Option<String>,
}
