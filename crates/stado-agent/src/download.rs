//! Bundles on their way in. Each is fetched once, for everything that waits for it.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use stado_content::Digest;
use stado_model::Bundle;
use stado_protocol::link::ToCoordinator;
use tokio::sync::{Notify, SetOnce};

use crate::scratch::Scratch;
use crate::trouble;

pub struct Download {
    path: PathBuf,
    /// What keeps the file from being deleted.
    _hold: Arc<dyn Send + Sync>,
    outcome: SetOnce<Result<(), String>>,
}

impl Download {
    pub async fn arrived(&self) -> Result<&Path, String> {
        self.outcome.wait().await.clone().map(|()| self.path.as_path())
    }

    pub fn is_under_way(&self) -> bool {
        self.outcome.get().is_none()
    }
}

#[derive(Clone)]
pub struct Downloads {
    scratch: Scratch,
    state: Arc<Mutex<State>>,
    /// Told when there is a fetch to send.
    wanted: Arc<Notify>,
}

#[derive(Default)]
struct State {
    transfers: HashMap<Bundle, Transfer>,
    checkpoints: HashMap<Bundle, Weak<Download>>,
    /// How much has come of each bundle that the present jobs lacked.
    progress: HashMap<Bundle, u64>,
}

struct Transfer {
    download: Arc<Download>,
    contents: Contents,
    /// Where the file is until it is whole.
    draft: PathBuf,
    /// A failure is told only once the rest has come, since the link cannot call off a fetch and a
    /// second one would mix with it.
    file: io::Result<File>,
    received: Digest,
    asked: bool,
}

/// What a bundle is and what to do if it is damaged, for messages.
#[derive(Clone, Copy)]
pub struct Contents {
    pub name: &'static str,
    pub remedy: &'static str,
}

/// Where a bundle is to go.
pub struct Destination {
    pub path: PathBuf,
    pub draft: PathBuf,
    /// Of what `draft` already holds.
    pub received: Digest,
    pub hold: Arc<dyn Send + Sync>,
}

/// A chunk that does not follow on what has come so far.
pub struct OutOfPlace;

impl Downloads {
    pub fn new(scratch: Scratch, wanted: Arc<Notify>) -> Self {
        Self { scratch, state: Arc::default(), wanted }
    }

    /// Its file is deleted when nothing holds it any more.
    pub fn get_checkpoint(&self, archive: &Bundle) -> Arc<Download> {
        let mut state = self.state();
        state.checkpoints.retain(|_, download| download.strong_count() > 0);
        let known = state.checkpoints.get(archive).and_then(Weak::upgrade);
        if let Some(download) = known.filter(|it| it.outcome.get().is_none_or(Result::is_ok)) {
            return download;
        }
        drop(state);
        // The hash is the sender's text, so it is kept out of the path.
        let place = self.scratch.place("checkpoint");
        let (path, draft) = (place.path.clone(), place.path.clone());
        let to = Destination { path, draft, received: Digest::default(), hold: Arc::new(place) };
        let remedy = "submit the job again to start it from nothing";
        let download = self.fetch(archive, Contents { name: "checkpoint", remedy }, to);
        self.state().checkpoints.insert(archive.clone(), Arc::downgrade(&download));
        download
    }

    pub fn under_way(&self, bundle: &Bundle) -> Option<Arc<Download>> {
        self.state().transfers.get(bundle).map(|transfer| transfer.download.clone())
    }

    pub fn is_busy(&self) -> bool {
        !self.state().transfers.is_empty()
    }

    /// Counts bundles in the [progress](Self::progress) before their turn comes.
    pub fn expect<'a>(&self, bundles: impl Iterator<Item = &'a Bundle>) {
        let progress = &mut self.state().progress;
        bundles.for_each(|bundle| _ = progress.entry(bundle.clone()).or_default());
    }

    pub fn progress(&self) -> stado_model::Transfer {
        let progress = &self.state().progress;
        let total_bytes = progress.keys().map(|bundle| bundle.bytes).fold(0, u64::saturating_add);
        stado_model::Transfer { done_bytes: progress.values().sum(), total_bytes }
    }

    pub fn forget_progress(&self) {
        self.state().progress.clear();
    }

    /// A bundle that is already on its way goes where it was going.
    pub fn fetch(&self, bundle: &Bundle, contents: Contents, to: Destination) -> Arc<Download> {
        let mut state = self.state();
        if let Some(transfer) = state.transfers.get(bundle) {
            return transfer.download.clone();
        }
        let Destination { path, draft, received, hold } = to;
        let file = File::options().create(true).append(true).open(&draft);
        let download = Arc::new(Download { path, _hold: hold, outcome: SetOnce::new() });
        let transfer =
            Transfer { download: download.clone(), contents, draft, file, received, asked: false };
        if transfer.received.bytes >= bundle.bytes {
            transfer.finish(bundle);
        } else {
            state.transfers.insert(bundle.clone(), transfer);
            self.wanted.notify_one();
        }
        download
    }

    /// A fetch that has yet to be sent on this connection.
    pub fn next_fetch(&self) -> Option<ToCoordinator> {
        let mut state = self.state();
        let (bundle, transfer) = state.transfers.iter_mut().find(|(_, it)| !it.asked)?;
        transfer.asked = true;
        Some(ToCoordinator::Fetch { bundle: bundle.clone(), offset: transfer.received.bytes })
    }

    pub fn receive(&self, bundle: &Bundle, offset: u64, bytes: &[u8]) -> Result<(), OutOfPlace> {
        let mut state = self.state();
        let state = &mut *state;
        let Some(transfer) = state.transfers.get_mut(bundle) else { return Ok(()) };
        if offset != transfer.received.bytes {
            return Err(OutOfPlace);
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

    pub fn refused(&self, bundle: &Bundle, reason: &str) {
        if let Some(Transfer { download, contents, .. }) = self.state().transfers.remove(bundle) {
            let _ =
                download.outcome.set(Err(format!("cannot fetch the {}: {reason}", contents.name)));
        }
    }

    pub fn disconnected(&self) {
        let transfers = &mut self.state().transfers;
        transfers.retain(|_, transfer| Arc::strong_count(&transfer.download) > 1);
        transfers.values_mut().for_each(|transfer| transfer.asked = false);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Transfer {
    fn finish(self, bundle: &Bundle) {
        let Self { download, contents: Contents { name, remedy }, draft, file, received, .. } =
            self;
        let outcome = if file.is_ok() && received.finish() != *bundle {
            Err(format!("the {name} does not match its hash; {remedy}"))
        } else {
            let kept = file.and_then(|_| fs::rename(&draft, &download.path));
            kept.map_err(|error| trouble::with_file(&format!("keep the {name}"), &error))
        };
        if outcome.is_err() {
            let _ = fs::remove_file(draft);
        }
        let _ = download.outcome.set(outcome);
    }
}
