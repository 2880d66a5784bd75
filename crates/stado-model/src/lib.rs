//! Stado's batches, jobs, attempts and machine records, as plain data. Not public API.
//!
//! These types are stored and cross the agent link as JSON, so a field is added with a default
//! and never renamed.
#![doc(hidden)]

pub mod ledger;

mod capacity;
mod controls;
mod course;
mod enrolment;
mod host;
mod id;
mod job;
mod machine;
mod meter;
mod preview;
mod secret;
mod selling;
mod spending;
mod sweep;

pub use capacity::{Capacity, CapacityRecord, Device, Greeting};
pub use controls::{Controls, QueueState};
pub use course::{Change, Course, Steering, Update};
pub use enrolment::Enrolment;
pub use host::HostRecord;
pub use id::{AttemptId, BatchId, HostId, JobId, MachineId, Target, WorkerId};
pub use job::{
    Attempt, Batch, Bundle, Command, Counts, IndexRange, Job, JobSpec, JobState, Outcome, Report,
    Setbacks,
};
pub use machine::{FailedBoots, LaunchProgress, MachineRecord, Phase, ProviderRecord, Rental};
pub use meter::{Bill, Meter};
pub use preview::{Preview, Prospect};
pub use secret::{Secret, SecretField, SecretValues};
pub use selling::{Ask, AutoList, MarketOrder, Selling};
pub use spending::{Budgets, Funding, Placement};
pub use sweep::{Axis, Row, Sweep, Table};
