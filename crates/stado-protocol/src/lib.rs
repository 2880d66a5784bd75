//! The messages of Stado's HTTP API and agent link.
//!
//! This crate is internal to Stado, and has no stable API.
#![doc(hidden)]

pub mod link;

mod cost;
mod error;
mod jobs;
mod machines;
#[cfg(test)]
mod properties;
mod rerun;
mod result_notes;
mod spend;
mod users;

pub use cost::{Cost, CostQuery, CostReport, CostRow, Grouping};
pub use error::{ApiError, ErrorCode};
pub use jobs::{
    AttemptStatus, BatchStatus, CheckpointStatus, ClientProfile, JobStatus, Override, Page,
    ProviderStatus, QueueRequest, Status, SubmitRequest, Submitted, is_returning_large_results,
};
pub use machines::{MachineStatus, Releasing, check_host_name};
pub use rerun::{NewWorkdir, Overrides, RerunRequest};
pub use result_notes::{JobGroup, LargeResults, LeftBehindNote, ResultNotes, WarningNote};
pub use spend::{Spend, SpendPoint, SpendReport, Tally};
pub use stado_model::{FleetRequest, ReleaseRequest, StrayMachine};
pub use users::{Token, TokenBudget, TokenList, TokenMade, TokenRequest, TokenStatus, user_name};

/// The header in which a standby gives its owner a token for the leader.
pub const OWNER_TOKEN_HEADER: &str = "stado-token";
