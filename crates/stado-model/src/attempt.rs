use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stado_core::format_duration;

use crate::{AttemptId, FailureCounts, JobState, ResultSummary, WorkerId, signal};

/// One try at a job on one worker.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub id: AttemptId,
    pub worker: WorkerId,
    pub provider: String,
    /// The name of the machine or host.
    pub machine: String,
    /// The run of the agent that was told to start it.
    pub agent_run: String,
    /// The indexes of its GPUs on that worker.
    pub gpus: Vec<u32>,
    /// The part of a rented machine that it takes up, from 0 to 1.
    pub share: f64,
    /// Of its job, before this attempt.
    pub setbacks: FailureCounts,
    pub started_at: Timestamp,
    /// Whether its agent keeps it until another job of its batch has ended. It takes up no room.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_in_line: bool,
    /// Whether it has been cancelled and its agent has yet to deliver what it left.
    pub stopping: bool,
    /// Why a limit has told it to stop. Its job is then put back.
    pub suspended: Option<String>,
    /// Whether that limit is its machine's lifetime.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub outlived_machine: bool,
    /// Whether it has stored a newer checkpoint than the one that it started from.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_progressed: bool,
    pub ended_at: Option<Timestamp>,
    /// None while it runs, and if it was lost.
    pub report: Option<Report>,
    /// Why it ended without a report.
    pub lost: Option<String>,
}

impl Attempt {
    /// One that has just started, and of which nothing else is known.
    pub fn new(id: AttemptId, worker: WorkerId, now: Timestamp) -> Self {
        Self {
            id,
            worker,
            provider: String::new(),
            machine: String::new(),
            agent_run: String::new(),
            gpus: Vec::new(),
            share: 0.0,
            setbacks: FailureCounts::default(),
            started_at: now,
            is_in_line: false,
            stopping: false,
            suspended: None,
            outlived_machine: false,
            has_progressed: false,
            ended_at: None,
            report: None,
            lost: None,
        }
    }

    pub fn is_told_to_stop(&self) -> bool {
        self.stopping || self.suspended.is_some()
    }

    /// Why it ended, unless by success.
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

/// An agent's account of an attempt that has ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub outcome: Outcome,
    pub log_bytes: u64,
    /// The size of the archive of its outputs; zero if it left none.
    pub output_bytes: u64,
    #[serde(default, skip_serializing_if = "ResultSummary::is_empty")]
    pub summary: ResultSummary,
}

impl Report {
    /// For an attempt that left no log and no outputs.
    pub fn new(outcome: Outcome) -> Self {
        Self { outcome, log_bytes: 0, output_bytes: 0, summary: ResultSummary::default() }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Exited(i32),
    /// Ended by a signal that the agent did not send.
    Signalled(i32),
    TimedOut,
    /// It printed nothing for so many seconds.
    Stalled(#[serde(with = "crate::seconds")] Duration),
    /// It ended so, by SIGKILL, and the kernel had killed for want of memory while it ran.
    OutOfMemory(Box<Outcome>),
    /// It ended so, and the end of its log says that CUDA ran out of memory.
    OutOfGpuMemory(Box<Outcome>),
    Cancelled,
    /// The agent could not start it, or could not keep what it wrote.
    #[serde(rename = "broke")]
    InfrastructureError(String),
    /// The job failed for a reason of its own that another try would meet again, such as results
    /// over the size limit.
    Rejected(String),
    /// Stopped by its agent, which was cut off when its budget ended or was about to lose its
    /// machine. Its job is put back.
    Interrupted(String),
    /// It never started, because this is how its batch's setup ended on that machine.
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

    /// Whether the job ended badly by itself, and was not stopped from outside.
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
