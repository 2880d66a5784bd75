//! The status of jobs. It is read from the store, not the engine, so it needs no coordinator.

use std::ops::RangeInclusive;

use axum::Json;
use axum::extract::{Path, Query};
use schemars::JsonSchema;
use serde::Deserialize;
use stado_core::Money;
use stado_model::{Activity, Attempt, AttemptId, Batch, Counts, Job, JobId, JobState, Target};
use stado_protocol::{
    AttemptStatus, BatchStatus, JobStatus, Page, ProviderStatus, ResultNotes, Status,
};

use super::lookup::{chunks, find_batch};
use crate::api::{JsonResult, cost};
use crate::http_error::HttpError;
use crate::storage::Records;
use crate::storage::activities::Activities;
use crate::storage::checkpoints::Checkpoints;
use crate::storage::sweep_rows::{self, JobRow};

const RECENT_BATCHES: u32 = 20;
const MAX_FAILED_MACHINES: u32 = 10;
const MAX_NOTABLE_JOBS: usize = 20;

#[derive(Deserialize, Clone, Copy, JsonSchema)]
pub(in crate::api) struct Detail {
    /// False leaves out the jobs' costs and checkpoints, which is quicker.
    costs: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
pub(in crate::api) struct Limit {
    /// The most jobs to look at; all of them unless given.
    limit: Option<u32>,
}

pub(in crate::api) async fn summary(
    records: Records,
    Query(page): Query<Page>,
    Query(detail): Query<Detail>,
) -> JsonResult<Status> {
    let store = &records.store;
    let batches = store.recent_batches(RECENT_BATCHES).await?;
    let mut jobs = Vec::new();
    for batch in &batches {
        let limit = page.limit.min(Page::MAX_JOBS).saturating_sub(jobs.len() as u32);
        // The page is centred on the next job to start, where most changes happen.
        let last = batch.next_index.saturating_add(limit / 2).min(batch.range.last());
        let from = (last + 1).saturating_sub(limit);
        let indexes = indexes(batch, Page { from, limit });
        jobs.extend(job_statuses(&records, batch, indexes, detail).await?);
    }
    status_of(&records, store.counts().await?, jobs, batches).await
}

pub(in crate::api) async fn status(
    records: Records,
    Path(target): Path<Target>,
    Query(page): Query<Page>,
    Query(detail): Query<Detail>,
) -> JsonResult<Status> {
    let store = &records.store;
    let batch = find_batch(store, target).await?;
    let (counts, jobs) = match target {
        Target::Batch(_) => {
            (batch.counts, job_statuses(&records, &batch, indexes(&batch, page), detail).await?)
        }
        Target::Job(job) => {
            let jobs = job_statuses(&records, &batch, job.index..=job.index, detail).await?;
            let mut counts = Counts::default();
            jobs.iter().for_each(|job| *counts.of(job.state) += 1);
            (counts, jobs)
        }
    };
    if detail.costs == Some(false) {
        return status_of(&records, counts, jobs, vec![batch]).await;
    }
    with_failed_machines(&records, counts, jobs, batch).await
}

pub(in crate::api) async fn notable(
    records: Records,
    Path(target): Path<Target>,
) -> JsonResult<Status> {
    let batch = find_batch(&records.store, target).await?;
    let is_notable = |activity: Activity| {
        activity.checkpoint_warning.is_some()
            || stado_protocol::is_returning_large_results(&activity)
    };
    let is_asked = |job: JobId| target == Target::Job(job) || target == Target::Batch(job.batch);
    let open = records.store.live().await?.attempts.into_iter().map(|attempt| attempt.id);
    let mut notable: Vec<_> = open
        .filter(|id| is_asked(id.job) && records.activities.of(*id).is_some_and(is_notable))
        .collect();
    notable.sort();
    let mut jobs = Vec::new();
    for AttemptId { job, .. } in notable.into_iter().take(MAX_NOTABLE_JOBS) {
        let detail = Detail { costs: Some(false) };
        jobs.extend(job_statuses(&records, &batch, job.index..=job.index, detail).await?);
    }
    with_failed_machines(&records, batch.counts, jobs, batch).await
}

async fn with_failed_machines(
    records: &Records,
    counts: Counts,
    jobs: Vec<JobStatus>,
    batch: Batch,
) -> JsonResult<Status> {
    let mut failed = Vec::new();
    if counts.queued > 0 {
        failed = records.store.last_rented_for(batch.id, MAX_FAILED_MACHINES).await?;
        failed.retain(|record| record.ready_at.is_none() && record.release_reason.is_some());
    }
    let mut status = status_of(records, counts, jobs, vec![batch]).await?;
    status.failed_machines = failed.into_iter().rev().map(Into::into).collect();
    Ok(status)
}

pub(in crate::api) async fn result_notes(
    records: Records,
    Path(target): Path<Target>,
    Query(Limit { limit }): Query<Limit>,
) -> JsonResult<ResultNotes> {
    let batch = find_batch(&records.store, target).await?;
    let started = match target {
        Target::Job(job) => job.index..job.index + 1,
        Target::Batch(_) => batch.range.first()..batch.next_index,
    };
    let end = started.end.min(started.start.saturating_add(limit.unwrap_or(u32::MAX)));
    let mut notes = ResultNotes { unchecked_jobs: started.end - end, ..ResultNotes::default() };
    if end <= started.start {
        return Ok(Json(notes));
    }
    for indexes in chunks(started.start..=end - 1) {
        for (job, attempts) in records.store.jobs(&batch, indexes).await? {
            // The last attempt is added first, since its report about a path takes precedence.
            for report in attempts.iter().rev().filter_map(|attempt| attempt.report.as_ref()) {
                notes.add(job.id, report);
            }
        }
    }
    Ok(Json(notes))
}

fn indexes(batch: &Batch, page: Page) -> RangeInclusive<u32> {
    let first = page.from.max(batch.range.first());
    match page.limit.min(Page::MAX_JOBS).checked_sub(1) {
        Some(more) => first..=first.saturating_add(more).min(batch.range.last()),
        None => RangeInclusive::new(1, 0),
    }
}

async fn status_of(
    Records { store, commit_error, .. }: &Records,
    counts: Counts,
    jobs: Vec<JobStatus>,
    batches: Vec<Batch>,
) -> JsonResult<Status> {
    let batches = batches.into_iter().map(|batch| BatchStatus {
        id: batch.id,
        lineage: batch.lineage(),
        source: batch.spec.source.clone(),
        inputs: batch.spec.inputs.keys().cloned().collect(),
        checkpoint_dir: batch.spec.checkpoint.clone(),
        discard: batch.discard_patterns(),
        user: batch.spec.user.clone(),
        ended_at: batch.state.ended_at,
        command: batch.spec.command.to_string(),
        parameters: batch.spec.sweep.grid.iter().map(|axis| axis.name.clone()).collect(),
        indexes: batch.range,
        next_index: batch.next_index,
        submitted_at: batch.submitted_at,
        counts: batch.counts,
        waiting: batch.waiting,
        waits: batch.state.waits.clone(),
        budget_usd: batch.state.limits.budget.map(Money::as_dollars),
        priority: batch.state.limits.priority,
        parallel: batch.state.limits.parallel,
        max_failures: batch.state.limits.max_failures,
        retries: batch.spec.retries,
        keep_on_failure: batch.spec.keep_on_failure,
        paused: batch.state.is_paused,
        timed_out: batch.state.has_given_up,
    });
    let machines = store.open_machines().await?.into_iter().filter(|record| record.is_held());
    let providers = store.providers().await?.into_iter();
    let commit_error = commit_error.borrow().clone();
    Ok(Json(Status {
        stalled: commit_error,
        counts,
        queue: store.controls().await?.queue,
        jobs,
        batches: batches.collect(),
        machines: machines.map(Into::into).collect(),
        failed_machines: Vec::new(),
        providers: providers
            .filter_map(|record| Some(ProviderStatus { error: record.error?, provider: record.id }))
            .collect(),
    }))
}

async fn job_statuses(
    records: &Records,
    batch: &Batch,
    indexes: RangeInclusive<u32>,
    detail: Detail,
) -> Result<Vec<JobStatus>, HttpError> {
    if indexes.is_empty() {
        return Ok(Vec::new());
    }
    let Records { store, objects, activities, .. } = records;
    // The jobs' states can be reported even after the sweep's tables have been deleted.
    let rows = sweep_rows::read_rows(objects, &batch.spec.sweep, indexes.clone()).await;
    let mut rows = rows.unwrap_or_default().into_iter();
    let jobs = store.jobs(batch, indexes).await?;
    let attempts = jobs.iter().flat_map(|(_, attempts)| attempts);
    let machines = attempts.filter_map(|attempt| attempt.worker.machine()).collect();
    let costs = match detail.costs {
        Some(false) => None,
        _ => Some(cost::of_jobs(store, machines).await?),
    };
    let mut checkpoints = match detail.costs {
        Some(false) => Ok(Vec::new().into_iter()),
        _ => {
            let jobs = jobs.iter().map(|(job, _)| job.clone()).collect();
            Checkpoints(records.clone()).last_of_each(batch, jobs).await.map(Vec::into_iter)
        }
    };
    let status = |(job, attempts): (Job, _)| {
        let cost = costs.as_ref().map(|costs| costs.get(&job.id).copied().unwrap_or_default());
        let cost_usd = cost.filter(|cost| !cost.incomplete).map(|cost| cost.cost_usd);
        let mut status = job_status(batch, job, attempts, cost_usd, activities);
        match checkpoints.as_mut().map(Iterator::next) {
            Ok(Some(Ok(checkpoint))) => status.checkpoint = checkpoint,
            Ok(Some(Err(error))) => status.checkpoint_error = Some(error.to_string()),
            Err(error) => status.checkpoint_error = Some(error.to_string()),
            Ok(None) => {}
        }
        let Some(JobRow { combination: origin, row, command }) = rows.next() else { return status };
        let parameters = row.parameters.into_iter().collect();
        JobStatus { index: row.index, origin, parameters, command, ..status }
    };
    Ok(jobs.into_iter().map(status).collect())
}

fn job_status(
    batch: &Batch,
    job: Job,
    attempts: Vec<Attempt>,
    cost_usd: Option<f64>,
    activities: &Activities,
) -> JobStatus {
    let latest = attempts.last().filter(|attempt| attempt.ended_at.is_none());
    let activity = latest.and_then(|attempt| activities.of(attempt.id));
    JobStatus {
        id: job.id,
        batch: batch.id,
        index: job.id.index,
        origin: job.id.index,
        parameters: Default::default(),
        command: None,
        state: job.state,
        exit_code: job.exit_code,
        attempts: job.attempts,
        provider: attempts.last().map(|attempt| attempt.provider.clone()),
        machine: attempts.last().map(|attempt| attempt.machine.clone()),
        cost_usd,
        waiting: batch.waiting.clone().filter(|_| job.state == JobState::Queued),
        reason: job.reason,
        stage: activity.as_ref().map(|activity| activity.stage),
        gpus: activity.unwrap_or_default().gpus,
        checkpoint: None,
        checkpoint_error: None,
        history: attempts.into_iter().map(|it| attempt_status(it, activities)).collect(),
    }
}

fn attempt_status(attempt: Attempt, activities: &Activities) -> AttemptStatus {
    let (report, reason) = (attempt.report.as_ref(), attempt.reason());
    AttemptStatus {
        id: attempt.id,
        provider: attempt.provider,
        machine: attempt.machine,
        started_at: attempt.started_at,
        ended_at: attempt.ended_at,
        reason,
        log_bytes: report.map(|report| report.log_bytes),
        output_bytes: report.map(|report| report.output_bytes),
        summary: report.map(|report| report.summary.clone()).unwrap_or_default(),
        activity: activities.of(attempt.id),
    }
}
