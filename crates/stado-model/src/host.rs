use serde::{Deserialize, Serialize};
use stado_core::gpu_cloud::SshAddress;

use crate::{Capacity, HostId};

/// A host of ours that is reached by SSH. Its keys are in the credential store, under its name.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HostRecord {
    pub id: HostId,
    pub name: String,
    pub address: SshAddress,
    /// Whether it is given no job that came with a token.
    pub owner_only: bool,
    /// Whether it is given no new jobs.
    pub draining: bool,
    /// The record is kept, so that its number and with it its token are never used again.
    pub removed: bool,
    /// Whether its agent was connected when a coordinator last ran.
    pub connected: bool,
    /// What its agent said at its last greeting.
    pub capacity: Option<Capacity>,
    /// Why its agent is not connected.
    pub trouble: Option<String>,
}
