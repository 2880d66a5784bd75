//! Sends a working folder or an input to the coordinator: only the parts that it lacks, as they
//! are read, so that neither memory nor a temporary file has to hold the whole.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use stado_client::{Client, ClientError};
use stado_content::{ArchiveError, Body, Listing, Part};
use stado_model::Bundle;
use stado_protocol::{ApiError, ErrorCode};
use tokio::sync::mpsc;

use crate::{Result, Session};

/// How many parts are asked about and sent together.
const WINDOW: usize = 16;

/// Is told how an upload goes.
pub trait Watcher: Send + Sync + 'static {
    /// So many more of the listing's bytes have been read.
    fn read(&self, bytes: u64);
    /// So many more bytes have been sent.
    fn sent(&self, bytes: u64);
    /// So many of the listing's bytes, in all, are stored.
    fn stored(&self, bytes: u64);
}

impl Session {
    /// Returns what a spec names it by.
    pub async fn upload(&self, listing: Listing, watcher: Arc<dyn Watcher>) -> Result<Bundle> {
        let listing = Arc::new(listing);
        let mut changing = HashSet::new();
        // A file is sent from a copy once it has changed, so each can cause only one more round.
        loop {
            let (root, changed) =
                self.send_parts(listing.clone(), changing.clone(), &watcher).await?;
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
        watcher: &Arc<dyn Watcher>,
    ) -> Result<(Bundle, Vec<PathBuf>)> {
        let (parts, mut made) = mpsc::channel(WINDOW);
        let reader = watcher.clone();
        let splitting = tokio::task::spawn_blocking(move || {
            let called_off = || io::Error::from(ErrorKind::BrokenPipe);
            let on_read = |bytes| {
                reader.read(bytes);
                if parts.is_closed() { Err(called_off()) } else { Ok(()) }
            };
            let emit = |part| parts.blocking_send(part).map_err(|_| called_off());
            listing.split_copying(&changing, on_read, emit)
        });
        let mut changed = Vec::new();
        let (mut window, mut seen, mut stored) = (Vec::<Part>::new(), HashSet::new(), 0);
        while made.recv_many(&mut window, WINDOW).await > 0 {
            stored += window.iter().map(|part| part.covers).sum::<u64>();
            window.retain(|part| seen.insert(part.bundle.clone()));
            changed
                .extend(self.write(async |api| send_missing(api, &window, watcher).await).await?);
            watcher.stored(stored);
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
    watcher: &Arc<dyn Watcher>,
) -> Result<Vec<PathBuf>, ClientError> {
    let bundles: Vec<_> = parts.iter().map(|part| &part.bundle).collect();
    let missing = parts.iter().zip(api.bundle_progress(&bundles).await?);
    let missing = missing.filter_map(|(part, offset)| Some((part, offset?)));
    let send = async |(part, offset): (&Part, u64)| {
        match (send_part(api, part, offset, watcher).await, &part.body) {
            // It has other content, or is gone. Any other refusal comes again for its copy.
            (Err(ClientError::Api(error)), Body::File(path))
                if part.may_change && error.error_code == ErrorCode::Refused =>
            {
                Ok(Some(path.clone()))
            }
            (sent, _) => sent.map(|()| None),
        }
    };
    let sent = stream::iter(missing).map(send).buffer_unordered(WINDOW);
    Ok(sent.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
}

async fn send_part(
    api: &Client,
    part: &Part,
    offset: u64,
    watcher: &Arc<dyn Watcher>,
) -> Result<(), ClientError> {
    let put = async |offset| {
        let watcher = watcher.clone();
        api.put_bundle(part, offset, move |bytes| watcher.sent(bytes)).await
    };
    // What came before a cut may be what was wrong.
    if put(offset).await? || (offset > 0 && put(0).await?) {
        return Ok(());
    }
    Err(ClientError::Api(match &part.body {
        Body::File(path) => ApiError::refused(ArchiveError::Changed(path.clone())),
        Body::Bytes(_) => ApiError::broken("a part was damaged on its way; submit again"),
    }))
}
