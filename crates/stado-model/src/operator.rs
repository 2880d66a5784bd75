//! What an operator orders of machines and hosts.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stado_core::gpu_cloud::{MachineRef, SshAddress};

use crate::{BatchId, MachineId};

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ReleaseRequest {
    pub recorded: Vec<MachineId>,
    pub strays: Vec<StrayMachine>,
    /// Also the machines of this ended or cancelled batch that no other batch is using.
    pub left_by: Option<BatchId>,
    /// The operator's word that the present credential is of the account that rented them, so
    /// that its "not found" counts.
    pub same_account: bool,
    /// Also every other machine that is held. Each batch that could have a machine rented for it is
    /// paused.
    pub all: bool,
    /// Lets the jobs of these machines go on elsewhere. Otherwise their batches are paused.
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
    /// Registers it, or gives it a new address. Its keys must be in the credential store.
    Add {
        address: SshAddress,
        /// Whether it is given no job that came with a token.
        #[serde(default)]
        owner_only: bool,
    },
    Drain {
        draining: bool,
    },
    /// Refused while it runs jobs, unless with `force`, which stops them and puts them back.
    Remove {
        force: bool,
    },
}
