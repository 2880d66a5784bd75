//! The body of an upload, whose sender may be suspended for any length of time.

use std::io::{self, ErrorKind};
use std::time::Duration;

use axum::body::{Body, BodyDataStream, Bytes};
use futures_util::{StreamExt, stream};
use stado_protocol::{ApiError, ErrorCode};
use tokio::io::AsyncRead;
use tokio::time::timeout;
use tokio_util::io::StreamReader;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::http_error::HttpError;

/// After this long without data, an upload no longer keeps a background coordinator running.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);
/// After this much longer, the request ends. A sender that resumes sends the rest in a new one.
const STALL_TIMEOUT: Duration = Duration::from_mins(5);

pub(super) struct UploadBody {
    chunks: BodyDataStream,
    uploads: TaskTracker,
    busy: Option<TaskTrackerToken>,
    has_stalled: bool,
}

impl UploadBody {
    pub fn new(body: Body, uploads: &TaskTracker) -> Self {
        let busy = Some(uploads.token());
        Self { chunks: body.into_data_stream(), uploads: uploads.clone(), busy, has_stalled: false }
    }

    pub async fn next(&mut self) -> Option<io::Result<Bytes>> {
        let chunk = match timeout(IDLE_TIMEOUT, self.chunks.next()).await {
            Ok(chunk) => chunk,
            Err(_) => {
                self.busy = None;
                let Ok(chunk) = timeout(STALL_TIMEOUT, self.chunks.next()).await else {
                    self.has_stalled = true;
                    return Some(Err(ErrorKind::TimedOut.into()));
                };
                self.busy = Some(self.uploads.token());
                chunk
            }
        };
        chunk.map(|chunk| chunk.map_err(io::Error::other))
    }

    pub fn reader(&mut self) -> impl AsyncRead + Unpin {
        let chunks = stream::unfold(self, |body| async { Some((body.next().await?, body)) });
        StreamReader::new(Box::pin(chunks.fuse()))
    }

    /// The answer to an upload that failed with `error`. One that stalled is told to try again.
    pub fn failure(&self, error: io::Error) -> HttpError {
        if !self.has_stalled {
            return error.into();
        }
        let stalled = ApiError::new(ErrorCode::InfraDown, "the upload stalled; send it again");
        ApiError { retryable: true, ..stalled }.into()
    }
}
