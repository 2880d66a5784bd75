//! Rented machines: our records, and the vendors' lists matched with them.

use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stado_core::Money;
use stado_core::gpu_cloud::SshAddress;
use stado_model::{
    BatchId, Capacity, JobId, MachineId, MachineRecord, Phase, ReleaseKind, ReleaseRequest,
};

use crate::common::ProviderStatus;

/// Our record of a machine.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct MachineStatus {
    pub number: MachineId,
    pub name: String,
    pub provider: String,
    /// The vendor's id, once it is known.
    pub id: Option<String>,
    pub state: Phase,
    pub instance_type: Option<String>,
    pub accel: Option<String>,
    /// While it is stopped, for its disk alone.
    pub usd_per_hour: Option<f64>,
    /// Whether it has stopped with results on its disk, and has yet to be started again.
    #[serde(default)]
    pub stopped: bool,
    /// When its agent last sent a message, while that agent is disconnected.
    #[schemars(with = "Option<String>")]
    pub silent_since: Option<Timestamp>,
    /// The batch that it was rented for or last served.
    pub batch: Option<BatchId>,
    /// The one user whose jobs it runs. Null for the owner.
    pub user: Option<String>,
    #[schemars(with = "String")]
    pub intended_at: Timestamp,
    #[schemars(with = "Option<String>")]
    pub idle_since: Option<Timestamp>,
    /// Until when `--keep-on-failure` keeps it.
    #[schemars(with = "Option<String>")]
    pub kept_until: Option<Timestamp>,
    #[schemars(with = "Option<String>")]
    pub released_at: Option<Timestamp>,
    pub release_reason: Option<String>,
    /// The category of `release_reason`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release_kind: Option<ReleaseKind>,
    #[serde(rename = "trouble")]
    pub status_note: Option<String>,
}

impl From<MachineRecord> for MachineStatus {
    fn from(record: MachineRecord) -> Self {
        let usd_per_hour = record.hourly_price().map(Money::as_dollars);
        Self {
            number: record.id,
            stopped: record.is_stopped() && record.is_in_service(),
            silent_since: record.silent_since.filter(|_| record.takes_jobs()),
            release_kind: record.release_kind(),
            user: record.user().map(str::to_owned),
            name: record.name,
            provider: record.provider,
            id: record.reference.map(|reference| reference.id),
            state: record.phase,
            batch: record.rental.as_ref().and_then(|rental| rental.workload.batch()),
            instance_type: record.rental.map(|rental| rental.offer.instance_type),
            accel: record.quota_key,
            usd_per_hour,
            intended_at: record.intended_at,
            idle_since: record.idle_since,
            kept_until: record.kept_until,
            released_at: record.released_at,
            release_reason: record.release_reason,
            status_note: record.status_note,
        }
    }
}

/// The machines whose release has been ordered, and is still to be confirmed.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Releasing {
    pub machines: Vec<MachineId>,
    /// The batches that are paused, so that nothing is rented in place of those machines.
    #[serde(default)]
    pub paused: Vec<BatchId>,
}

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
