//! Why a job is given up, and why a batch is paused.

use stado_model::{BatchId, BatchState, JobId};
use thiserror::Error;

/// A service that must work for a job to be sent to its agent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dependency {
    SecretStore,
    ObjectStore,
}

#[derive(Debug, Clone, PartialEq, Error)]
#[error("{}: {cause}", match .dependency {
    Dependency::SecretStore => "its secrets cannot be read",
    Dependency::ObjectStore => "the object store fails",
})]
pub struct Outage {
    pub dependency: Dependency,
    pub cause: String,
}

/// Why a job ended, where its last attempt's reason (`last`) does not say it all.
#[derive(Debug, Error)]
pub enum JobEnd<'a> {
    #[error("cancelled; {last}")]
    Cancelled { last: &'a str },
    #[error("lost its machine {max} times; last: {last}")]
    TooManyLosses { max: u32, last: &'a str },
    #[error("has not ended in {max} attempts; last: {last}")]
    TooManyAttempts { max: u32, last: &'a str },
    #[error("{cause}; its output is in the log of {job}")]
    SetupFailedIn { cause: &'a str, job: JobId },
}

#[derive(Debug, Error)]
pub enum PauseReason {
    #[error(
        "its first {count} jobs all failed; see `stado logs {0}`",
        count = BatchState::MAX_INITIAL_FAILURES
    )]
    FirstJobsFailed(BatchId),
    #[error("no machine can run its jobs: {cause}; see `stado logs {job}`")]
    NoMachineWorks { cause: String, job: JobId },
    #[error("{0}; fix that")]
    Outage(Outage),
    #[error("an operator released its machines; decide whether it should continue")]
    MachinesReleased,
}
