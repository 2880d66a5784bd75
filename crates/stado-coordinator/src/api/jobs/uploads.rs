//! The routes that upload the parts of working folders and inputs, and the tables of sweeps.

use std::io::{self, ErrorKind};
use std::time::Duration;

use axum::Json;
use axum::body::{Body, BodyDataStream, Bytes, HttpBody};
use axum::extract::{Path, Query};
use futures_util::{StreamExt, stream};
use schemars::JsonSchema;
use serde::Deserialize;
use stado_content::Digest;
use stado_model::Bundle;
use stado_protocol::{ApiError, ErrorCode};
use stado_store::Key;
use tokio::io::{AsyncRead, AsyncSeekExt, AsyncWriteExt};
use tokio::time::timeout;
use tokio_util::io::StreamReader;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::api::{JsonResult, Leader};
use crate::http_error::HttpError;

const MAX_PART_BYTES: u64 = 4 << 40;
/// A table's offsets have 32 bits.
const MAX_TABLE_BYTES: u64 = 4 << 30;
/// After this long without data, an upload no longer keeps a background coordinator running.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);
/// After this much longer, the request ends. A sender that resumes sends the rest in a new one.
const STALL_TIMEOUT: Duration = Duration::from_mins(5);

#[derive(Deserialize, JsonSchema)]
pub struct Extent {
    /// Where in the bundle the body starts.
    offset: u64,
    /// The size of the whole bundle.
    bytes: u64,
}

pub async fn progress(leader: Leader, parts: Json<Vec<Bundle>>) -> JsonResult<Vec<Option<u64>>> {
    let _busy = leader.state.uploads.token();
    Ok(Json(leader.state.records.objects.progress_of(parts.0).await?))
}

/// Returns false if the received bytes have another hash.
pub async fn put(
    leader: Leader,
    Path(sha256): Path<String>,
    Query(Extent { offset, bytes }): Query<Extent>,
    body: Body,
) -> JsonResult<bool> {
    if bytes > MAX_PART_BYTES {
        return Err(HttpError::too_large("a file of an input may have 4 TiB at most"));
    }
    let bundle = Bundle { sha256, bytes };
    let mut body = UploadBody::new(body, &leader.state.uploads);
    let expected = bundle.clone();
    let verify = move |path: &std::path::Path| Ok(Digest::from_file(path)?.finish() == expected);
    let stored = leader.state.records.objects.receive(&bundle, offset, body.reader(), verify).await;
    stored.map(Json).map_err(|error| body.failure(error))
}

pub async fn put_table(leader: Leader, Path(sha256): Path<String>, body: Body) -> JsonResult<()> {
    let too_large = || HttpError::too_large("a list of jobs may have 4 GiB at most");
    if body.size_hint().lower() > MAX_TABLE_BYTES {
        return Err(too_large());
    }
    let mut body = UploadBody::new(body, &leader.state.uploads);
    // The body is collected in a temporary file, so that a stalled sender blocks no thread.
    let mut spool = tokio::fs::File::from_std(tempfile::tempfile_in(leader.state.home.root())?);
    let mut digest = Digest::default();
    while let Some(chunk) = body.next().await {
        let chunk = chunk.map_err(|error| body.failure(error))?;
        digest.update(&chunk);
        if digest.bytes > MAX_TABLE_BYTES {
            return Err(too_large());
        }
        spool.write_all(&chunk).await?;
    }
    let table = digest.finish();
    if table.sha256 != sha256 {
        return Err(io::Error::other("what arrived has another hash").into());
    }
    spool.flush().await?;
    spool.rewind().await?;
    let mut spool = spool.into_std().await;
    let copy = move |to: &mut dyn io::Write| io::copy(&mut spool, to).map(|_| ());
    Ok(Json(leader.state.records.objects.put(&Key::table(&table), copy).await?))
}

/// The body of an upload, whose sender may be suspended for any length of time.
struct UploadBody {
    chunks: BodyDataStream,
    uploads: TaskTracker,
    /// None while the sender is silent, and after it has stalled.
    busy: Option<TaskTrackerToken>,
}

impl UploadBody {
    fn new(body: Body, uploads: &TaskTracker) -> Self {
        let busy = Some(uploads.token());
        Self { chunks: body.into_data_stream(), uploads: uploads.clone(), busy }
    }

    async fn next(&mut self) -> Option<io::Result<Bytes>> {
        let mut chunk = timeout(IDLE_TIMEOUT, self.chunks.next()).await;
        if chunk.is_err() {
            self.busy = None;
            chunk = timeout(STALL_TIMEOUT, self.chunks.next()).await;
            self.busy = chunk.is_ok().then(|| self.uploads.token());
        }
        match chunk {
            Ok(chunk) => Some(chunk?.map_err(io::Error::other)),
            Err(_) => Some(Err(ErrorKind::TimedOut.into())),
        }
    }

    fn reader(&mut self) -> impl AsyncRead + Unpin {
        let chunks = stream::unfold(self, |body| async { Some((body.next().await?, body)) });
        StreamReader::new(Box::pin(chunks.fuse()))
    }

    /// The response to a failed upload. A stall is reported as retryable.
    fn failure(&self, error: io::Error) -> HttpError {
        if self.busy.is_some() {
            return error.into();
        }
        let stalled = ApiError::new(ErrorCode::InfraDown, "the upload stalled; send it again");
        ApiError { retryable: true, ..stalled }.into()
    }
}
