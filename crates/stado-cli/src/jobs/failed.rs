//! What is told of jobs that failed: why, their last lines, and how to get at what is kept of them.

use anyhow::Result;
use jiff::Timestamp;
use stado_client::Session;
use stado_model::{JobState, Phase, Target};
use stado_protocol::{JobStatus, Page, Status};

use super::{describe, hint, steps};
use crate::output::time_between;

const MAX_JOBS: usize = 3;
const MOST_LINES: usize = 10;
const LONGEST_LINE: usize = 300;
const END_OF_LOG: u64 = 16 << 10;
/// How far into a large sweep its failed jobs are looked for.
const MOST_PAGES: usize = 20;

/// Both are None if no job failed.
#[derive(Default)]
pub struct Report {
    /// The first few failed jobs, each with its last lines.
    pub text: Option<String>,
    /// How to fix the first of those failures that is a common one.
    pub hint: Option<String>,
}

pub async fn report(session: &Session, target: Target, status: &Status) -> Result<Report> {
    let wanted = MAX_JOBS.min(usize::try_from(status.counts.failed).unwrap_or(usize::MAX));
    let has_failed = |job: &&JobStatus| job.state == JobState::Failed;
    let mut jobs: Vec<_> = status.jobs.iter().filter(has_failed).take(wanted).cloned().collect();
    let mut from = status.jobs.last().map_or(0, |job| job.id.index + 1);
    for _ in 0..MOST_PAGES {
        if jobs.len() >= wanted {
            break;
        }
        let page = Page { from, limit: Page::MAX_JOBS };
        let more = session.read(async |api| api.progress(Some(target), page).await).await?.jobs;
        let Some(last) = more.last() else { break };
        from = last.id.index + 1;
        jobs.extend(more.iter().filter(has_failed).take(wanted - jobs.len()).cloned());
    }
    let mut parts = Vec::new();
    let mut hint = None;
    for job in &jobs {
        let lines = match end_of_log(session, job).await {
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
    Ok(Report { text: (!parts.is_empty()).then(|| parts.join("\n")), hint })
}

/// How to log in to the job that failed last, and what is billed meanwhile, for as long as
/// `--keep-on-failure` holds.
pub fn kept(status: &Status) -> Option<String> {
    let (batch, now) = (status.batches.first()?, Timestamp::now());
    let failed = status.jobs.iter().filter(|job| job.state == JobState::Failed);
    let attempts = failed.filter_map(|job| job.history.last()).filter(|it| it.log_bytes.is_some());
    let last = attempts.max_by_key(|attempt| attempt.ended_at);
    let mut lines = Vec::new();
    for machine in status.machines.iter().filter(|machine| machine.state == Phase::Ready) {
        let is_ours = machine.batch == Some(batch.id)
            || last.is_some_and(|attempt| attempt.machine == machine.name);
        if let Some(until) = machine.kept_until.filter(|until| is_ours && *until > now) {
            let (name, time) = (&machine.name, time_between(now, until));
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
        let (job, time) = (attempt.id.job, time_between(now, until));
        lines.insert(0, format!("`stado ssh {job}` opens the failed job's folder for {time} more"));
    }
    (!lines.is_empty()).then(|| lines.join("\n"))
}

async fn end_of_log(session: &Session, job: &JobStatus) -> Result<String> {
    let Some(attempt) = job.history.last() else { return Ok(String::new()) };
    // The size of a lost attempt's log is not on record, so it is read through.
    let mut offset = attempt.log_bytes.unwrap_or_default().saturating_sub(END_OF_LOG);
    let mut end = Vec::new();
    loop {
        let part = session.read(async |api| api.log(attempt.id, offset).await).await?;
        if part.is_empty() {
            return Ok(String::from_utf8_lossy(&end).into_owned());
        }
        offset += part.len() as u64;
        end.extend(part);
        end.drain(..end.len().saturating_sub(END_OF_LOG as usize));
    }
}

/// As a terminal would have left them: of a progress bar, only the last drawing.
fn last_lines(log: &str) -> Vec<String> {
    let log = console::strip_ansi_codes(log);
    let drawn = log.lines().filter_map(|line| line.rsplit('\r').find(|it| !it.trim().is_empty()));
    let plain = |line: &str| {
        let mut shown: String = line.trim_end().chars().take(LONGEST_LINE).collect();
        shown.extend((shown.len() < line.trim_end().len()).then_some('…'));
        shown.replace('\t', "    ")
    };
    let mut lines: Vec<_> = drawn.rev().take(MOST_LINES).map(plain).collect();
    lines.reverse();
    lines
}
