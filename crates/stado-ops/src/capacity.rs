//! The capacity records of agents that have fallen silent.

use jiff::Timestamp;
use serde::Serialize;
use stado_model::{CapacityRecord, MachineRecord};
use stado_protocol::ApiError;
use stado_store::Key;

use crate::{Operator, Result};

/// What the agent of a held machine last reported, now that its heartbeat is overdue.
#[derive(Debug, Clone, Serialize)]
pub struct ExpiredCapacity {
    pub provider: String,
    pub name: String,
    #[serde(flatten)]
    pub record: CapacityRecord,
}

impl ExpiredCapacity {
    pub(crate) fn of(machine: &MachineRecord, now: Timestamp) -> Option<Self> {
        let record = machine.reported.clone().filter(|record| record.expires_at <= now)?;
        Some(Self { provider: machine.provider.clone(), name: machine.name.clone(), record })
    }
}

impl Operator<'_> {
    /// Writes each to the object store, in place of any earlier one of its machine.
    pub async fn publish_expired_capacity(&self, expired: &[ExpiredCapacity]) -> Result<()> {
        for record in expired {
            let (key, record) = (Key::expired_capacity(&record.name), record.clone());
            let write = move |to: &mut dyn std::io::Write| {
                writeln!(to, "{}", serde_json::to_string_pretty(&record)?)
            };
            self.objects().put(&key, write).await.map_err(ApiError::broken)?;
        }
        Ok(())
    }
}
