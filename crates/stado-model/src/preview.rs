//! The result of a dry run: what a submission would rent.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stado_core::{Money, Offer};

use crate::Placement;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Preview {
    pub placement: Placement,
    /// Every offer that covers the job, in the order in which they would be tried.
    pub offers: Vec<RankedOffer>,
    /// The jobs that would start immediately on the hosts and machines that we have.
    pub jobs_starting_now: u64,
    /// Each offer that would be rented now.
    pub rentals: Vec<PlannedRental>,
    /// The jobs that would have to wait.
    pub jobs_waiting: u64,
    /// Why they would wait, provider by provider.
    pub waiting: Vec<String>,
    /// Under `ladder`, what `cheapest` would rent instead of the first rental, if that costs less.
    pub cheaper: Option<RankedOffer>,
    /// What each machine would download from buckets, repositories and the web.
    #[serde(default)]
    pub downloads: Vec<RemoteDownload>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RemoteDownload {
    pub source: String,
    /// It is absent if the size is not known.
    pub bytes: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PlannedRental {
    #[serde(flatten)]
    pub ranked: RankedOffer,
    pub machines: u32,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RankedOffer {
    pub provider: String,
    pub offer: Offer,
    /// The hourly cost of the disk and address, if the offer's price excludes them.
    #[serde(rename = "beside")]
    pub extra_price: Money,
    /// How many of the jobs one such machine runs concurrently.
    pub jobs_at_once: u64,
    /// The figure that `cheapest` compares. It is absent if the price is not known.
    pub cost_per_job: Option<Money>,
    /// It is absent if no quota is declared or known.
    pub quota_left: Option<u32>,
    /// Why the offer would be skipped.
    #[serde(rename = "passed_over")]
    pub skip_reason: Option<String>,
    /// That reason without the offer's provider, type and price, so that offers can be grouped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub skip_summary: Option<String>,
}
