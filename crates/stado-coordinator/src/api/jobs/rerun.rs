//! Queues a new batch from an old one's spec, whose encrypted secrets never leave the coordinator.

use std::sync::Arc;

use axum::Json;
use stado_model::{Batch, IndexRange, JobId, JobState, Rerun, Target};
use stado_protocol::{ApiError, NewWorkdir, RerunRequest, SubmitRequest, Submitted};

use super::{chunks, submit};
use crate::api::{Caller, JsonResult, Leader};
use crate::http_error::HttpError;
use crate::storage::checkpoints::Checkpoints;
use crate::storage::{Records, sweep_rows};

const MAX_NAMED_JOBS: usize = 5;

/// The jobs to run again.
#[derive(Default)]
struct Selection {
    indexes: Vec<u32>,
    /// With `--resume`, for each index, the job that saved its last checkpoint.
    sources: Vec<Option<JobId>>,
}

pub async fn rerun(
    leader: Leader,
    caller: Caller,
    Json(request): Json<RerunRequest>,
) -> JsonResult<Submitted> {
    let _busy = leader.state.uploads.token();
    let target = request.target;
    let records = &leader.state.records;
    let batch = leader.find_own_batch(&caller, target).await?;
    // New code could read the submitter's secrets, and would run in their name.
    let has_new_code = request.workdir.is_some() || request.overrides.image.is_some();
    if has_new_code && batch.spec.user != caller.user {
        return Err(HttpError::forbidden(format!(
            "only the submitter of {} may rerun it with --workdir or --image; submit the jobs as \
             your own",
            batch.id
        )));
    }
    let selection = select(records, &batch, &request).await?;
    let jobs = &selection.indexes;
    let ends = jobs.first().zip(jobs.last());
    let Some(span) = ends.and_then(|(first, last)| IndexRange::new(*first, *last)) else {
        return Err(refused(format!("all of {target} succeeded; leave out --failed to run it")));
    };

    let mut spec = Arc::unwrap_or_clone(batch.spec.clone());
    let mut range = span;
    // A batch is a range, so jobs with gaps between them are renumbered.
    if span.count() as usize != jobs.len() {
        let all = sweep_rows::combinations(&records.objects, &spec.sweep, span.indexes()).await?;
        let picks = jobs.iter().filter_map(|job| all.get((job - span.first()) as usize).copied());
        let table = sweep_rows::store_numbers(&records.objects, &Vec::from_iter(picks)).await?;
        range = IndexRange::new(1, table.rows).unwrap_or(span);
        spec.sweep.picks = Some(table);
    }
    let mut resume = None;
    if selection.sources.iter().any(Option::is_some) {
        let checkpoints = Checkpoints(records.clone());
        resume = Some(checkpoints.store_sources(range.first(), &selection.sources).await?);
    }
    spec.rerun = Some(Rerun { lineage: batch.lineage(), resume });
    spec.discard = batch.discard_patterns();
    request.overrides.apply_to_spec(&mut spec);
    let limits = request.limits(batch.state.limits);
    let RerunRequest { request_key, workdir, profile, .. } = request;
    if let Some(NewWorkdir { bundle, source }) = workdir {
        spec.bundle = Some(bundle);
        spec.source = source;
    }
    let job = spec.job.clone();
    let secrets = Default::default();
    let request = SubmitRequest { request_key, spec: job, secrets, range, limits, profile };
    let mut submitted = submit::queue(&leader, &caller, request, Some(spec)).await?;
    submitted.warnings.extend(missing_checkpoints(&batch, &selection));
    Ok(submitted)
}

/// `--failed` and `--resume` are refused while a job is unfinished. It could still succeed or save
/// a newer checkpoint, and would be paid for twice.
async fn select(
    records: &Records,
    batch: &Batch,
    request: &RerunRequest,
) -> Result<Selection, HttpError> {
    let target = request.target;
    let requested = match target {
        Target::Job(job) => job.index..=job.index,
        Target::Batch(_) => batch.range.indexes(),
    };
    if !request.failed && !request.resume {
        return Ok(Selection { indexes: requested.collect(), sources: Vec::new() });
    }
    let mut selection = Selection::default();
    for indexes in chunks(requested) {
        let jobs = records.store.jobs(batch, indexes).await?;
        let mut jobs: Vec<_> = jobs.into_iter().map(|(job, _)| job).collect();
        if jobs.iter().any(|job| !job.state.is_final()) {
            return Err(refused(format!(
                "{target} has not ended; run `stado wait {target}` or `stado cancel {target}` first"
            )));
        }
        jobs.retain(|job| !request.failed || job.state != JobState::Succeeded);
        selection.indexes.extend(jobs.iter().map(|job| job.id.index));
        if request.resume {
            let jobs = jobs.iter().map(|job| (job.id, job.attempts)).collect();
            for last in Checkpoints(records.clone()).last_of_each(batch, jobs).await? {
                selection.sources.push(last?.map(|checkpoint| checkpoint.attempt.job));
            }
        }
    }
    Ok(selection)
}

fn missing_checkpoints(
    batch: &Batch,
    Selection { indexes, sources }: &Selection,
) -> Option<String> {
    let missing = indexes.iter().zip(sources).filter(|(_, source)| source.is_none());
    let count = missing.clone().count();
    let names = missing.take(MAX_NAMED_JOBS).map(|(index, _)| format!("{}.{index}", batch.id));
    let names = names.collect::<Vec<_>>().join(", ");
    let more = if count > MAX_NAMED_JOBS { ", …" } else { "" };
    match count {
        0 => None,
        1 => Some(format!("{names} has no checkpoint, so it starts from the beginning")),
        _ => Some(format!(
            "{count} of the {} jobs have no checkpoint, so they start from the beginning: \
             {names}{more}",
            indexes.len()
        )),
    }
}

fn refused(problem: String) -> HttpError {
    ApiError::refused(problem).into()
}
