//! An operator's requests about machines and hosts.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stado_core::gpu_cloud::{MachineRef, SshAddress};

use crate::{BatchId, MachineId};

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ReleaseRequest {
    pub recorded: Vec<MachineId>,
    pub strays: Vec<StrayMachine>,
    /// Also releases the machines of this ended or cancelled batch that no other batch is using.
    pub left_by: Option<BatchId>,
    /// The operator confirms that the current credential belongs to the account that rented the
    /// machines, so that its "not found" proves that they are gone.
    pub same_account: bool,
    /// Also releases every other unreleased machine, and pauses each batch that could have a
    /// machine rented for it.
    pub all: bool,
    /// Lets the jobs of these machines continue elsewhere. Otherwise their batches are paused.
    pub requeue: bool,
}

/// A machine that its vendor lists and we have no record of.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct StrayMachine {
    pub provider: String,
    pub name: String,
    pub reference: MachineRef,
}

/// A change to a registered host.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "action", rename_all = "snake_case")]
pub enum FleetRequest {
    /// Registers the host, or gives it a new address. Its keys must be in the credential store.
    Add {
        address: SshAddress,
        /// Whether the host refuses jobs that were submitted with a token.
        #[serde(default)]
        owner_only: bool,
    },
    Drain {
        draining: bool,
    },
    /// Removes the host. If it runs jobs, `force` is required, which stops and requeues them.
    Remove {
        force: bool,
    },
}
