//! The machines that vendors list, matched with our records.

use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stado_core::gpu_cloud::SshAddress;
use stado_model::{Capacity, JobId, ReleaseRequest};

use crate::common::ProviderStatus;
use crate::machines::MachineStatus;

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Inventory {
    pub instances: Vec<Instance>,
    /// The providers that could not be read. Their machines may be missing from `instances`.
    pub errors: Vec<ProviderStatus>,
    pub expired_capacity: Vec<ExpiredCapacity>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Instance {
    pub provider: String,
    /// The vendor's id. Null while the outcome of the launch is unknown.
    pub id: Option<String>,
    pub name: String,
    /// The vendor's name for its state. For a machine that the vendor does not list, it is
    /// `unlisted` or `released`, or `unknown` while the vendor cannot be read.
    pub state: String,
    pub accel: Option<String>,
    pub usd_per_hour: Option<f64>,
    /// Why the price is only an estimate: its date, or the currency that it was converted from.
    pub price_note: Option<String>,
    pub age_seconds: Option<u64>,
    /// Whether it has this deployment's mark and we have no record of it.
    pub orphan: bool,
    /// The mark of the other deployment that it belongs to.
    pub foreign: Option<String>,
    /// Whether it is a person's machine, at a vendor where no agent boots. Such a machine is
    /// released only by name.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unmanaged: bool,
    /// The jobs that run on it.
    pub held_by: Vec<JobId>,
    pub ssh: Option<SshAddress>,
    pub record: Option<MachineStatus>,
}

impl Instance {
    pub fn age(&self) -> Option<Duration> {
        self.age_seconds.map(Duration::from_secs)
    }
}

/// The last report of an agent whose heartbeat is overdue.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ExpiredCapacity {
    pub provider: String,
    pub name: String,
    #[schemars(with = "serde_json::Value")]
    pub capacity: Capacity,
    #[schemars(with = "String")]
    pub at: Timestamp,
    #[schemars(with = "String")]
    pub expires_at: Timestamp,
}

/// Which machines to release.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct InstanceFilter {
    pub provider: Option<String>,
    pub scope: InstanceScope,
    /// Leaves out machines that are not known to be at least this old.
    #[serde(default, rename = "older_than_seconds", with = "stado_model::seconds::optional")]
    #[schemars(with = "Option<f64>")]
    pub older_than: Option<Duration>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum InstanceScope {
    /// The machines with these names or vendor's ids.
    Named(Vec<String>),
    ThisDeployment,
    /// The deployment with this mark, which may be this one.
    Mark(String),
    /// Every machine with our prefix that we have no record of, whatever its mark.
    AnyMark,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct InstanceSelection {
    pub instances: Vec<Instance>,
    /// The request that releases them.
    pub request: ReleaseRequest,
}
