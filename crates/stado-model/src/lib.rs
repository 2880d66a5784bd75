//! Stado's batches, jobs, attempts and machine records, as plain data.
//!
//! This crate is internal to Stado, and has no stable API.
//!
//! These types are stored and cross the agent link as JSON, so a field is added with a default
//! and never renamed.
#![doc(hidden)]

pub mod ledger;
pub mod seconds;

mod activity;
mod attempt;
mod batch;
mod capacity;
mod controls;
mod course;
mod enrolment;
mod host;
mod id;
mod job;
mod machine;
mod meter;
mod notice;
mod operator;
mod preview;
mod rerun;
mod results;
mod secret;
mod selling;
mod signal;
mod spec;
mod spending;
mod storage;
#[cfg(test)]
mod stored;
mod sweep;
mod user;

pub use activity::{Activity, GpuUse, Stage, Transfer};
pub use attempt::{Attempt, Outcome, Report};
pub use batch::{Batch, IndexRange};
pub use capacity::{Capacity, CapacityRecord, Device, Greeting, Login};
pub use controls::{Controls, QueueState};
pub use course::{Change, Course, Steering, Update};
pub use enrolment::Enrolment;
pub use host::HostRecord;
pub use id::{AttemptId, BatchId, HostId, JobId, MachineId, Target, WorkerId};
pub use job::{Counts, Job, JobState, Setbacks};
pub use machine::{
    FailedBoots, LaunchProgress, MachineRecord, Phase, ProviderRecord, Recovery, RecoveryStage,
    Rental,
};
pub use meter::{Bill, BillItem, Meter};
pub use notice::{News, Notice};
pub use operator::{FleetRequest, ReleaseRequest, StrayMachine};
pub use preview::{PlannedRental, Preview, Prospect};
pub use rerun::{Lineage, Rerun, Resume};
pub use results::{LeftBehind, PathSize, ResultSummary};
pub use secret::{Secret, SecretField, SecretValues};
pub use selling::{Ask, AutoList, MarketOrder, Selling};
pub use spec::{Bundle, Command, JobSpec, WorkdirSource};
pub use spending::{Budgets, Funding, Placement};
pub use storage::{Bucket, Service, Storage};
pub use sweep::{Axis, Row, Sweep, Table};
pub use user::{Role, User};
