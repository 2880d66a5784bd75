//! A pipeline: named batches that were submitted together, and that share one budget.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::BatchId;

/// The stages have consecutive ids, and each follows those that it waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Pipeline {
    pub first: BatchId,
    pub last: BatchId,
}

/// A batch's place in its pipeline.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PipelineStage {
    pub name: String,
    pub pipeline: Pipeline,
}

impl Pipeline {
    pub fn ids(self) -> impl DoubleEndedIterator<Item = BatchId> {
        (self.first.0..=self.last.0).map(BatchId)
    }

    pub fn contains(self, batch: BatchId) -> bool {
        (self.first..=self.last).contains(&batch)
    }
}
