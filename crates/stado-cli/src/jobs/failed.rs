//! Describes failed jobs: the cause, their last log lines, and how to reach what is kept of them.

use anyhow::Result;
use jiff::Timestamp;
use stado_client::Session;
use stado_model::{JobState, Phase, Target};
use stado_protocol::{ApiError, ErrorCode, Status};

use super::{describe, hint, steps};
use crate::output::{self, time_between};

const MAX_JOBS: u64 = 3;
const MAX_LINES: usize = 10;
const MAX_LINE_LENGTH: usize = 300;

/// Both fields are None if no job failed.
pub struct Report {
    /// The first few failed jobs, each with its last lines.
    pub text: Option<String>,
    /// How to fix the first of those failures that is a common one.
    pub hint: Option<String>,
}

pub async fn report(session: &Session, target: Target, status: &Status) -> Result<Report> {
    let jobs = session.failed_jobs(target, status, MAX_JOBS).await?;
    let mut parts = Vec::new();
    let mut hint = None;
    for job in &jobs {
        let lines = match session.log_tail(job).await {
            Ok(log) => last_lines(&log),
            Err(error) => {
                parts.push(format!("{}; {error}", describe::outcome(job)));
                continue;
            }
        };
        hint = hint.or_else(|| hint::for_failure(status.batches.first()?, job, &lines));
        let ending = if lines.is_empty() { ", with no output" } else { ". Its last lines:" };
        let lines: String = lines.iter().map(|line| format!("\n  {line}")).collect();
        parts.push(format!("{}{ending}{lines}", describe::outcome(job)));
    }
    if let more @ 1.. = status.counts.failed.saturating_sub(jobs.len() as u64) {
        parts.push(format!("{more} more failed; `stado results {target}` indexes them all"));
    }
    Ok(Report { text: output::join(parts, "\n"), hint })
}

/// While `--keep-on-failure` applies: how to log in to the last failed job, and what is billed.
pub fn kept(status: &Status) -> Option<String> {
    let batch = status.batches.first()?;
    let now = Timestamp::now();
    let failed = status.jobs.iter().filter(|job| job.state == JobState::Failed);
    let attempts = failed.filter_map(|job| job.history.last()).filter(|it| it.log_bytes.is_some());
    let last = attempts.max_by_key(|attempt| attempt.ended_at);
    let mut lines = Vec::new();
    for machine in status.machines.iter().filter(|machine| machine.state == Phase::Ready) {
        let is_ours = machine.batch == Some(batch.id)
            || last.is_some_and(|attempt| attempt.machine == machine.name);
        if let Some(until) = machine.kept_until.filter(|until| is_ours && *until > now) {
            let name = &machine.name;
            let time = time_between(now, until);
            lines.push(format!(
                "{name} is kept for {time} {}; `stado instances release {name}` ends that",
                steps::price(machine)
            ));
        }
    }
    if let Some((attempt, keep)) = last.zip(batch.keep_on_failure)
        && let Some(until) = attempt.ended_at?.checked_add(keep).ok().filter(|until| *until > now)
        && (attempt.provider == stado_core::registry::LOCAL || !lines.is_empty())
    {
        let job = attempt.id.job;
        let time = time_between(now, until);
        lines.insert(0, format!("`stado ssh {job}` opens the failed job's folder for {time} more"));
    }
    output::join(lines, "\n")
}

/// Fails with a retryable error if `--queue-timeout` cancelled jobs, since a retry may get a machine.
pub fn check_queue_timeout(Status { batches, counts, .. }: &Status) -> Result<(), ApiError> {
    let Some(batch) = batches.iter().find(|it| it.timed_out && counts.cancelled > 0) else {
        return Ok(());
    };
    let reason = batch.waiting.as_deref().unwrap_or("no machine became ready");
    let problem =
        format!("{} reached its --queue-timeout ({counts}) while waiting: {reason}", batch.id);
    Err(ApiError::new(ErrorCode::Timeout, problem))
}

/// The last lines as a terminal would show them, so a progress bar appears only in its final state.
fn last_lines(log: &str) -> Vec<String> {
    let log = console::strip_ansi_codes(log);
    let drawn = log.lines().filter_map(|line| line.rsplit('\r').find(|it| !it.trim().is_empty()));
    let plain =
        |line: &str| output::truncate(line.trim_end(), MAX_LINE_LENGTH).replace('\t', "    ");
    let mut lines: Vec<_> = drawn.rev().take(MAX_LINES).map(plain).collect();
    lines.reverse();
    lines
}
