use anyhow::Result;
use clap::Args;
use indicatif::HumanBytes;
use jiff::Timestamp;
use stado_api::{JobStatus, Page, Status};
use stado_model::{GpuUse, Stage, Target, Transfer};

use crate::context::Context;
use crate::jobs::describe::{limits, particulars, running_time, short, transfer_of};
use crate::jobs::{failed, read, unattended};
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
            Some(target) if context.output.json => read::whole(&session, target).await?,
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
        unattended::warn_of(&session, &status).await;
        Ok(())
    }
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
