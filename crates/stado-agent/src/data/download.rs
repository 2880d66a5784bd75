//! Downloads bundles from the coordinator. Each is fetched once, however many jobs wait for it.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use stado_content::Digest;
use stado_model::Bundle;
use stado_protocol::link::ToCoordinator;
use tokio::sync::{Notify, SetOnce};

use crate::data::error::{BundleKind, DataError, Result};
use crate::data::{Guard, Scratch};
use crate::util::lock;

pub struct Download {
    kind: BundleKind,
    path: PathBuf,
    /// The file's path until it is complete.
    draft: PathBuf,
    _guard: Guard,
    outcome: SetOnce<Result<()>>,
}

impl Download {
    pub fn new(kind: BundleKind, path: PathBuf, draft: PathBuf, guard: Guard) -> Self {
        Self { kind, path, draft, _guard: guard, outcome: SetOnce::new() }
    }

    pub async fn wait(&self) -> Result<&Path> {
        self.outcome.wait().await.clone().map(|()| self.path.as_path())
    }

    pub fn is_in_progress(&self) -> bool {
        self.outcome.get().is_none()
    }
}

#[derive(Clone)]
pub struct Downloads {
    scratch: Scratch,
    state: Arc<Mutex<State>>,
    /// Notified when there is a fetch request to send.
    wake: Arc<Notify>,
}

#[derive(Default)]
struct State {
    transfers: HashMap<Bundle, Transfer>,
    checkpoints: HashMap<Bundle, Weak<Download>>,
    /// The bytes received of each bundle that the current jobs lacked.
    progress: HashMap<Bundle, u64>,
}

struct Transfer {
    download: Arc<Download>,
    /// A write error is reported only after the last chunk, since a fetch cannot be cancelled and a
    /// second one would mix with it.
    file: io::Result<File>,
    received: Digest,
    is_requested: bool,
}

/// A chunk does not start where the previous one ended.
pub struct WrongOffset;

impl Downloads {
    pub fn new(scratch: Scratch, wake: Arc<Notify>) -> Self {
        Self { scratch, state: Arc::default(), wake }
    }

    /// The file is deleted when the last reference to the download is dropped.
    pub fn get_checkpoint(&self, archive: &Bundle) -> Arc<Download> {
        let mut state = lock(&self.state);
        state.checkpoints.retain(|_, download| download.strong_count() > 0);
        let known = state.checkpoints.get(archive).and_then(Weak::upgrade);
        if let Some(download) = known.filter(|it| it.outcome.get().is_none_or(Result::is_ok)) {
            return download;
        }
        drop(state);
        // The hash is the sender's text, so it is kept out of the path.
        let temp = self.scratch.temp_path("checkpoint");
        let remedy = "submit the job again to start it from nothing";
        let kind = BundleKind { name: "checkpoint", remedy };
        let download = Download::new(kind, temp.path.clone(), temp.path.clone(), Arc::new(temp));
        let download = self.fetch(archive, download, Digest::default());
        lock(&self.state).checkpoints.insert(archive.clone(), Arc::downgrade(&download));
        download
    }

    pub fn in_progress(&self, bundle: &Bundle) -> Option<Arc<Download>> {
        lock(&self.state).transfers.get(bundle).map(|transfer| transfer.download.clone())
    }

    pub fn is_busy(&self) -> bool {
        !lock(&self.state).transfers.is_empty()
    }

    /// Counts bundles in the [progress](Self::progress) before they are requested.
    pub fn expect<'a>(&self, bundles: impl Iterator<Item = &'a Bundle>) {
        let progress = &mut lock(&self.state).progress;
        for bundle in bundles {
            progress.entry(bundle.clone()).or_default();
        }
    }

    pub fn progress(&self) -> stado_model::Transfer {
        let progress = &lock(&self.state).progress;
        let total_bytes = progress.keys().map(|bundle| bundle.bytes).fold(0, u64::saturating_add);
        stado_model::Transfer { done_bytes: progress.values().sum(), total_bytes }
    }

    pub fn forget_progress(&self) {
        lock(&self.state).progress.clear();
    }

    /// Starts `download`, unless the bundle already has one in progress, which is then returned.
    /// `received` is the hash of what the draft already contains.
    pub fn fetch(&self, bundle: &Bundle, download: Download, received: Digest) -> Arc<Download> {
        let mut state = lock(&self.state);
        if let Some(transfer) = state.transfers.get(bundle) {
            return transfer.download.clone();
        }
        let file = File::options().create(true).append(true).open(&download.draft);
        let download = Arc::new(download);
        let transfer = Transfer { download: download.clone(), file, received, is_requested: false };
        if transfer.received.bytes >= bundle.bytes {
            transfer.finish(bundle);
        } else {
            state.transfers.insert(bundle.clone(), transfer);
            self.wake.notify_one();
        }
        download
    }

    /// The next fetch request that has not been sent on this connection.
    pub fn next_fetch(&self) -> Option<ToCoordinator> {
        let mut state = lock(&self.state);
        let (bundle, transfer) = state.transfers.iter_mut().find(|(_, it)| !it.is_requested)?;
        transfer.is_requested = true;
        Some(ToCoordinator::Fetch { bundle: bundle.clone(), offset: transfer.received.bytes })
    }

    pub fn receive(&self, bundle: &Bundle, offset: u64, bytes: &[u8]) -> Result<(), WrongOffset> {
        let mut state = lock(&self.state);
        let state = &mut *state;
        let Some(transfer) = state.transfers.get_mut(bundle) else { return Ok(()) };
        if offset != transfer.received.bytes {
            return Err(WrongOffset);
        }
        if let Ok(file) = &mut transfer.file
            && let Err(error) = file.write_all(bytes)
        {
            // Running jobs need the space more.
            let _ = file.set_len(0);
            transfer.file = Err(error);
        }
        transfer.received.update(bytes);
        state.progress.insert(bundle.clone(), transfer.received.bytes);
        if transfer.received.bytes >= bundle.bytes
            && let Some(transfer) = state.transfers.remove(bundle)
        {
            transfer.finish(bundle);
        }
        Ok(())
    }

    pub fn fail(&self, bundle: &Bundle, reason: &str) {
        if let Some(Transfer { download, .. }) = lock(&self.state).transfers.remove(bundle) {
            let error = DataError::FetchRefused { kind: download.kind, reason: reason.to_owned() };
            let _ = download.outcome.set(Err(error));
        }
    }

    /// After a disconnection, the transfers that are still wanted must be requested again.
    pub fn reset_requests(&self) {
        let transfers = &mut lock(&self.state).transfers;
        transfers.retain(|_, transfer| Arc::strong_count(&transfer.download) > 1);
        for transfer in transfers.values_mut() {
            transfer.is_requested = false;
        }
    }
}

impl Transfer {
    fn finish(self, bundle: &Bundle) {
        let Self { download, file, received, .. } = self;
        let Download { kind, path, draft, .. } = &*download;
        let outcome = if file.is_ok() && received.finish() != *bundle {
            Err(DataError::HashMismatch(*kind))
        } else {
            let renamed = file.and_then(|_| fs::rename(draft, path));
            renamed.map_err(DataError::io(&format!("keep the {}", kind.name)))
        };
        if outcome.is_err() {
            let _ = fs::remove_file(draft);
        }
        let _ = download.outcome.set(outcome);
    }
}
