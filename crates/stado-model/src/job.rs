use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stado_core::{Money, Need, format_duration};

use crate::{AttemptId, BatchId, Course, JobId, Placement, Row, Secret, Sweep, WorkerId, signal};

/// What every job of a batch runs, and on what.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct JobSpec {
    pub command: Command,
    pub need: Need,
    /// The only provider that may run it.
    pub provider: Option<String>,
    /// The container image, which limits it to container vendors.
    pub image: Option<String>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// The submitter's search paths, so that on this host `python` means what it meant in their
    /// shell. They are dropped on any other machine.
    #[serde(default)]
    pub host_env: BTreeMap<String, String>,
    /// The variables whose values are never stored in the clear.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub secrets: BTreeMap<String, Secret>,
    /// The working folder.
    pub bundle: Option<Bundle>,
    /// The files and folders of `$STADO_INPUT_DIR`, by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub inputs: BTreeMap<String, Bundle>,
    /// A line for the shell, run once in each machine's copy of the working folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub setup: Option<String>,
    #[serde(default, skip_serializing_if = "Sweep::is_empty")]
    pub sweep: Sweep,
    /// In place of the sweep, in the spec that an agent is sent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub row: Option<Row>,
    /// Its batch's count, in the spec that an agent is sent. A setup that failed before it rose is
    /// tried again.
    #[serde(default)]
    pub resumes: u32,
    pub timeout: Option<Duration>,
    /// How long a job may print nothing.
    pub stall_timeout: Option<Duration>,
    /// How long its batch may have jobs queued and none running before those are cancelled.
    pub queue_timeout: Option<Duration>,
    /// How long the machine of a job that has failed is kept from being released as idle.
    pub keep_on_failure: Option<Duration>,
    /// How many times a job that fails by itself is run again.
    #[serde(default)]
    pub retries: u32,
    /// The most that its machine may cost an hour.
    pub max_price: Option<Money>,
    /// In place of `scheduler.placement`.
    pub placement: Option<Placement>,
    /// Whether its machines are released as soon as they are idle, and not kept warm.
    #[serde(default)]
    pub release_when_idle: bool,
}

impl JobSpec {
    pub const MOST_RETRIES: u32 = 100;
    pub const LONGEST_KEEP: Duration = Duration::from_hours(24);

    /// A job that needs one CPU and has no working folder.
    pub fn new(command: Command) -> Self {
        Self {
            command,
            need: Need::default(),
            provider: None,
            image: None,
            env: BTreeMap::new(),
            host_env: BTreeMap::new(),
            secrets: BTreeMap::new(),
            bundle: None,
            inputs: BTreeMap::new(),
            setup: None,
            sweep: Sweep::default(),
            row: None,
            resumes: 0,
            timeout: None,
            stall_timeout: None,
            queue_timeout: None,
            keep_on_failure: None,
            retries: 0,
            max_price: None,
            placement: None,
            release_when_idle: false,
        }
    }

    /// The working folder and the inputs.
    pub fn content(&self) -> impl Iterator<Item = &Bundle> {
        self.bundle.iter().chain(self.inputs.values())
    }

    pub fn allows(&self, provider: &str) -> bool {
        self.provider.as_ref().is_none_or(|only| only == provider)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    /// A line for the shell.
    Shell(String),
    /// A program and its arguments, which no shell sees.
    Argv(Vec<String>),
}

impl Command {
    /// One argument is a shell line; several are a program and its arguments.
    pub fn of(arguments: Vec<String>) -> Self {
        <[String; 1]>::try_from(arguments).map_or_else(Self::Argv, |[line]| Self::Shell(line))
    }
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Shell(line) => f.write_str(line),
            Self::Argv(words) => {
                let quoted = shlex::try_join(words.iter().map(String::as_str));
                f.write_str(&quoted.unwrap_or_else(|_| words.join(" ")))
            }
        }
    }
}

/// An object that is named by its content.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Bundle {
    /// In lower-case hexadecimal.
    pub sha256: String,
    pub bytes: u64,
}

/// The indexes of a batch, both ends included.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct IndexRange {
    first: u32,
    last: u32,
}

impl IndexRange {
    pub const MOST_JOBS: u32 = 1_000_000;

    /// None if it would be empty, or too long.
    pub fn new(first: u32, last: u32) -> Option<Self> {
        (last.checked_sub(first)? < Self::MOST_JOBS && last < u32::MAX)
            .then_some(Self { first, last })
    }

    pub fn first(self) -> u32 {
        self.first
    }

    pub fn last(self) -> u32 {
        self.last
    }

    pub fn count(self) -> u32 {
        self.last - self.first + 1
    }

    pub fn indexes(self) -> std::ops::RangeInclusive<u32> {
        self.first..=self.last
    }
}

impl FromStr for IndexRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let index = |part: &str| part.trim().parse::<u32>().ok().filter(|index| *index < u32::MAX);
        let ends = text.split_once('-').and_then(|(a, b)| Some((index(a)?, index(b)?)));
        let (first, last) = ends.filter(|(first, last)| first <= last).ok_or_else(|| {
            format!("`{text}` is not a range; write the first index and the last, as in 1-500")
        })?;
        if last - first >= Self::MOST_JOBS {
            return Err(format!("`{text}` is more than 1,000,000 jobs; split the submission"));
        }
        Ok(Self { first, last })
    }
}

impl TryFrom<String> for IndexRange {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<IndexRange> for String {
    fn from(range: IndexRange) -> Self {
        format!("{}-{}", range.first, range.last)
    }
}

/// One submission. A job has no record of its own until it is claimed or cancelled alone.
#[derive(Debug, Clone, PartialEq)]
pub struct Batch {
    pub id: BatchId,
    /// Chosen by the client, so that a submit whose answer was lost can be sent again.
    pub request_key: String,
    pub spec: Arc<JobSpec>,
    pub range: IndexRange,
    pub submitted_at: Timestamp,
    /// Every job below this index has a record.
    pub next_index: u32,
    pub counts: Counts,
    /// Whether the jobs without a record are cancelled.
    pub cancelled: bool,
    /// Why its queued jobs wait.
    pub waiting: Option<String>,
    pub course: Course,
}

impl Batch {
    /// The job at `index` as it stands while it has no record.
    pub fn unrecorded_job(&self, index: u32) -> Job {
        let state = if self.cancelled { JobState::Cancelled } else { JobState::Queued };
        let reason = if self.course.has_given_up {
            Some("nothing took it within --queue-timeout".to_owned())
        } else {
            (self.cancelled && self.has_failed_too_often())
                .then(|| "its batch reached --max-failures".to_owned())
        };
        let id = JobId { batch: self.id, index };
        Job { id, state, attempts: 0, setbacks: Setbacks::default(), exit_code: None, reason }
    }

    pub fn has_failed_too_often(&self) -> bool {
        self.course.steering.max_failures.is_some_and(|most| self.counts.failed >= most.into())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    Queued,
    Running,
    Succeeded,
    Failed,
    Cancelled,
}

impl JobState {
    pub const ALL: [Self; 5] =
        [Self::Queued, Self::Running, Self::Succeeded, Self::Failed, Self::Cancelled];

    pub fn word(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }

    pub fn is_final(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }
}

/// How many jobs are in each state.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub queued: u64,
    pub running: u64,
    pub succeeded: u64,
    pub failed: u64,
    pub cancelled: u64,
}

impl Counts {
    pub fn of(&mut self, state: JobState) -> &mut u64 {
        match state {
            JobState::Queued => &mut self.queued,
            JobState::Running => &mut self.running,
            JobState::Succeeded => &mut self.succeeded,
            JobState::Failed => &mut self.failed,
            JobState::Cancelled => &mut self.cancelled,
        }
    }

    pub fn unfinished(&self) -> u64 {
        self.queued + self.running
    }

    pub fn total(&self) -> u64 {
        self.unfinished() + self.succeeded + self.failed + self.cancelled
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut counts = *self;
        let parts = JobState::ALL.map(|state| (*counts.of(state), state.word()));
        let parts = parts.iter().filter(|(count, _)| *count > 0);
        let parts: Vec<_> = parts.map(|(count, word)| format!("{count} {word}")).collect();
        f.write_str(&if parts.is_empty() { "no jobs".to_owned() } else { parts.join(", ") })
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Job {
    pub id: JobId,
    pub state: JobState,
    /// The number of its latest attempt.
    pub attempts: u32,
    pub setbacks: Setbacks,
    pub exit_code: Option<i32>,
    /// Why its latest attempt ended, unless by success.
    pub reason: Option<String>,
}

/// The attempts at a job that count toward giving it up. One that a limit stopped is neither.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setbacks {
    /// By the job's own fault.
    pub failures: u32,
    /// With their machine or agent.
    pub losses: u32,
}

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
    pub setbacks: Setbacks,
    pub started_at: Timestamp,
    /// Whether it has been cancelled and its agent has yet to deliver what it left.
    pub stopping: bool,
    /// Why a limit has told it to stop. Its job is then put back.
    pub suspended: Option<String>,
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
            setbacks: Setbacks::default(),
            started_at: now,
            stopping: false,
            suspended: None,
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
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Exited(i32),
    /// Ended by a signal that the agent did not send.
    Signalled(i32),
    TimedOut,
    /// It printed nothing for so long.
    Stalled(Duration),
    /// It ended so, by SIGKILL, and the kernel had killed for want of memory while it ran.
    OutOfMemory(Box<Outcome>),
    /// It ended so, and the end of its log says that CUDA ran out of memory.
    OutOfGpuMemory(Box<Outcome>),
    Cancelled,
    /// The agent could not start it, or could not keep what it wrote.
    Broke(String),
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
            Self::Cancelled | Self::Broke(_) | Self::Interrupted(_) => None,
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
            Self::Broke(cause) | Self::Interrupted(cause) => Some(cause.clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_includes_both_ends_and_has_a_limit() {
        let count = |text: &str| text.parse::<IndexRange>().map(IndexRange::count);
        assert_eq!(count("1-500"), Ok(500));
        assert_eq!(count("1 - 1000000"), Ok(1_000_000));
        assert!(count("0-1000000").unwrap_err().contains("more than 1,000,000 jobs"));
        for text in ["5", "5-1", "-1-5", "a-b", "4294967295-4294967295"] {
            assert!(count(text).unwrap_err().contains("is not a range"), "{text}");
        }
    }
}
