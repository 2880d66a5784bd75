//! The request to submit a pipeline, and the status of its stages.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stado_core::Money;
use stado_model::{
    BatchId, BatchLimits, Counts, IndexRange, JobSpec, SecretValues, StageReference,
};

use crate::ClientProfile;

/// Named batches that are queued together or not at all.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct PipelineRequest {
    /// A random key. Sending the same request again queues nothing more.
    pub request_key: String,
    /// In any order.
    pub stages: Vec<StageRequest>,
    /// The most that the machines of all the stages may cost together.
    pub budget: Option<Money>,
    /// Set if the client runs on the coordinator's host.
    pub profile: Option<ClientProfile>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct StageRequest {
    pub name: String,
    pub spec: JobSpec,
    /// The stages that it waits for, or whose results it reads.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub references: Vec<StageReference>,
    #[serde(default, skip_serializing_if = "SecretValues::is_empty")]
    pub secrets: SecretValues,
    #[serde(rename = "indexes")]
    pub range: IndexRange,
    /// A stage has no budget of its own.
    #[serde(default, rename = "steering")]
    pub limits: BatchLimits,
}

/// One of the batches that a request has queued.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct SubmittedStage {
    /// Null for a batch that a rerun repeats only because it depends on another.
    pub name: Option<String>,
    pub batch: BatchId,
    pub jobs: u32,
    /// The batches that it waits for.
    pub after: Vec<BatchId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rerun_of: Option<BatchId>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct StageStatus {
    pub name: String,
    pub batch: BatchId,
    pub counts: Counts,
}
