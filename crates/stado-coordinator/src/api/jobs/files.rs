//! Downloads of a job's log, outputs and checkpoint, in parts.

use axum::Json;
use axum::extract::{Path, Query};
use schemars::JsonSchema;
use serde::Deserialize;
use stado_model::{AttemptId, JobId, Target};
use stado_protocol::{ApiError, ErrorCode};
use stado_store::Key;

use super::lookup::find_batch;
use crate::api::JsonResult;
use crate::http_error::HttpError;
use crate::storage::Records;
use crate::storage::checkpoints::{Checkpoints, SavedCheckpoint};

const MAX_PART_BYTES: usize = 4 << 20;

#[derive(Deserialize, JsonSchema)]
pub(in crate::api) struct Offset {
    #[serde(default)]
    offset: u64,
}

pub(in crate::api) async fn log(
    records: Records,
    Path(attempt): Path<AttemptId>,
    Query(Offset { offset }): Query<Offset>,
) -> Result<Vec<u8>, HttpError> {
    let Records { store, objects, namespace, .. } = &records;
    let part = objects.read(&Key::log(namespace, attempt), offset, MAX_PART_BYTES).await?;
    // A deleted log must not look like the log of a job that printed nothing.
    if part.is_empty() && offset == 0 {
        let batch = find_batch(store, Target::Job(attempt.job)).await?;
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

pub(in crate::api) async fn log_size(
    records: Records,
    Path(attempt): Path<AttemptId>,
) -> JsonResult<u64> {
    Ok(Json(records.objects.size(&Key::log(&records.namespace, attempt)).await?))
}

pub(in crate::api) async fn outputs(
    records: Records,
    Path(attempt): Path<AttemptId>,
    Query(Offset { offset }): Query<Offset>,
) -> Result<Vec<u8>, HttpError> {
    let key = Key::outputs(&records.namespace, attempt);
    Ok(records.objects.read(&key, offset, MAX_PART_BYTES).await?)
}

/// The hash in the path keeps a download from mixing the parts of two checkpoints.
pub(in crate::api) async fn checkpoint(
    records: Records,
    Path((job, sha256)): Path<(JobId, String)>,
    Query(Offset { offset }): Query<Offset>,
) -> Result<Vec<u8>, HttpError> {
    let batch = find_batch(&records.store, Target::Job(job)).await?;
    let checkpoints = Checkpoints(records.clone());
    let last = checkpoints.last(job, &batch.spec).await?;
    if let Some(last) = last.filter(|last| last.archive.sha256 == sha256) {
        let save = SavedCheckpoint { attempt: last.attempt, archive: last.archive };
        let part = records.objects.read(&checkpoints.key(&save), offset, MAX_PART_BYTES).await?;
        if !part.is_empty() || offset >= save.archive.bytes {
            return Ok(part);
        }
    }
    let problem = format!("that checkpoint of {job} is no longer in the store");
    Err(ApiError::new(ErrorCode::NotFound, problem).into())
}
