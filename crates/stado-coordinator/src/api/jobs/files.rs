//! Downloads of a job's log, outputs and checkpoint, in parts.

use axum::Json;
use axum::extract::{Path, Query};
use schemars::JsonSchema;
use serde::Deserialize;
use stado_model::{AttemptId, JobId, Target};
use stado_protocol::{ApiError, ErrorCode};

use super::find_batch;
use crate::api::JsonResult;
use crate::http_error::HttpError;
use crate::storage::Records;
use crate::storage::checkpoints::{Checkpoints, SavedCheckpoint};

const MAX_PART_BYTES: usize = 4 << 20;

type BytesResult = Result<Vec<u8>, HttpError>;

#[derive(Deserialize, JsonSchema)]
pub struct Offset {
    #[serde(default)]
    offset: u64,
}

pub async fn log(records: Records, id: Path<AttemptId>, query: Query<Offset>) -> BytesResult {
    let Records { store, objects, .. } = &records;
    let key = records.log_key(*id);
    let part = objects.read(&key, query.offset, MAX_PART_BYTES).await?;
    // A deleted log must not look like the log of a job that printed nothing.
    if part.is_empty() && query.offset == 0 {
        let batch = find_batch(store, Target::Job(id.job)).await?;
        let jobs = store.jobs(&batch, id.job.index..=id.job.index).await?;
        let attempt = jobs.iter().flat_map(|(_, attempts)| attempts).find(|it| it.id == *id);
        if attempt.and_then(|it| it.report.as_ref()).is_some_and(|report| report.log_bytes > 0)
            && objects.size(&key).await? == 0
        {
            let problem =
                format!("the log of {} is no longer in the store; see retention.logs", id.job);
            return Err(ApiError::new(ErrorCode::NotFound, problem).into());
        }
    }
    Ok(part)
}

pub async fn log_size(records: Records, id: Path<AttemptId>) -> JsonResult<u64> {
    Ok(Json(records.objects.size(&records.log_key(*id)).await?))
}

pub async fn outputs(records: Records, id: Path<AttemptId>, query: Query<Offset>) -> BytesResult {
    Ok(records.objects.read(&records.outputs_key(*id), query.offset, MAX_PART_BYTES).await?)
}

/// The hash in the path keeps a download from mixing the parts of two checkpoints.
pub async fn checkpoint(
    records: Records,
    Path((job, sha256)): Path<(JobId, String)>,
    query: Query<Offset>,
) -> BytesResult {
    let batch = find_batch(&records.store, Target::Job(job)).await?;
    let checkpoints = Checkpoints(records.clone());
    let last = checkpoints.last(job, &batch.spec).await?;
    if let Some(last) = last.filter(|last| last.archive.sha256 == sha256) {
        let save = SavedCheckpoint { attempt: last.attempt, archive: last.archive };
        let part =
            records.objects.read(&checkpoints.key(&save), query.offset, MAX_PART_BYTES).await?;
        if !part.is_empty() || query.offset >= save.archive.bytes {
            return Ok(part);
        }
    }
    let problem = format!("that checkpoint of {job} is no longer in the store");
    Err(ApiError::new(ErrorCode::NotFound, problem).into())
}
