//! A new batch from an old one's spec, whose sealed secrets never leave the coordinator.

use std::sync::Arc;

use axum::extract::State;
use axum::{Extension, Json};
use stado_api::table::PackedTable;
use stado_api::{ApiError, RerunRequest, SubmitRequest, Submitted};
use stado_model::{Batch, Course, IndexRange, JobState, Target, Update};
use stado_store::{Key, Store};

use super::access::Caller;
use super::reads::batch_of;
use super::{Acting, Answer, Failure, submit};
use crate::rows;

const JOBS_A_READ: u32 = 10_000;

pub(super) async fn rerun(
    State(acting): State<Acting>,
    Extension(caller): Extension<Caller>,
    Json(request): Json<RerunRequest>,
) -> Answer<Submitted> {
    let _busy = acting.hub.uploads.token();
    let RerunRequest { request_key, target, failed, budget, profile } = request;
    let records = &acting.hub.records;
    let batch = batch_of(&records.store, target).await?;
    caller.check_may_change(&batch)?;
    let asked = match target {
        Target::Job(job) => IndexRange::new(job.index, job.index).unwrap_or(batch.range),
        Target::Batch(_) => batch.range,
    };
    let jobs = if failed {
        unsuccessful(&records.store, &batch, target, asked).await?
    } else {
        asked.indexes().collect()
    };
    let ends = jobs.first().zip(jobs.last());
    let Some(span) = ends.and_then(|(first, last)| IndexRange::new(*first, *last)) else {
        return Err(refused(format!("all of {target} succeeded; leave out --failed to run it")));
    };

    let (mut spec, mut range) = (Arc::unwrap_or_clone(batch.spec), span);
    // A batch is a range, so jobs with gaps between them are numbered anew.
    if span.count() as usize != jobs.len() {
        let all = rows::combinations(&records.objects, &spec.sweep, span.indexes()).await?;
        let picks = jobs.iter().filter_map(|job| all.get((job - span.first()) as usize).copied());
        let PackedTable { table, bytes } = PackedTable::of_picks(&picks.collect::<Vec<_>>());
        records.objects.put(&Key::table(&table.object), move |to| to.write_all(&bytes)).await?;
        range = IndexRange::new(1, table.rows).unwrap_or(span);
        spec.sweep.picks = Some(table);
    }
    // A user's jobs stay theirs, or a rerun could take them onto the coordinator's host.
    spec.user = spec.user.or(caller.user.clone());
    let mut course = batch.course;
    course.apply(Update { budget, ..Update::default() });
    let (Course { steering, .. }, secrets) = (course, Default::default());
    let request = SubmitRequest { request_key, spec, secrets, range, steering, profile };
    submit::queue(&acting, &caller, request).await
}

/// Refused while any could still succeed, since it would then be paid for twice.
async fn unsuccessful(
    store: &Store,
    batch: &Batch,
    target: Target,
    asked: IndexRange,
) -> Result<Vec<u32>, Failure> {
    let mut found = Vec::new();
    for first in asked.indexes().step_by(JOBS_A_READ as usize) {
        let indexes = first..=first.saturating_add(JOBS_A_READ - 1).min(asked.last());
        for (job, _) in store.jobs(batch, indexes).await? {
            if !job.state.is_final() {
                return Err(refused(format!(
                    "{target} has not ended; run `stado wait {target}` or `stado cancel {target}` \
                     first"
                )));
            }
            found.extend((job.state != JobState::Succeeded).then_some(job.id.index));
        }
    }
    Ok(found)
}

fn refused(problem: String) -> Failure {
    ApiError::refused(problem).into()
}
