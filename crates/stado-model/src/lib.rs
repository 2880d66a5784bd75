//! Stado's batches, jobs, attempts and machine records, as plain data.
//!
//! This crate is internal to Stado, and has no stable API.
//!
//! These types are stored and cross the agent link as JSON, so a field is added with a default
//! and never renamed.
#![doc(hidden)]

pub mod ledger;

mod activity;
mod attempt;
mod batch;
mod batch_state;
mod capacity;
mod controls;
mod enrolment;
mod host;
mod job;
mod machine;
mod meter;
mod notice;
mod operator;
mod preview;
mod results;
mod selling;
mod signal;
mod spending;
mod storage;
#[cfg(test)]
mod stored;
mod user;

pub use activity::{Activity, GpuUse, Stage, Transfer};
pub use attempt::{Attempt, Outcome, Report};
pub use batch::Batch;
pub use batch_state::{BatchState, Change, Update};
pub use capacity::{AgentInfo, Capacity, CapacityRecord, Device, Login};
pub use controls::{Controls, QueueState};
pub use enrolment::Enrolment;
pub use host::HostRecord;
pub use job::{Counts, FailureCounts, Job, JobState};
pub use machine::{
    FailedBoots, LaunchProgress, MachineRecord, Phase, ProviderRecord, Recovery, RecoveryStage,
    Rental,
};
pub use meter::{Bill, BillItem, Meter};
pub use notice::{Notice, WebhookEvent};
pub use operator::{FleetRequest, ReleaseRequest, StrayMachine};
pub use preview::{PlannedRental, Preview, RankedOffer};
pub use results::{LeftBehind, PathSize, ResultSummary};
pub use selling::{Ask, AutoList, MarketOrder, MarketplaceState};
pub use spending::{BudgetDeadline, Budgets};
pub use stado_spec::*;
pub use storage::{Bucket, Service, Storage};
pub use user::{Role, User};
