//! Queues new batches from old ones' specs, whose encrypted secrets never leave the coordinator.

use std::sync::Arc;

use axum::Json;
use stado_core::Money;
use stado_engine::{NewStage, Reference};
use stado_model::{Batch, BatchId, IndexRange, JobId, JobSpec, Rerun, Target};
use stado_protocol::{ApiError, NewWorkdir, Overrides, RerunRequest, SubmitRequest, Submitted};
use stado_store::Store;

use super::chunks;
use super::drafts::{self, Draft};
use super::rerun_scope::{Part, failed_and_dependants, not_ended};
use super::status::current_budget;
use crate::api::{Caller, JsonResult, Leader};
use crate::http_error::HttpError;
use crate::storage::checkpoints::Checkpoints;
use crate::storage::{Records, sweep_rows};

const MAX_NAMED_JOBS: usize = 5;

pub async fn rerun(
    leader: Leader,
    caller: Caller,
    Json(request): Json<RerunRequest>,
) -> JsonResult<Submitted> {
    let _busy = leader.state.uploads.token();
    let named = leader.find_own_batch(&caller, request.target).await?;
    // New code could read the submitter's secrets, and would run in their name.
    let has_new_code = request.workdir.is_some() || request.overrides.image.is_some();
    if has_new_code && named.spec.user != caller.user {
        return Err(HttpError::forbidden(format!(
            "only the submitter of {} may rerun it with --workdir or --image; submit the jobs as \
             your own",
            named.id
        )));
    }
    let (first, warnings) =
        match drafts::find_queued(&leader, &caller, &request.request_key).await? {
            Some(first) => (first, Vec::new()),
            None => queue(&leader, &caller, &named, &request).await?,
        };
    let batches = drafts::queued_with(&leader.state.records.store, first).await?;
    let of_named = batches.iter().find(|batch| batch.spec.rerun_of == Some(named.id));
    let mut submitted = drafts::response(&batches, of_named, warnings)?;
    if batches.len() == 1 && of_named.is_some() {
        submitted.stages.clear();
    }
    Ok(Json(submitted))
}

/// Returns the first new batch, and warnings.
async fn queue(
    leader: &Leader,
    caller: &Caller,
    named: &Batch,
    request: &RerunRequest,
) -> Result<(BatchId, Vec<String>), HttpError> {
    let records = &leader.state.records;
    let parts = select(&records.store, named, request).await?;
    let mut drafts = Vec::new();
    let mut missing = Vec::new();
    for part in &parts {
        let mut sources = Vec::new();
        if request.resume && !part.is_outdated {
            sources = checkpoint_sources(records, part, request.target).await?;
            missing.extend(missing_checkpoints(&part.batch, &part.indexes, &sources));
        }
        let mut draft = to_draft(records, part, &sources, request).await?;
        draft.request.limits.budget = budget_of(&records.store, &part.batch).await?;
        apply_changes(&mut draft.request, &part.batch, named, request);
        draft.references = redirect_references(&mut draft.request.spec, &parts, &drafts);
        draft.stage = new_stage(&part.batch, &parts);
        drafts.push(draft);
    }
    let (first, mut warnings) = drafts::queue(leader, caller, drafts).await?;
    warnings.extend(missing);
    Ok((first, warnings))
}

async fn select(
    store: &Store,
    named: &Batch,
    request: &RerunRequest,
) -> Result<Vec<Part>, HttpError> {
    let target = request.target;
    if !request.failed {
        let indexes = match target {
            Target::Job(job) => vec![job.index],
            Target::Batch(_) => named.range.indexes().collect(),
        };
        return Ok(vec![Part { batch: named.clone(), indexes, is_outdated: false }]);
    }
    let parts = failed_and_dependants(store, named, target).await?;
    let Some(first) = parts.first() else {
        return Err(refused(format!("all of {target} succeeded; leave out --failed to run it")));
    };
    let is_named_rerun = parts.iter().any(|part| part.batch.id == named.id);
    if !is_named_rerun && request.overrides != Overrides::default() {
        return Err(refused(format!(
            "sizes and limits apply to the stage that you name, and all of {target} succeeded; \
             name one that failed, such as {}",
            first.batch.id
        )));
    }
    Ok(parts)
}

/// For each job, the job that saved its last checkpoint. This is refused while a job is unfinished,
/// since it could still save a newer one.
async fn checkpoint_sources(
    records: &Records,
    Part { batch, indexes, .. }: &Part,
    target: Target,
) -> Result<Vec<Option<JobId>>, HttpError> {
    let mut sources = Vec::new();
    for chunk in chunks(span_of(indexes)?.indexes()) {
        let mut jobs = records.store.jobs(batch, chunk).await?;
        jobs.retain(|(job, _)| indexes.binary_search(&job.id.index).is_ok());
        if jobs.iter().any(|(job, _)| !job.state.is_final()) {
            return Err(not_ended(target));
        }
        let jobs = jobs.iter().map(|(job, _)| (job.id, job.attempts)).collect();
        for last in Checkpoints(records.clone()).last_of_each(batch, jobs).await? {
            sources.push(last?.map(|checkpoint| checkpoint.attempt.job));
        }
    }
    Ok(sources)
}

/// The part's jobs as they were first submitted, each starting from its entry in `sources`.
async fn to_draft(
    records: &Records,
    Part { batch, indexes, .. }: &Part,
    sources: &[Option<JobId>],
    request: &RerunRequest,
) -> Result<Draft, HttpError> {
    let span = span_of(indexes)?;
    let mut spec = Arc::unwrap_or_clone(batch.spec.clone());
    let mut range = span;
    // A batch is a range, so jobs with gaps between them are renumbered.
    if span.count() as usize != indexes.len() {
        let all = sweep_rows::combinations(&records.objects, &spec.sweep, span.indexes()).await?;
        let picks = indexes.iter().filter_map(|it| all.get((it - span.first()) as usize).copied());
        let table = sweep_rows::store_numbers(&records.objects, &Vec::from_iter(picks)).await?;
        range = IndexRange::new(1, table.rows).unwrap_or(span);
        spec.sweep.picks = Some(table);
    }
    let mut resume = None;
    if sources.iter().any(Option::is_some) {
        resume = Some(Checkpoints(records.clone()).store_sources(range.first(), sources).await?);
    }
    spec.rerun = Some(Rerun { lineage: batch.lineage(), resume });
    spec.rerun_of = Some(batch.id);
    spec.discard = batch.discard_patterns();
    spec.clear_source_content();
    let request = SubmitRequest {
        request_key: request.request_key.clone(),
        spec: spec.job.clone(),
        secrets: Default::default(),
        range,
        limits: batch.state.limits,
        profile: request.profile.clone(),
    };
    Ok(Draft { request, inherited: Some(spec), stage: None, references: Vec::new() })
}

/// Sizes and limits apply to the named batch, a budget to its whole pipeline, and a new working
/// folder to each batch that had the same one.
fn apply_changes(new: &mut SubmitRequest, old: &Batch, named: &Batch, request: &RerunRequest) {
    let is_named = old.id == named.id;
    if is_named {
        request.overrides.apply_to_spec(&mut new.spec);
        new.limits = request.limits(new.limits);
    } else if named.pipeline().is_some_and(|pipeline| pipeline.contains(old.id)) {
        request.budget.apply_to(&mut new.limits.budget);
    }
    let shares_folder = old.spec.bundle.is_some() && old.spec.bundle == named.spec.bundle;
    if let Some(NewWorkdir { bundle, source }) = &request.workdir
        && (is_named || shares_folder)
    {
        new.spec.bundle = Some(bundle.clone());
        new.spec.source.clone_from(source);
    }
}

/// Takes out of `spec` its references to what runs again, and returns them as references to the
/// new runs. `drafts` are those of the first `parts`.
fn redirect_references(spec: &mut JobSpec, parts: &[Part], drafts: &[Draft]) -> Vec<Reference> {
    let mut references = Vec::new();
    for target in spec.prerequisites().into_iter().map(|it| it.target) {
        let mut earlier = (0..).zip(parts.iter().zip(drafts));
        let Some((position, (part, draft))) = earlier.find(|(_, (part, _))| part.replaces(target))
        else {
            continue;
        };
        let job = match target {
            Target::Batch(_) => None,
            Target::Job(job) => {
                let offset = part.indexes.partition_point(|index| *index < job.index);
                Some(draft.request.range.first() + offset as u32)
            }
        };
        let kinds = spec.take_references(target).into_iter();
        references.extend(kinds.map(|kind| Reference { position, job, kind }));
    }
    references
}

/// The stages of one pipeline that run again are a new pipeline.
fn new_stage(batch: &Batch, parts: &[Part]) -> Option<NewStage> {
    let stage = batch.spec.stage.as_ref()?;
    let is_stage = |part: &Part| stage.pipeline.contains(part.batch.id);
    let first = parts.iter().position(is_stage)? as u32;
    let last = parts.iter().rposition(is_stage)? as u32;
    Some(NewStage { name: stage.name.clone(), positions: first..=last })
}

async fn budget_of(store: &Store, batch: &Batch) -> Result<Option<Money>, HttpError> {
    Ok(match batch.pipeline() {
        Some(pipeline) => current_budget(&store.stages(pipeline).await?),
        None => batch.state.limits.budget,
    })
}

fn span_of(indexes: &[u32]) -> Result<IndexRange, ApiError> {
    let ends = indexes.first().zip(indexes.last());
    let span = ends.and_then(|(first, last)| IndexRange::new(*first, *last));
    span.ok_or_else(|| ApiError::internal("a rerun has no jobs"))
}

fn missing_checkpoints(
    batch: &Batch,
    indexes: &[u32],
    sources: &[Option<JobId>],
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
