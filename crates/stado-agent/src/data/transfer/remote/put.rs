//! Sends a range of a file as the body of a PUT. The body ends early if the file has changed, so the
//! bucket never stores a mix of two versions.

use std::fs::{File, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use reqwest::{Body, Method};
use rustix::fs::{Mode, OFlags};
use stado_model::SignedRequest;
use tokio::sync::Notify;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::http::{self, Http, STALL_TIMEOUT};
use super::retry::Failure;
use super::{LocalFile, Sent};
use crate::data::transfer::{Progress, TransferError};
use crate::util::lock;

const PIECE_BYTES: u64 = 256 << 10;

pub(super) struct SourceFile {
    file: File,
    listed: Metadata,
    may_grow: bool,
    /// Why a body ended early.
    problem: Mutex<Option<Sent>>,
}

#[derive(Clone)]
pub(super) struct Put {
    source: Arc<SourceFile>,
    range: Range<u64>,
    progress: Progress,
    /// How far any try has come, so that no byte counts twice.
    furthest: Arc<AtomicU64>,
    has_moved: Arc<Notify>,
}

impl SourceFile {
    pub async fn open(local: &LocalFile) -> io::Result<Arc<Self>> {
        let LocalFile { path, metadata: listed, may_grow, .. } = local.clone();
        // The job may have put a symlink or a pipe there meanwhile.
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = spawn_blocking(move || rustix::fs::open(path, flags, Mode::empty())).await??;
        Ok(Arc::new(Self { file: file.into(), listed, may_grow, problem: Mutex::default() }))
    }

    pub fn take_problem(&self) -> Option<Sent> {
        lock(&self.problem).take()
    }

    /// It blocks.
    fn read(&self, range: Range<u64>) -> io::Result<Bytes> {
        let mut piece = vec![0; (range.end - range.start) as usize];
        let read = self.file.read_exact_at(&mut piece, range.start);
        let problem = match read {
            _ if self.has_changed() => Sent::Changed,
            Ok(()) => return Ok(piece.into()),
            Err(error) => Sent::Unreadable(error.to_string()),
        };
        *lock(&self.problem) = Some(problem);
        Err(io::ErrorKind::Interrupted.into())
    }

    fn has_changed(&self) -> bool {
        let Self { file, listed, may_grow, .. } = self;
        file.metadata().is_ok_and(|now| {
            let is_same =
                (now.len(), now.modified().ok()) == (listed.len(), listed.modified().ok());
            let has_grown = *may_grow && now.len() > listed.len();
            now.ino() != listed.ino() || !(is_same || has_grown)
        })
    }
}

impl Put {
    pub fn new(source: Arc<SourceFile>, range: Range<u64>, progress: Progress) -> Self {
        let furthest = Arc::new(range.start.into());
        Self { source, range, progress, furthest, has_moved: Arc::default() }
    }

    /// Sends one request, and returns the ETag of its answer.
    pub async fn run(&self, http: &Http, url: &SignedRequest) -> Result<String, Failure> {
        let request = http.request(Method::PUT, url).await?.body(Body::wrap_stream(self.body()));
        let stall =
            async { while timeout(STALL_TIMEOUT, self.has_moved.notified()).await.is_ok() {} };
        let sent = tokio::select! {
            sent = request.send() => sent,
            () = stall => return Err(http::stalled(url)),
        };
        match sent {
            _ if lock(&self.source.problem).is_some() => Err(TransferError::Unreadable.into()),
            Ok(response) if response.status().is_success() => {
                Ok(http::header(&response, "etag").unwrap_or_default().to_owned())
            }
            Ok(response) => Err(http::refusal(url, &response)),
            Err(error) => Err(http::network_failure(url, error)),
        }
    }

    fn body(&self) -> impl Stream<Item = io::Result<Bytes>> + use<> {
        let put = self.clone();
        let starts = stream::iter(self.range.clone().step_by(PIECE_BYTES as usize));
        starts.then(move |start| put.clone().piece(start))
    }

    async fn piece(self, start: u64) -> io::Result<Bytes> {
        let end = self.range.end.min(start + PIECE_BYTES);
        let source = self.source;
        let piece = spawn_blocking(move || source.read(start..end)).await??;
        self.progress.add_done(end.saturating_sub(self.furthest.fetch_max(end, Ordering::Relaxed)));
        self.has_moved.notify_one();
        Ok(piece)
    }
}
