//! Which batches a `rerun --failed` repeats: what failed, and what depends on it.

use std::collections::BTreeMap;

use stado_model::{Batch, BatchId, JobState, Target};
use stado_protocol::ApiError;
use stado_store::Store;

use super::chunks;
use crate::http_error::HttpError;

/// Each batch is read and prepared in one request, and all are queued in one transaction.
const MAX_BATCHES: usize = 1000;

/// A batch, and those of its jobs that are to run again.
pub(super) struct Part {
    pub batch: Batch,
    /// In ascending order.
    pub indexes: Vec<u32>,
    /// Whether something that it waited for runs again, so that all of its work is out of date.
    pub is_outdated: bool,
}

impl Part {
    /// Whether a batch that waited for `target` should wait for this part's rerun instead.
    pub fn replaces(&self, target: Target) -> bool {
        match target {
            _ if target.batch() != self.batch.id => false,
            Target::Job(job) => self.indexes.binary_search(&job.index).is_ok(),
            // The rerun of one job does not make up for the others that failed.
            Target::Batch(_) => self.indexes.len() as u64 >= self.batch.counts.unsuccessful(),
        }
    }
}

/// The parts to rerun, oldest first. It is empty if nothing failed. `named` is the target's batch.
pub(super) async fn failed_and_dependants(
    store: &Store,
    named: &Batch,
    target: Target,
) -> Result<Vec<Part>, HttpError> {
    let is_whole = matches!(target, Target::Batch(_)) || named.range.count() == 1;
    let roots = match named.pipeline().filter(|_| is_whole) {
        Some(pipeline) => store.stages(pipeline).await?,
        None => vec![named.clone()],
    };
    let root_ids = Vec::from_iter(roots.iter().map(|batch| batch.id));
    let mut candidates = BTreeMap::from_iter(roots.into_iter().map(|batch| (batch.id, batch)));
    let mut parts = Vec::<Part>::new();
    // A batch waits only for earlier ones, so those are decided before it.
    while let Some((id, batch)) = candidates.pop_first() {
        if parts.iter().any(|part| part.batch.lineage() == batch.lineage()) {
            continue;
        }
        let prerequisites = batch.spec.prerequisites();
        let is_outdated =
            prerequisites.iter().any(|it| parts.iter().any(|part| part.replaces(it.target)));
        let indexes = if is_outdated {
            if batch.counts.unfinished() > 0 {
                return Err(not_ended(Target::Batch(id)));
            }
            batch.range.indexes().collect()
        } else if id == named.id {
            unsuccessful_jobs(store, &batch, target).await?
        } else if root_ids.contains(&id) && batch.counts.unsuccessful() > 0 {
            unsuccessful_jobs(store, &batch, Target::Batch(id)).await?
        } else {
            Vec::new()
        };
        if indexes.is_empty() {
            continue;
        }
        if parts.len() == MAX_BATCHES {
            let problem = format!(
                "more than {MAX_BATCHES} batches depend on {target}; rerun it without --failed"
            );
            return Err(ApiError::refused(problem).into());
        }
        candidates.extend(dependants_to_follow(store, &batch).await?);
        parts.push(Part { batch, indexes, is_outdated });
    }
    Ok(parts)
}

/// Refused while a job is unfinished. It could still succeed, and would be paid for twice.
async fn unsuccessful_jobs(
    store: &Store,
    batch: &Batch,
    target: Target,
) -> Result<Vec<u32>, HttpError> {
    let requested = match target {
        Target::Job(job) => job.index..=job.index,
        Target::Batch(_) => batch.range.indexes(),
    };
    let mut indexes = Vec::new();
    for chunk in chunks(requested) {
        for (job, _) in store.jobs(batch, chunk).await? {
            if !job.state.is_final() {
                return Err(not_ended(target));
            }
            indexes.extend((job.state != JobState::Succeeded).then_some(job.id.index));
        }
    }
    Ok(indexes)
}

/// Another user's batch is left alone, and so is one that was cancelled by hand while it waited.
/// Of a dependant and its reruns, only the latest counts.
async fn dependants_to_follow(
    store: &Store,
    batch: &Batch,
) -> Result<impl Iterator<Item = (BatchId, Batch)> + use<>, HttpError> {
    let mut latest = BTreeMap::new();
    for dependant in store.dependants(batch.id).await? {
        let is_stage = batch.pipeline().is_some_and(|it| it.contains(dependant.id));
        let was_withdrawn = dependant.is_held()
            && dependant.counts.unfinished() == 0
            && dependant.state.cancel_reason.is_none();
        if dependant.spec.user == batch.spec.user && (is_stage || !was_withdrawn) {
            latest.insert(dependant.lineage().batch, dependant);
        }
    }
    Ok(latest.into_values().map(|batch| (batch.id, batch)))
}

pub(super) fn not_ended(target: Target) -> HttpError {
    ApiError::refused(format!(
        "{target} has not ended; run `stado wait {target}` or `stado cancel {target}` first"
    ))
    .into()
}
