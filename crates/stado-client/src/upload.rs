//! Sends a working folder or an input to the coordinator: only the parts that it lacks, as they
//! are read, so that neither memory nor a temporary file has to hold the whole.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use stado_content::{ArchiveError, Body, Listing, Part};
use stado_model::Bundle;
use stado_protocol::{ApiError, ErrorCode};
use tokio::sync::mpsc;

use crate::Result;
use crate::session::Session;
use crate::transport::{Client, ClientError};

/// How many parts are asked about and sent together.
const PARTS_PER_ROUND: usize = 16;

/// Receives the progress of an upload.
pub trait UploadProgress: Send + Sync + 'static {
    /// `bytes` more have been read from disk.
    fn read(&self, bytes: u64);
    /// `bytes` more have been sent.
    fn sent(&self, bytes: u64);
    /// `bytes` in total are now stored.
    fn stored(&self, bytes: u64);
}

impl Session {
    /// Returns the root object, by which a job refers to the upload.
    pub async fn upload(
        &self,
        listing: Listing,
        progress: Arc<dyn UploadProgress>,
    ) -> Result<Bundle> {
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

    /// Also returns the files that changed after they were hashed, and so were not stored.
    async fn send_parts(
        &self,
        listing: Arc<Listing>,
        changing: HashSet<PathBuf>,
        progress: &Arc<dyn UploadProgress>,
    ) -> Result<(Bundle, Vec<PathBuf>)> {
        let (parts, mut made) = mpsc::channel(PARTS_PER_ROUND);
        let reader = progress.clone();
        let splitting = tokio::task::spawn_blocking(move || {
            let cancelled = || io::Error::from(ErrorKind::BrokenPipe);
            let on_read = |bytes| {
                reader.read(bytes);
                if parts.is_closed() { Err(cancelled()) } else { Ok(()) }
            };
            let emit = |part| parts.blocking_send(part).map_err(|_| cancelled());
            listing.split(&changing, on_read, emit)
        });
        let mut changed = Vec::new();
        let (mut window, mut seen, mut stored) = (Vec::<Part>::new(), HashSet::new(), 0);
        while made.recv_many(&mut window, PARTS_PER_ROUND).await > 0 {
            stored += window.iter().map(|part| part.covers).sum::<u64>();
            window.retain(|part| seen.insert(part.bundle.clone()));
            changed
                .extend(self.write(async |api| send_missing(api, &window, progress).await).await?);
            progress.stored(stored);
            window.clear();
        }
        let root = splitting.await.map_err(ApiError::broken)?.map_err(ApiError::refused)?;
        Ok((root, changed))
    }
}

/// Returns the files that have changed.
async fn send_missing(
    api: &Client,
    parts: &[Part],
    progress: &Arc<dyn UploadProgress>,
) -> Result<Vec<PathBuf>, ClientError> {
    let bundles: Vec<_> = parts.iter().map(|part| &part.bundle).collect();
    let missing = parts.iter().zip(api.bundle_progress(&bundles).await?);
    let missing = missing.filter_map(|(part, offset)| Some((part, offset?)));
    let send = async |(part, offset): (&Part, u64)| {
        match (send_part(api, part, offset, progress).await, &part.body) {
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

async fn send_part(
    api: &Client,
    part: &Part,
    offset: u64,
    progress: &Arc<dyn UploadProgress>,
) -> Result<(), ClientError> {
    let put = async |offset| {
        let progress = progress.clone();
        api.put_bundle(part, offset, move |bytes| progress.sent(bytes)).await
    };
    // The wrong bytes may be those of an earlier, interrupted upload.
    if put(offset).await? || (offset > 0 && put(0).await?) {
        return Ok(());
    }
    Err(ClientError::Api(match &part.body {
        Body::File(path) => ApiError::refused(ArchiveError::Changed(path.clone())),
        Body::Bytes(_) => ApiError::broken("a part was damaged on its way; submit again"),
    }))
}
