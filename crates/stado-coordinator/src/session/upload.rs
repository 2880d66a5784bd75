//! Sends a working folder or an input to the coordinator: only the parts that it lacks, as they
//! are read, so that neither memory nor a temporary file has to hold the whole.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use stado_api::archive::{ArchiveError, Body, Listing, Part};
use stado_api::{ApiError, Client, ClientError};
use stado_model::Bundle;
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
        let (parts, mut made) = mpsc::channel(WINDOW);
        let reader = watcher.clone();
        let splitting = tokio::task::spawn_blocking(move || {
            let called_off = || io::Error::from(ErrorKind::BrokenPipe);
            let on_read = |bytes| {
                reader.read(bytes);
                if parts.is_closed() { Err(called_off()) } else { Ok(()) }
            };
            listing.split(on_read, |part| parts.blocking_send(part).map_err(|_| called_off()))
        });
        let (mut window, mut seen, mut stored) = (Vec::<Part>::new(), HashSet::new(), 0);
        while made.recv_many(&mut window, WINDOW).await > 0 {
            stored += window.iter().map(|part| part.covers).sum::<u64>();
            window.retain(|part| seen.insert(part.bundle.clone()));
            self.write(async |api| send_missing(api, &window, &watcher).await).await?;
            watcher.stored(stored);
            window.clear();
        }
        splitting.await.map_err(ApiError::broken)?.map_err(ApiError::refused)
    }
}

async fn send_missing(
    api: &Client,
    parts: &[Part],
    watcher: &Arc<dyn Watcher>,
) -> Result<(), ClientError> {
    let bundles: Vec<_> = parts.iter().map(|part| &part.bundle).collect();
    let missing = parts.iter().zip(api.bundle_progress(&bundles).await?);
    let missing = missing.filter_map(|(part, offset)| Some((part, offset?)));
    let send = async |(part, offset): (&Part, u64)| {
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
    };
    stream::iter(missing).map(send).buffer_unordered(WINDOW).try_collect().await
}
