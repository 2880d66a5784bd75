use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stado_core::Money;
use stado_model::{BatchId, MachineId, MachineRecord, Phase};

use crate::ApiError;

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
    pub usd_per_hour: Option<f64>,
    /// The batch that it was rented for or last served.
    pub batch: Option<BatchId>,
    /// The one user whose jobs it runs; none for the owner.
    pub user: Option<String>,
    #[schemars(with = "String")]
    pub intended_at: Timestamp,
    #[schemars(with = "Option<String>")]
    pub idle_since: Option<Timestamp>,
    /// For `--keep-on-failure`.
    #[schemars(with = "Option<String>")]
    pub kept_until: Option<Timestamp>,
    #[schemars(with = "Option<String>")]
    pub released_at: Option<Timestamp>,
    pub release_reason: Option<String>,
    pub trouble: Option<String>,
}

impl From<MachineRecord> for MachineStatus {
    fn from(record: MachineRecord) -> Self {
        Self {
            number: record.id,
            user: record.user().map(str::to_owned),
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
            kept_until: record.kept_until,
            released_at: record.released_at,
            release_reason: record.release_reason,
            trouble: record.trouble,
        }
    }
}

/// The machines whose release has been ordered, and is still to be confirmed.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Releasing {
    pub machines: Vec<MachineId>,
}

/// Refuses a name that could not stand as it is in a role, a path or a script.
pub fn check_host_name(name: &str) -> Result<(), ApiError> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    if (1..=40).contains(&name.len()) && name.chars().all(is_plain) && !name.starts_with('-') {
        return Ok(());
    }
    let problem = format!(
        "`{name}` cannot name a host; write up to 40 lower-case letters, digits and hyphens"
    );
    Err(ApiError::refused(problem))
}
