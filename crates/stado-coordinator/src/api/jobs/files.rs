//! Downloads of a job's log, outputs and checkpoint.

use std::io;
use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, Query};
use axum::response::Response;
use schemars::JsonSchema;
use serde::Deserialize;
use stado_content::ArchivePart;
use stado_model::{AttemptId, Target};
use stado_protocol::content::{ChunkQuery, ContentId};
use stado_protocol::{ApiError, ErrorCode};
use stado_store::Key;

use super::find_batch;
use crate::api::content::{check_query, chunks_response};
use crate::api::{Caller, JsonResult, volumes};
use crate::http_error::HttpError;
use crate::storage::{Records, content};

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

/// Reads a part of the outputs as a `.tar.zst`.
pub async fn outputs(records: Records, id: Path<AttemptId>, query: Query<Offset>) -> BytesResult {
    let key = records.outputs_key(*id);
    let Some(stored) = records.content.open(&key).await? else {
        return Ok(Vec::new());
    };
    let manifest = Arc::new(content::decode(stored).await?);
    let files = manifest.clone();
    let part = content::blocking(move || Ok(ArchivePart::new(&files, query.offset)?)).await?;
    let chunks =
        records.content.read_bytes(&key, &manifest, &Vec::from_iter(part.chunks())).await?;
    Ok(part.render(&chunks).map_err(io::Error::from)?)
}

pub async fn manifest(
    records: Records,
    caller: Caller,
    Path(id): Path<ContentId>,
) -> Result<Bytes, HttpError> {
    let gone = || ApiError::new(ErrorCode::NotFound, format!("{id} is not in the store"));
    Ok(records
        .content
        .open(&readable_key(&records, &caller, &id).await?)
        .await?
        .ok_or_else(gone)?)
}

pub async fn chunks(
    records: Records,
    caller: Caller,
    Path(id): Path<ContentId>,
    Json(query): Json<ChunkQuery>,
) -> Result<Response, HttpError> {
    check_query(&query, true)?;
    let key = readable_key(&records, &caller, &id).await?;
    Ok(chunks_response(&records.content.read(&key, &query.chunks, query.verify).await?, ()))
}

async fn readable_key(
    records: &Records,
    caller: &Caller,
    id: &ContentId,
) -> Result<Key, HttpError> {
    // The version is not checked, since a running job may replace it during a download.
    if let ContentId::Volume(name, _) = id {
        volumes::find(records, caller, name).await?;
    }
    Ok(records.key_of(id))
}
