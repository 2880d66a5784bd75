//! Reads go to the store and never through the engine, so they work without a coordinator.

use std::ops::RangeInclusive;

use axum::Json;
use axum::extract::{Path, Query, State};
use schemars::JsonSchema;
use serde::Deserialize;
use stado_core::Money;
use stado_model::{Activity, Attempt, AttemptId, Batch, Counts, Job, JobId, JobState, Target};
use stado_protocol::{
    ApiError, AttemptStatus, BatchStatus, ErrorCode, JobStatus, Page, ProviderStatus, ResultNotes,
    Status,
};
use stado_store::{Key, Store};

use super::{Answer, Failure, cost};
use crate::activities::Activities;
use crate::checkpoints::{Checkpoints, Save};
use crate::hub::Records;
use crate::rows::{self, Part};

const RECENT_BATCHES: u32 = 20;
const LARGEST_PART: usize = 4 << 20;
const JOBS_PER_READ: u32 = 10_000;
const MAX_FAILED_MACHINES: u32 = 10;
const MAX_NOTABLE_JOBS: usize = 20;

#[derive(Deserialize, JsonSchema)]
pub(super) struct From {
    #[serde(default)]
    offset: u64,
}

#[derive(Deserialize, Clone, Copy, JsonSchema)]
pub(super) struct Detail {
    /// False leaves out the jobs' costs and checkpoints, which is quicker.
    costs: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Limit {
    /// The most jobs to look at; all of them unless given.
    limit: Option<u32>,
}

pub(super) async fn summary(
    State(records): State<Records>,
    Query(page): Query<Page>,
    Query(detail): Query<Detail>,
) -> Answer<Status> {
    let store = &records.store;
    let batches = store.recent_batches(RECENT_BATCHES).await?;
    let mut jobs = Vec::new();
    for batch in &batches {
        let limit = page.limit.min(Page::MAX_JOBS).saturating_sub(jobs.len() as u32);
        // Around the job that is next, where things are happening.
        let last = batch.next_index.saturating_add(limit / 2).min(batch.range.last());
        let from = (last + 1).saturating_sub(limit);
        let indexes = indexes(batch, Page { from, limit });
        jobs.extend(job_statuses(&records, batch, indexes, detail).await?);
    }
    status_of(&records, store.counts().await?, jobs, batches).await
}

pub(super) async fn status(
    State(records): State<Records>,
    Path(target): Path<Target>,
    Query(page): Query<Page>,
    Query(detail): Query<Detail>,
) -> Answer<Status> {
    let store = &records.store;
    let batch = batch_of(store, target).await?;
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

pub(super) async fn notable(
    State(records): State<Records>,
    Path(target): Path<Target>,
) -> Answer<Status> {
    let batch = batch_of(&records.store, target).await?;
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
) -> Answer<Status> {
    let mut failed = Vec::new();
    if counts.queued > 0 {
        failed = records.store.last_rented_for(batch.id, MAX_FAILED_MACHINES).await?;
        failed.retain(|record| record.ready_at.is_none() && record.release_reason.is_some());
    }
    let mut status = status_of(records, counts, jobs, vec![batch]).await?;
    status.failed_machines = failed.into_iter().rev().map(Into::into).collect();
    Ok(status)
}

pub(super) async fn result_notes(
    State(records): State<Records>,
    Path(target): Path<Target>,
    Query(Limit { limit }): Query<Limit>,
) -> Answer<ResultNotes> {
    let batch = batch_of(&records.store, target).await?;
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
            // The last attempt comes first, since what it says of a path is what counts.
            for report in attempts.iter().rev().filter_map(|attempt| attempt.report.as_ref()) {
                notes.add(job.id, report);
            }
        }
    }
    Ok(Json(notes))
}

pub(super) async fn log(
    State(records): State<Records>,
    Path(attempt): Path<AttemptId>,
    Query(From { offset }): Query<From>,
) -> Result<Vec<u8>, Failure> {
    let Records { store, objects, namespace, .. } = &records;
    let part = objects.read(&Key::log(namespace, attempt), offset, LARGEST_PART).await?;
    // A log that has been deleted must not pass for that of a job that printed nothing.
    if part.is_empty() && offset == 0 {
        let batch = batch_of(store, Target::Job(attempt.job)).await?;
        let jobs = store.jobs(&batch, attempt.job.index..=attempt.job.index).await?;
        let recorded = jobs.iter().flat_map(|(_, attempts)| attempts).find(|it| it.id == attempt);
        if recorded.and_then(|it| it.report.as_ref()).is_some_and(|report| report.log_bytes > 0)
            && objects.size(&Key::log(namespace, attempt)).await? == 0
        {
            let problem =
                format!("the log of {} is no longer in the store; see retention.logs", attempt.job);
            return Err(ApiError::new(ErrorCode::NotFound, problem).into());
        }
    }
    Ok(part)
}

pub(super) async fn log_size(
    State(records): State<Records>,
    Path(attempt): Path<AttemptId>,
) -> Answer<u64> {
    Ok(Json(records.objects.size(&Key::log(&records.namespace, attempt)).await?))
}

pub(super) async fn outputs(
    State(records): State<Records>,
    Path(attempt): Path<AttemptId>,
    Query(From { offset }): Query<From>,
) -> Result<Vec<u8>, Failure> {
    let key = Key::outputs(&records.namespace, attempt);
    Ok(records.objects.read(&key, offset, LARGEST_PART).await?)
}

/// The hash in the path keeps a download from mixing the parts of two checkpoints.
pub(super) async fn checkpoint(
    State(records): State<Records>,
    Path((job, sha256)): Path<(JobId, String)>,
    Query(From { offset }): Query<From>,
) -> Result<Vec<u8>, Failure> {
    let batch = batch_of(&records.store, Target::Job(job)).await?;
    let checkpoints = Checkpoints(records.clone());
    let last = checkpoints.last(job, &batch.spec).await?;
    if let Some(last) = last.filter(|last| last.archive.sha256 == sha256) {
        let save = Save { attempt: last.attempt, archive: last.archive };
        let part = records.objects.read(&checkpoints.key(&save), offset, LARGEST_PART).await?;
        if !part.is_empty() || offset >= save.archive.bytes {
            return Ok(part);
        }
    }
    let problem = format!("that checkpoint of {job} is no longer in the store");
    Err(ApiError::new(ErrorCode::NotFound, problem).into())
}

/// Splits `indexes` into ranges that are small enough to read at once.
pub(super) fn chunks(indexes: RangeInclusive<u32>) -> impl Iterator<Item = RangeInclusive<u32>> {
    let last = *indexes.end();
    let firsts = indexes.step_by(JOBS_PER_READ as usize);
    firsts.map(move |first| first..=first.saturating_add(JOBS_PER_READ - 1).min(last))
}

pub(super) async fn batch_of(store: &Store, target: Target) -> Result<Batch, Failure> {
    let problem = match (store.batch(target.batch()).await?, target) {
        (None, _) => format!("there is no batch {}; `stado status` lists them", target.batch()),
        (Some(batch), Target::Job(job)) if !batch.range.indexes().contains(&job.index) => {
            let (id, first, last) = (batch.id, batch.range.first(), batch.range.last());
            let others = if last > first { format!(" to {id}.{last}") } else { String::new() };
            format!("there is no job {job}; {id} has only {id}.{first}{others}")
        }
        (Some(batch), _) => return Ok(batch),
    };
    Err(ApiError::new(ErrorCode::NotFound, problem).into())
}

fn indexes(batch: &Batch, page: Page) -> RangeInclusive<u32> {
    let first = page.from.max(batch.range.first());
    match page.limit.min(Page::MAX_JOBS).checked_sub(1) {
        Some(more) => first..=first.saturating_add(more).min(batch.range.last()),
        None => RangeInclusive::new(1, 0),
    }
}

async fn status_of(
    Records { store, stalled, .. }: &Records,
    counts: Counts,
    jobs: Vec<JobStatus>,
    batches: Vec<Batch>,
) -> Answer<Status> {
    let batches = batches.into_iter().map(|batch| BatchStatus {
        id: batch.id,
        lineage: batch.lineage(),
        source: batch.spec.source.clone(),
        inputs: batch.spec.inputs.keys().cloned().collect(),
        checkpoint_dir: batch.spec.checkpoint.clone(),
        discard: batch.discard_patterns(),
        user: batch.spec.user.clone(),
        ended_at: batch.course.ended_at,
        command: batch.spec.command.to_string(),
        parameters: batch.spec.sweep.grid.iter().map(|axis| axis.name.clone()).collect(),
        indexes: batch.range,
        next_index: batch.next_index,
        submitted_at: batch.submitted_at,
        counts: batch.counts,
        waiting: batch.waiting,
        waits: batch.course.waits.clone(),
        budget_usd: batch.course.steering.budget.map(Money::as_dollars),
        priority: batch.course.steering.priority,
        parallel: batch.course.steering.parallel,
        max_failures: batch.course.steering.max_failures,
        retries: batch.spec.retries,
        keep_on_failure: batch.spec.keep_on_failure,
        paused: batch.course.is_paused,
        timed_out: batch.course.has_given_up,
    });
    let machines = store.open_machines().await?.into_iter().filter(|record| record.is_held());
    let providers = store.providers().await?.into_iter();
    let stalled = stalled.borrow().clone();
    Ok(Json(Status {
        stalled,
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
) -> Result<Vec<JobStatus>, Failure> {
    if indexes.is_empty() {
        return Ok(Vec::new());
    }
    let Records { store, objects, activities, .. } = records;
    // How the jobs stand can be told even once the sweep's tables have been deleted.
    let parts = rows::parts(objects, &batch.spec.sweep, indexes.clone()).await;
    let mut parts = parts.unwrap_or_default().into_iter();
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
        let Some(Part { combination: origin, row, command }) = parts.next() else { return status };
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
