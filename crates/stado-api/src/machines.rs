use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stado_core::Money;
use stado_core::gpu_cloud::MachineRef;
use stado_model::{BatchId, MachineId, MachineRecord, Phase};

/// Our record of a machine.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct MachineStatus {
    pub number: MachineId,
    pub name: String,
    pub provider: String,
    /// The vendor's id, once it is known.
    pub id: Option<String>,
    pub state: Phase,
    pub instance_type: Option<String>,
    pub accel: Option<String>,
    pub usd_per_hour: Option<f64>,
    /// The batch that it was rented for or last served.
    pub batch: Option<BatchId>,
    pub intended_at: Timestamp,
    pub idle_since: Option<Timestamp>,
    pub released_at: Option<Timestamp>,
    pub release_reason: Option<String>,
    pub trouble: Option<String>,
}

impl From<MachineRecord> for MachineStatus {
    fn from(record: MachineRecord) -> Self {
        Self {
            number: record.id,
            name: record.name,
            provider: record.provider,
            id: record.reference.map(|reference| reference.id),
            state: record.phase,
            batch: record.rental.as_ref().map(|rental| rental.batch),
            instance_type: record.rental.map(|rental| rental.offer.instance_type),
            accel: record.quota_key,
            usd_per_hour: record.price.map(Money::as_dollars),
            intended_at: record.intended_at,
            idle_since: record.idle_since,
            released_at: record.released_at,
            release_reason: record.release_reason,
            trouble: record.trouble,
        }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ReleaseRequest {
    pub recorded: Vec<MachineId>,
    pub strays: Vec<StrayMachine>,
    /// The operator's word that the present credential is of the account that rented them.
    pub same_account: bool,
}

/// A machine that its vendor lists and we have no record of.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StrayMachine {
    pub provider: String,
    pub name: String,
    pub reference: MachineRef,
}
