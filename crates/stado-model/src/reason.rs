//! The categories of the engine's reasons. Code reads these, and never the sentences beside them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Outcome;

/// The category of the reason for a machine's release.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ReleaseKind {
    /// No job needed the machine any more.
    Idle,
    /// An operator asked for the release.
    Operator,
    /// The machine did not boot. The reason names it.
    BootFailed,
    #[serde(other)]
    Other,
}

/// One reason why a batch waits.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Wait {
    pub kind: WaitKind,
    pub text: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WaitKind {
    /// A budget pays for no more machines.
    Budget,
    /// A batch or job that it runs after has not ended.
    Dependency,
    /// The sources of its inputs and mounts are being looked up.
    Lookup,
    #[serde(other)]
    Other,
}

/// Who is responsible for a failed attempt.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Failure {
    /// The job itself. This uses a retry, if another attempt could end differently.
    Job { is_retryable: bool },
    /// Stado or a machine. This never uses a retry.
    Infrastructure(Fault),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    /// The machine or its agent went away.
    Loss,
    /// The machine could not start the job, or could not store what the job wrote.
    Machine,
    /// The batch's setup failed on the machine.
    Setup,
}

impl Failure {
    /// Returns `None` if the job succeeded or was told to stop.
    pub fn from_outcome(outcome: &Outcome) -> Option<Self> {
        match outcome {
            Outcome::Exited(0) | Outcome::Cancelled => None,
            Outcome::Exited(_)
            | Outcome::Signalled(_)
            | Outcome::TimedOut
            | Outcome::Stalled(_)
            | Outcome::OutOfMemory(_)
            | Outcome::OutOfGpuMemory(_) => Some(Self::Job { is_retryable: true }),
            Outcome::Rejected(_) => Some(Self::Job { is_retryable: false }),
            Outcome::Interrupted(_) => Some(Self::Infrastructure(Fault::Loss)),
            Outcome::InfrastructureError(_) => Some(Self::Infrastructure(Fault::Machine)),
            Outcome::SetupFailed(_) => Some(Self::Infrastructure(Fault::Setup)),
        }
    }
}
