//! The terms in which every kind of workload talks to the scheduler.

use std::collections::BTreeSet;

use stado_core::Money;
use stado_model::{BatchSpec, WorkerId, WorkloadId};

use crate::reasons::{Budget, WaitReason};

/// What one workload wants started now.
pub(crate) struct Demand<'a> {
    pub workload: WorkloadId,
    pub spec: &'a BatchSpec,
    /// How many units to start. A batch's unit is a job.
    pub count: u64,
    /// How many nodes each unit runs on. Each node needs `spec.need`.
    pub nodes: usize,
    pub priority: i32,
    pub budget: Option<Allowance>,
    /// The workers that it must not be placed on.
    pub excluded: BTreeSet<WorkerId>,
    pub may_rent: bool,
    /// Why `count` is less than the number of units that wait.
    pub limit_reason: Option<WaitReason>,
    /// Why workers are excluded, or nothing may be rented.
    pub exclusion_reasons: Vec<WaitReason>,
}

/// A workload that has something to start.
pub(crate) struct Waiting<'a> {
    pub workload: WorkloadId,
    pub spec: &'a BatchSpec,
    /// Whether it already shows why it waits.
    pub has_reason: bool,
}

/// What a workload will pay for its machines.
pub(crate) struct SpendingTerms {
    pub budget: Option<Allowance>,
    pub max_price: Option<Money>,
    /// Whether it has ended, and so has every workload that shares its budget.
    pub has_ended: bool,
}

/// A workload's own budget, or that of its pipeline.
pub(crate) struct Allowance {
    pub name: Budget,
    pub limit: Money,
    /// The cost of the machines that the workload no longer pays for.
    pub spent: Money,
}

/// Whether a worker could be given a job.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Availability {
    Available,
    /// A machine that takes no more jobs, and still counts against quota and budgets.
    Ending,
    Unavailable,
}

/// A workload's reaction to a plan.
pub(crate) enum Review {
    Accepted,
    /// The workload's demand has changed, so the plan must be made again.
    Replan,
    /// Like `Replan`, after the workload gave up because of a failure on this worker.
    GaveUp(WorkerId),
}
