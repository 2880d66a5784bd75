//! The record of a registered host.

use serde::{Deserialize, Serialize};
use stado_core::gpu_cloud::SshAddress;

use crate::{Capacity, HostId};

/// A host of ours that is reached by SSH. Its keys are in the credential store, under its name.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HostRecord {
    pub id: HostId,
    pub name: String,
    pub address: SshAddress,
    /// Whether it refuses jobs that were submitted with a token.
    pub owner_only: bool,
    /// Whether it is given no new jobs.
    pub draining: bool,
    /// A removed host keeps its record, so that its id, and therefore its token, is never reused.
    pub removed: bool,
    /// Whether its agent was connected when a coordinator last ran.
    pub connected: bool,
    /// The capacity that its agent reported when it last connected.
    pub capacity: Option<Capacity>,
    /// Why its agent is not connected.
    #[serde(rename = "trouble")]
    pub status_note: Option<String>,
}
