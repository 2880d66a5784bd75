//! An attempt to run a job, and how it ended.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stado_core::format_duration;

use crate::{AttemptId, FailureCounts, JobState, ResultSummary, WorkerId, WorkloadId, signal};

/// One run of a job.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub id: AttemptId,
    /// The first worker. The fields from `provider` to `share` describe this one.
    pub worker: WorkerId,
    /// The other nodes, if the job runs on several.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub peers: Vec<Node>,
    pub provider: String,
    /// The name of the machine or host.
    pub machine: String,
    /// The [run](crate::AgentInfo::run) of the agent that was told to start the attempt.
    pub agent_run: String,
    /// The indexes of its GPUs on that worker.
    pub gpus: Vec<u32>,
    /// The part of a rented machine that the attempt uses, from 0 to 1.
    pub share: f64,
    /// The job's failures before this attempt.
    #[serde(rename = "setbacks")]
    pub failure_counts: FailureCounts,
    pub started_at: Timestamp,
    /// Whether it waits on its agent for another job of its batch to end. It uses no resources.
    #[serde(rename = "is_in_line", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_prefetched: bool,
    /// Whether it has been cancelled and its agent has not delivered its outputs yet.
    pub stopping: bool,
    /// Why a limit has told it to stop. Its job is then requeued.
    pub suspended: Option<String>,
    /// Whether that limit is its machine's lifetime.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub outlived_machine: bool,
    /// Whether it has stored a newer checkpoint than the one that it started from.
    #[serde(rename = "has_progressed", default, skip_serializing_if = "std::ops::Not::not")]
    pub has_new_checkpoint: bool,
    pub ended_at: Option<Timestamp>,
    /// `None` while it runs, and if it was lost.
    pub report: Option<Report>,
    /// Why it ended without a report.
    pub lost: Option<String>,
}

/// A worker, and the indexes of the GPUs that an attempt has on it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub worker: WorkerId,
    pub gpus: Vec<u32>,
}

impl Attempt {
    /// An attempt that has just started, with no other details.
    pub fn new(id: AttemptId, worker: WorkerId, now: Timestamp) -> Self {
        Self {
            id,
            worker,
            peers: Vec::new(),
            provider: String::new(),
            machine: String::new(),
            agent_run: String::new(),
            gpus: Vec::new(),
            share: 0.0,
            failure_counts: FailureCounts::default(),
            started_at: now,
            is_prefetched: false,
            stopping: false,
            suspended: None,
            outlived_machine: false,
            has_new_checkpoint: false,
            ended_at: None,
            report: None,
            lost: None,
        }
    }

    pub fn workload(&self) -> WorkloadId {
        self.id.job.batch.into()
    }

    /// All the workers that the attempt runs on.
    pub fn workers(&self) -> impl Iterator<Item = WorkerId> {
        std::iter::once(self.worker).chain(self.peers.iter().map(|peer| peer.worker))
    }

    /// The indexes of the attempt's GPUs on one of its workers.
    pub fn gpus_on(&self, worker: WorkerId) -> &[u32] {
        self.peers.iter().find(|peer| peer.worker == worker).map_or(&self.gpus, |peer| &peer.gpus)
    }

    pub fn is_told_to_stop(&self) -> bool {
        self.stopping || self.suspended.is_some()
    }

    /// Why the attempt ended, unless it succeeded.
    pub fn reason(&self) -> Option<String> {
        match self.report.as_ref().map(|report| &report.outcome) {
            Some(Outcome::Cancelled) if !self.stopping && self.suspended.is_some() => {
                self.suspended.clone()
            }
            Some(outcome) => outcome.reason(),
            None => self.lost.clone(),
        }
    }
}

/// An agent's report on an attempt that has ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub outcome: Outcome,
    pub log_bytes: u64,
    /// The size of its outputs. It is zero only if it left none.
    pub output_bytes: u64,
    #[serde(default, skip_serializing_if = "ResultSummary::is_empty")]
    pub summary: ResultSummary,
}

impl Report {
    /// A report on an attempt that left no log and no outputs.
    pub fn new(outcome: Outcome) -> Self {
        Self { outcome, log_bytes: 0, output_bytes: 0, summary: ResultSummary::default() }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Exited(i32),
    /// The job was killed by a signal that the agent did not send.
    Signalled(i32),
    TimedOut,
    /// The job printed nothing for this long.
    Stalled(#[serde(with = "crate::seconds")] Duration),
    /// The job got SIGKILL (the inner outcome), and the kernel's OOM killer acted while it ran.
    OutOfMemory(Box<Outcome>),
    /// The job failed (the inner outcome), and the end of its log says that CUDA ran out of memory.
    OutOfGpuMemory(Box<Outcome>),
    Cancelled,
    /// The agent could not start the job, or could not store what it wrote.
    #[serde(rename = "broke")]
    InfrastructureError(String),
    /// The job failed for a reason of its own that a retry would not change, such as results
    /// over the size limit.
    Rejected(String),
    /// The agent stopped the job, because its budget ended while it was disconnected or its machine
    /// was about to go away. The job is requeued.
    Interrupted(String),
    /// The job never started, because its batch's setup failed with the inner outcome.
    SetupFailed(Box<Outcome>),
}

impl Outcome {
    pub fn state(&self) -> JobState {
        match self {
            Self::Exited(0) => JobState::Succeeded,
            Self::Cancelled => JobState::Cancelled,
            _ => JobState::Failed,
        }
    }

    /// Whether the job failed by itself, and was not stopped from outside.
    pub fn is_failure(&self) -> bool {
        !matches!(self, Self::Exited(0) | Self::Cancelled | Self::Interrupted(_))
    }

    /// The code that a shell would report, and for a timeout the one that `timeout` gives.
    pub fn exit_code(&self) -> Option<i32> {
        match self {
            Self::Exited(code) => Some(*code),
            Self::Signalled(signal) => Some(signal.saturating_add(128)),
            Self::TimedOut | Self::Stalled(_) => Some(124),
            Self::SetupFailed(how) | Self::OutOfMemory(how) | Self::OutOfGpuMemory(how) => {
                how.exit_code()
            }
            Self::Cancelled
            | Self::InfrastructureError(_)
            | Self::Rejected(_)
            | Self::Interrupted(_) => None,
        }
    }

    pub fn reason(&self) -> Option<String> {
        match self {
            Self::Exited(0) => None,
            Self::Exited(code) => Some(match signal::name(code.saturating_sub(128)) {
                Some(name) => format!("exit code {code}, which a shell gives for {name}"),
                None => format!("exit code {code}"),
            }),
            Self::Signalled(number) => Some(match signal::name(*number) {
                Some(name) => format!("signal {number}, {name}"),
                None => format!("signal {number}"),
            }),
            Self::Stalled(time) => {
                Some(format!("stalled: no output for {}", format_duration(*time)))
            }
            Self::OutOfMemory(_) => Some("out of memory: the kernel killed it".to_owned()),
            Self::OutOfGpuMemory(how) => Some(format!("CUDA out of memory: {}", how.reason()?)),
            Self::TimedOut => Some("timeout".to_owned()),
            Self::SetupFailed(how) => Some(format!("setup failed: {}", how.reason()?)),
            Self::Cancelled => Some("cancelled".to_owned()),
            Self::InfrastructureError(cause) | Self::Rejected(cause) | Self::Interrupted(cause) => {
                Some(cause.clone())
            }
        }
    }
}
