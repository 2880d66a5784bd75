use anyhow::Result;
use clap::Args;
use indicatif::HumanBytes;
use jiff::Timestamp;
use stado_api::{BatchStatus, JobStatus, Page, Status};
use stado_coordinator::Session;
use stado_model::{GpuUse, Stage, Target, Transfer};

use super::failed;
use crate::context::Context;
use crate::output::{self, dollars, or_dash, time_between};

/// The most that a table shows, and that a summary lists under `--json`.
const MOST_ROWS: u32 = 50;

#[derive(Args)]
pub struct Command {
    /// A batch, such as b7, or a job, such as b7.0
    id: Option<Target>,
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let session = context.session()?;
        let status = match self.id {
            Some(target) if context.output.json => whole(&session, target).await?,
            target => {
                let page = Page { from: 0, limit: MOST_ROWS };
                if target.is_some() || context.output.json {
                    session.read(async |api| api.status(target, page).await).await?
                } else {
                    session.read(async |api| api.progress(target, page).await).await?
                }
            }
        };
        let failures = match self.id.filter(|_| !context.output.json) {
            Some(target) => failed::report(&session, target, &status).await?,
            None => None,
        };
        context.output.report(&status, || {
            let limits = status.batches.first().filter(|_| self.id.is_some()).and_then(limits);
            let limits = limits.map(|limits| format!("\n{limits}")).unwrap_or_default();
            let mut parts = vec![format!("{}{limits}", status.counts)];
            let hindrance = status.queue.hindrance().filter(|_| status.counts.queued == 0);
            parts.extend(hindrance.map(str::to_owned));
            parts.extend(if self.id.is_some() { jobs(&status) } else { summary(&status) });
            parts.extend(gpu_use(&status).into_iter().chain(failures));
            parts.extend(failed::kept(&status).filter(|_| self.id.is_some()));
            let errors = status.providers.iter().map(|provider| provider.error.clone());
            parts.extend(errors.filter(|_| self.id.is_none()));
            parts.join("\n\n")
        })?;
        warn_if_unattended(&session, &status).await;
        Ok(())
    }
}

/// The status of `target` with every one of its jobs.
async fn whole(session: &Session, target: Target) -> Result<Status> {
    pages(session, target, |_| u32::MAX).await
}

/// The status of `target` with at least its first job and every job that has been started, which
/// in a cancelled sweep may be few of a million.
pub async fn started(session: &Session, target: Target) -> Result<Status> {
    pages(session, target, first_unstarted).await
}

/// The status of `target` with its first jobs, and without their costs.
pub async fn first_page(session: &Session, target: Target) -> Result<Status> {
    let page = Page { from: 0, limit: Page::MOST_JOBS };
    Ok(session.read(async |api| api.progress(Some(target), page).await).await?)
}

/// No job from this index on has been started.
pub fn first_unstarted(status: &Status) -> u32 {
    status.batches.first().map_or(0, |batch| batch.next_index)
}

async fn pages(session: &Session, target: Target, end: fn(&Status) -> u32) -> Result<Status> {
    let page = async |from| {
        let page = Page { from, limit: Page::MOST_JOBS };
        session.read(async |api| api.status(Some(target), page).await).await
    };
    let mut status = page(0).await?;
    while (status.jobs.len() as u64) < status.counts.total()
        && let Some(from) = status.jobs.last().map(|last| last.id.index + 1)
        && from < end(&status)
    {
        let more = page(from).await?.jobs;
        anyhow::ensure!(!more.is_empty(), "the coordinator left out jobs of {target}");
        status.jobs.extend(more);
    }
    Ok(status)
}

/// The counts of `target`, and the machines, without a list of jobs.
pub async fn brief(session: &Session, target: Option<Target>) -> Result<Status> {
    Ok(session.read(async |api| api.status(target, Page::default()).await).await?)
}

pub async fn warn_if_unattended(session: &Session, status: &Status) {
    if let Some(cause) = &status.stalled {
        output::warn(format!("no job starts and no machine is released, since {cause}"));
    }
    if (status.machines.is_empty() && status.counts.unfinished() == 0)
        || session.is_attended().await
    {
        return;
    }
    let consequence = match status.machines.len() {
        0 => "no job starts and no result is collected".to_owned(),
        count => format!(
            "nobody is watching or will release {}, billing {} an hour whatever the budget",
            output::counted(count, "machine"),
            dollars(status.machines.iter().map(|machine| machine.usd_per_hour).sum())
        ),
    };
    output::warn(format!("no coordinator is running, so {consequence}; run `stado coordinator`"));
}

/// One line on how a job ended.
pub fn outcome(job: &JobStatus) -> String {
    let reason = job.reason.as_ref().filter(|reason| *reason != job.state.word());
    let reason = reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
    let time = running_time(job).map(|time| format!(" after {time}")).unwrap_or_default();
    format!("{} {}{reason}{time}", job.id, job.state.word())
}

/// Those that are set, after the user whose batch it is.
pub fn limits(batch: &BatchStatus) -> Option<String> {
    let limits = [
        batch.user.as_ref().map(|user| format!("user {user}")),
        batch.budget_usd.map(|budget| format!("budget {}", dollars(Some(budget)))),
        (batch.priority != 0).then(|| format!("priority {}", batch.priority)),
        batch.parallel.map(|most| format!("parallel {most}")),
        batch.max_failures.map(|most| format!("max failures {most}")),
        (batch.retries > 0).then(|| format!("retries {}", batch.retries)),
    ];
    joined(limits.into_iter().flatten(), ", ")
}

/// What sets a job apart from the rest of its sweep. Its index is told where its id does not.
pub fn particulars(job: &JobStatus, with_index: bool) -> Option<String> {
    let parameters = job.parameters.iter().map(|(name, value)| format!("{name}={}", short(value)));
    let index = (with_index || job.index != job.id.index).then(|| format!("index {}", job.index));
    joined(parameters.chain(index).chain(job.command.as_deref().map(short)), " ")
}

fn joined(parts: impl Iterator<Item = String>, between: &str) -> Option<String> {
    parts.reduce(|all, part| all + between + &part)
}

fn short(text: &str) -> String {
    let mut short: String = text.chars().take(60).collect();
    short.extend((short.len() < text.len()).then_some('…'));
    short
}

fn running_time(job: &JobStatus) -> Option<String> {
    let attempt = job.history.last()?;
    Some(time_between(attempt.started_at, attempt.ended_at.unwrap_or_else(Timestamp::now)))
}

fn jobs(status: &Status) -> Vec<String> {
    let with_index = status.jobs.iter().any(|job| job.index != job.id.index);
    let rows = status.jobs.iter().map(|job| {
        [
            job.id.to_string(),
            match (transfer_of(job), job.stage.filter(|stage| *stage != Stage::Running)) {
                (Some((what, Transfer { done_bytes, total_bytes })), _) => {
                    let (done, total) = (HumanBytes(done_bytes), HumanBytes(total_bytes));
                    format!("running ({what}, {done} of {total})")
                }
                (None, Some(stage)) => format!("running ({})", output::word(&stage)),
                (None, None) => job.state.word().to_owned(),
            },
            job.attempts.to_string(),
            or_dash(job.provider.as_ref()),
            or_dash(job.machine.as_ref()),
            or_dash(running_time(job)),
            dollars(job.cost_usd),
            job.reason.clone().unwrap_or_default(),
            particulars(job, with_index).unwrap_or_default(),
        ]
    });
    let header =
        ["JOB", "STATE", "ATTEMPTS", "PROVIDER", "MACHINE", "TIME", "COST", "REASON", "PARAMETERS"];
    let table = if rows.clone().all(|[.., particulars]| particulars.is_empty()) {
        let [header @ .., _] = header;
        output::table(header, rows.map(|[rest @ .., _]| rest))
    } else {
        output::table(header, rows)
    };
    let unlisted = status.counts.total().saturating_sub(status.jobs.len() as u64);
    let more = (unlisted > 0).then(|| format!("and {unlisted} more; --json lists them all"));
    let waiting = waiting(status).filter(|_| status.counts.queued > 0);
    [Some(table), more, waiting].into_iter().flatten().collect()
}

/// What is crossing between the coordinator and the job's machine, if it is large.
pub fn transfer_of(job: &JobStatus) -> Option<(&'static str, Transfer)> {
    let activity = job.history.last()?.activity.as_ref()?;
    let what = if activity.stage == Stage::Running { "returning outputs" } else { "uploading" };
    Some((what, activity.transfer.filter(|it| it.done_bytes < it.total_bytes)?))
}

/// A row for each GPU of a job that runs.
fn gpu_use(status: &Status) -> Option<String> {
    let row = |job: &JobStatus, gpu: &GpuUse| {
        let gib = |mib: u64| mib as f64 / 1024.0;
        let (used, total) = (gib(gpu.memory_used_mib), gib(gpu.memory_total_mib));
        [
            job.id.to_string(),
            format!("{}: {}", gpu.index, gpu.name),
            or_dash(gpu.utilization_percent.map(|percent| format!("{percent}%"))),
            or_dash((total > 0.0).then(|| format!("{used:.1} of {total:.1} GiB"))),
        ]
    };
    let rows = status.jobs.iter().flat_map(|job| job.gpus.iter().map(move |gpu| row(job, gpu)));
    let rows: Vec<_> = rows.collect();
    (!rows.is_empty()).then(|| output::table(["JOB", "GPU", "USE", "MEMORY"], rows))
}

fn summary(status: &Status) -> Vec<String> {
    let now = Timestamp::now();
    let batches = status.batches.iter().map(|batch| {
        let age = time_between(batch.submitted_at, now);
        [batch.id.to_string(), batch.counts.to_string(), age, short(&batch.command)]
    });
    let machines = status.machines.iter().map(|machine| {
        [
            machine.name.clone(),
            machine.provider.clone(),
            machine.state.word().to_owned(),
            dollars(machine.usd_per_hour),
            time_between(machine.intended_at, now),
            machine.trouble.clone().or_else(|| machine.release_reason.clone()).unwrap_or_default(),
        ]
    });
    let batches = output::table(["BATCH", "JOBS", "AGE", "COMMAND"], batches);
    let machines =
        output::table(["MACHINE", "PROVIDER", "STATE", "HOURLY", "AGE", "NOTE"], machines);
    let batches = (!status.batches.is_empty()).then_some(batches);
    let machines = (!status.machines.is_empty()).then_some(machines);
    [batches, waiting(status), machines].into_iter().flatten().collect()
}

fn waiting(status: &Status) -> Option<String> {
    let lines = status.batches.iter().filter_map(|batch| {
        batch.waiting.as_ref().map(|reason| format!("{} is waiting: {reason}", batch.id))
    });
    Some(lines.collect::<Vec<_>>().join("\n")).filter(|text| !text.is_empty())
}
