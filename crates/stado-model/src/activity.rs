//! What a running attempt is doing. None of it is stored.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Device, PathSize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Activity {
    pub stage: Stage,
    /// Where in its log this stage begins.
    pub log_offset: u64,
    pub gpus: Vec<GpuUse>,
    /// The upload of its files to the machine or, once it is running, the return of its outputs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transfer: Option<Transfer>,
    /// The largest files and folders of large results, while they are packed and returned.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub largest: Vec<PathSize>,
    /// Why its checkpoint is not being saved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checkpoint_warning: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Transfer {
    pub done_bytes: u64,
    pub total_bytes: u64,
}

impl Transfer {
    /// Smaller transfers finish too quickly to need a progress bar.
    pub const MIN_PROGRESS_BYTES: u64 = 4 << 20;
}

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// Its working folder, inputs or checkpoint are being sent to the machine.
    #[default]
    Uploading,
    /// It runs its batch's setup, or waits for the job that does.
    Setup,
    Running,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GpuUse {
    pub index: u32,
    pub name: String,
    pub utilization_percent: Option<u8>,
    pub memory_used_mib: u64,
    /// Zero for a GPU that shares the host's memory.
    pub memory_total_mib: u64,
}

impl From<&Device> for GpuUse {
    fn from(device: &Device) -> Self {
        Self {
            index: device.index,
            name: device.name.clone(),
            utilization_percent: device.utilization_percent,
            memory_used_mib: device.memory.saturating_sub(device.memory_free).as_mib(),
            memory_total_mib: device.memory.as_mib(),
        }
    }
}
