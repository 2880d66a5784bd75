//! The results of `doctor`, and the messages of its launch check.

use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stado_core::{Money, Offer};
use stado_model::{BatchId, MachineId, seconds};

use crate::jobs::JobStatus;
use crate::machines::MachineStatus;

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Diagnosis {
    /// The worst status of any check.
    pub status: Verdict,
    pub checks: Vec<Check>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Check {
    pub id: String,
    pub status: Verdict,
    pub detail: String,
    /// A shell command that fixes the problem. Null for a check that passes.
    pub remedy: Option<String>,
    /// How long a stage of the launch check took.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds: Option<f64>,
}

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    #[default]
    Pass,
    Warn,
    Fail,
}

impl Diagnosis {
    pub fn new(checks: Vec<Check>) -> Self {
        let status = checks.iter().map(|check| check.status).max().unwrap_or(Verdict::Pass);
        Self { status, checks }
    }
}

impl Check {
    pub fn pass(id: &str, detail: impl ToString) -> Self {
        let detail = detail.to_string();
        Self { id: id.to_owned(), status: Verdict::Pass, detail, remedy: None, seconds: None }
    }

    pub fn warn(id: &str, detail: impl ToString, remedy: impl ToString) -> Self {
        // A line break in a path or a name must not start a second command.
        let remedy = Some(remedy.to_string().replace(char::is_control, " "));
        Self { status: Verdict::Warn, remedy, ..Self::pass(id, detail) }
    }

    pub fn fail(id: &str, detail: impl ToString, remedy: impl ToString) -> Self {
        Self { status: Verdict::Fail, ..Self::warn(id, detail, remedy) }
    }

    pub fn with_duration(self, start: Timestamp, end: Timestamp) -> Self {
        let millis = end.duration_since(start).as_millis().max(0);
        Self { seconds: Some(millis as f64 / 1000.0), ..self }
    }
}

/// The limits of a launch check at one vendor.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct LaunchTerms {
    /// How long the whole check may take.
    #[serde(rename = "timeout_seconds", with = "seconds")]
    #[schemars(with = "f64")]
    pub timeout: Duration,
    /// The billed time that a budget must cover before a machine is rented.
    #[serde(rename = "min_billed_seconds", with = "seconds")]
    #[schemars(with = "f64")]
    pub min_billed: Duration,
    /// The billed time of a check that runs until its timeout.
    #[serde(rename = "max_billed_seconds", with = "seconds")]
    #[schemars(with = "f64")]
    pub max_billed: Duration,
}

impl LaunchTerms {
    pub const JOB_TIMEOUT: Duration = Duration::from_mins(1);
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct LaunchMachinesRequest {
    pub batch: BatchId,
    /// The machines seen so far. One whose launch is refused no longer belongs to the batch.
    pub known: Vec<MachineId>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct LaunchMachine {
    pub status: MachineStatus,
    /// False once another batch has taken the machine over.
    pub is_paid_by_batch: bool,
    /// The budget that keeps this machine running, and is too small to rent a second one.
    pub budget_needed: Money,
}

/// What the client saw of a launch check.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LaunchHistory {
    /// The vendor had nothing to rent, for these reasons.
    NoOffer(String),
    Submitted(Box<LaunchRun>),
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct LaunchRun {
    pub batch: BatchId,
    pub offer: Offer,
    pub machines: Vec<MachineId>,
    pub job: Option<JobStatus>,
    /// The start of the job's log.
    pub log: String,
    /// Why the job did not succeed.
    pub failure: Option<String>,
    #[schemars(with = "String")]
    pub stopped_at: Timestamp,
    /// Why the release is not known to be confirmed.
    pub release_error: Option<String>,
    pub cost_usd: Option<f64>,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct LaunchReport {
    /// One check for each stage that was reached.
    #[serde(flatten)]
    pub diagnosis: Diagnosis,
    /// The version of Stado.
    pub version: String,
    /// The operating system and processor of the coordinator's host.
    pub system: String,
    /// `tunnel` or `public_url`.
    pub route: String,
    pub provider: String,
    pub instance_type: Option<String>,
    pub location: Option<String>,
    pub accel: Option<String>,
    pub gpus: Option<u32>,
    pub usd_per_hour: Option<f64>,
    pub batch: Option<BatchId>,
    /// Null if the ledger could not be read.
    pub cost_usd: Option<f64>,
    /// How many machines may still be billing.
    pub machines_left: usize,
}
