//! The data that links a batch created by `stado rerun` to the batches that it repeats.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use stado_spec::{BatchId, Table};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Rerun {
    pub lineage: Lineage,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resume: Option<Resume>,
}

/// The batch that was first submitted, which all of its reruns share.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Lineage {
    pub batch: BatchId,
    /// This distinguishes the batch from one with the same number in another home.
    #[schemars(with = "String")]
    pub submitted_at: Timestamp,
    /// Whether each job's results have a folder of their own.
    pub is_sweep: bool,
}

/// The checkpoints that the jobs of a rerun start from.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Resume {
    /// Two numbers for each job: the batch and the index of the job whose checkpoint it starts
    /// from. The batch is 0 where there is none.
    pub sources: Table,
    /// The index of the job that the table starts with.
    pub first_index: u32,
    /// The batches that the table names.
    pub batches: Vec<BatchId>,
}
