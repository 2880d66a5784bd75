//! Uploads a working folder or an input. Only the parts that the coordinator lacks are sent, as
//! they are read, so that the complete upload is never in memory or in a temporary file.

use std::collections::HashSet;
use std::io::{self, ErrorKind, SeekFrom};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use reqwest::Method;
use stado_content::table::PackedTable;
use stado_content::{ArchiveError, Body, Listing, Part};
use stado_model::Bundle;
use stado_protocol::{ApiError, ErrorCode};
use tokio::io::{AsyncReadExt, AsyncSeekExt};
use tokio::sync::mpsc;
use tokio_util::io::ReaderStream;

use crate::Result;
use crate::routes::{self, Mode};
use crate::session::Session;
use crate::transport::{CallResult, Client, ClientError};

/// How many parts are checked and sent together.
const PARTS_PER_ROUND: usize = 16;
const TIMEOUT: Duration = Duration::from_hours(24);

/// The progress of an upload, in bytes.
pub enum UploadEvent {
    /// This many more have been read from disk.
    Read(u64),
    /// This many more have been sent.
    Sent(u64),
    /// This many in total are now stored.
    Stored(u64),
}

type OnEvent = Arc<dyn Fn(UploadEvent) + Send + Sync>;

impl Session {
    /// Returns the root object, by which a job refers to the upload.
    pub async fn upload(&self, listing: Listing, progress: OnEvent) -> Result<Bundle> {
        let listing = Arc::new(listing);
        let mut changing = HashSet::new();
        // A file is sent from a copy once it has changed, so each can cause only one more round.
        loop {
            let (root, changed) =
                self.send_parts(listing.clone(), changing.clone(), &progress).await?;
            if changed.is_empty() {
                return Ok(root);
            }
            changing.extend(changed);
        }
    }

    pub async fn upload_table(&self, PackedTable { table, bytes }: &PackedTable) -> Result<()> {
        let path = &format!("/v1/tables/{}", table.object.sha256);
        let put = |client: Client| async move {
            let request = client.request(Method::PUT, path, None).timeout(TIMEOUT);
            client.send(request.body(bytes.clone())).await
        };
        self.send(Mode::Write, put).await?;
        Ok(())
    }

    /// Also returns the files that changed after they were hashed, and so were not stored.
    async fn send_parts(
        &self,
        listing: Arc<Listing>,
        changing: HashSet<PathBuf>,
        progress: &OnEvent,
    ) -> Result<(Bundle, Vec<PathBuf>)> {
        let (parts, mut made) = mpsc::channel(PARTS_PER_ROUND);
        let reader = progress.clone();
        let splitting = tokio::task::spawn_blocking(move || {
            let cancelled = || io::Error::from(ErrorKind::BrokenPipe);
            let on_read = |bytes| {
                reader(UploadEvent::Read(bytes));
                if parts.is_closed() { Err(cancelled()) } else { Ok(()) }
            };
            let emit = |part| parts.blocking_send(part).map_err(|_| cancelled());
            listing.split(&changing, on_read, emit)
        });
        let mut changed = Vec::new();
        let mut window = Vec::<Part>::new();
        let mut seen = HashSet::new();
        let mut stored = 0;
        while made.recv_many(&mut window, PARTS_PER_ROUND).await > 0 {
            stored += window.iter().map(|part| part.covers).sum::<u64>();
            window.retain(|part| seen.insert(part.bundle.clone()));
            let send = |client| send_missing(client, &window, progress);
            changed.extend(self.send(Mode::Write, send).await?);
            progress(UploadEvent::Stored(stored));
            window.clear();
        }
        let root = splitting.await.map_err(ApiError::internal)?.map_err(ApiError::refused)?;
        Ok((root, changed))
    }
}

/// Returns the files that have changed.
async fn send_missing(api: Client, parts: &[Part], progress: &OnEvent) -> CallResult<Vec<PathBuf>> {
    let bundles = parts.iter().map(|part| part.bundle.clone()).collect();
    let missing = parts.iter().zip(api.call(&routes::BUNDLE_PROGRESS, &bundles).await?);
    let missing = missing.filter_map(|(part, offset)| Some((part, offset?)));
    let send = async |(part, offset): (&Part, u64)| {
        match (send_part(&api, part, offset, progress).await, &part.body) {
            // The file has changed or is gone. Any other refusal will recur for its copy.
            (Err(ClientError::Api(error)), Body::File(path))
                if part.may_change && error.error_code == ErrorCode::Refused =>
            {
                Ok(Some(path.clone()))
            }
            (sent, _) => sent.map(|()| None),
        }
    };
    let sent = stream::iter(missing).map(send).buffer_unordered(PARTS_PER_ROUND);
    Ok(sent.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
}

async fn send_part(api: &Client, part: &Part, offset: u64, progress: &OnEvent) -> CallResult<()> {
    let put = |offset| put_part(api, part, offset, progress.clone());
    // The wrong bytes may be those of an earlier, interrupted upload.
    if put(offset).await? || (offset > 0 && put(0).await?) {
        return Ok(());
    }
    Err(ClientError::Api(match &part.body {
        Body::File(path) => ApiError::refused(ArchiveError::Changed(path.clone())),
        Body::Bytes(_) => ApiError::internal("a part was damaged on its way; submit again"),
    }))
}

/// Sends a part from `offset` on. Returns false if the stored bytes have another hash.
async fn put_part(api: &Client, part: &Part, offset: u64, progress: OnEvent) -> CallResult<bool> {
    let Bundle { sha256, bytes: size } = &part.bundle;
    let offset = offset.min(*size);
    let body = match &part.body {
        Body::Bytes(bytes) => bytes.slice(offset as usize..).into(),
        Body::File(path) => {
            let unreadable = |error| {
                let problem = format!("cannot read {}: {error}", path.display());
                ClientError::Api(ApiError::refused(problem))
            };
            let mut file = tokio::fs::File::open(path).await.map_err(unreadable)?;
            file.seek(SeekFrom::Start(offset)).await.map_err(unreadable)?;
            let rest = ReaderStream::with_capacity(file.take(size - offset), 256 << 10);
            let count = move |read: &Bytes| progress(UploadEvent::Sent(read.len() as u64));
            reqwest::Body::wrap_stream(rest.inspect_ok(count))
        }
    };
    let path = format!("/v1/bundles/{sha256}?offset={offset}&bytes={size}");
    api.json(api.request(Method::PUT, &path, None).timeout(TIMEOUT).body(body)).await
}
