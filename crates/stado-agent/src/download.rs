//! Bundles on their way in. Each is fetched once, for everything that waits for it.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, Weak};

use aws_lc_rs::digest;
use stado_api::link::ToCoordinator;
use stado_model::Bundle;
use tokio::sync::SetOnce;

use crate::scratch::{Place, Scratch};
use crate::trouble;

/// A bundle's file, which is deleted when nothing holds it any more.
pub struct Download {
    place: Place,
    outcome: SetOnce<Result<(), String>>,
}

impl Download {
    pub async fn arrived(&self) -> Result<&Path, String> {
        self.outcome.wait().await.clone().map(|()| self.place.path.as_path())
    }

    pub fn is_under_way(&self) -> bool {
        self.outcome.get().is_none()
    }
}

pub struct Downloads {
    scratch: Scratch,
    transfers: HashMap<Bundle, Transfer>,
    arrived: HashMap<Bundle, Weak<Download>>,
}

struct Transfer {
    download: Arc<Download>,
    contents: Contents,
    /// A failure is told only once the rest has come, since the link cannot call off a fetch and a
    /// second one would mix with it.
    file: io::Result<File>,
    hash: digest::Context,
    received: u64,
    asked: bool,
}

/// What a bundle is and what to do if it is damaged, for messages.
#[derive(Clone, Copy)]
struct Contents {
    name: &'static str,
    remedy: &'static str,
}

/// A chunk that does not follow on what has come so far.
pub struct OutOfPlace;

impl Downloads {
    pub fn new(scratch: Scratch) -> Self {
        Self { scratch, transfers: HashMap::new(), arrived: HashMap::new() }
    }

    pub fn get(&mut self, bundle: &Bundle) -> Arc<Download> {
        self.fetch(bundle, Contents { name: "working folder", remedy: "submit the job again" })
    }

    pub fn get_checkpoint(&mut self, archive: &Bundle) -> Arc<Download> {
        let remedy = "submit the job again to start it from nothing";
        self.fetch(archive, Contents { name: "checkpoint", remedy })
    }

    fn fetch(&mut self, bundle: &Bundle, contents: Contents) -> Arc<Download> {
        self.arrived.retain(|_, download| download.strong_count() > 0);
        let under_way = self.transfers.get(bundle).map(|transfer| transfer.download.clone());
        if let Some(download) = under_way.or_else(|| self.arrived.get(bundle)?.upgrade()) {
            return download;
        }
        // The hash is the sender's text, so it is kept out of the path.
        let place = self.scratch.place("bundle");
        let file = File::create(&place.path);
        let download = Arc::new(Download { place, outcome: SetOnce::new() });
        let hash = digest::Context::new(&digest::SHA256);
        let transfer = Transfer {
            download: download.clone(),
            contents,
            file,
            hash,
            received: 0,
            asked: false,
        };
        self.transfers.insert(bundle.clone(), transfer);
        if bundle.bytes == 0 {
            self.finish(bundle);
        }
        download
    }

    /// A fetch that has yet to be sent on this connection.
    pub fn next_fetch(&mut self) -> Option<ToCoordinator> {
        let (bundle, transfer) = self.transfers.iter_mut().find(|(_, transfer)| !transfer.asked)?;
        transfer.asked = true;
        Some(ToCoordinator::Fetch { bundle: bundle.clone(), offset: transfer.received })
    }

    pub fn receive(
        &mut self,
        bundle: &Bundle,
        offset: u64,
        bytes: &[u8],
    ) -> Result<(), OutOfPlace> {
        let Some(transfer) = self.transfers.get_mut(bundle) else { return Ok(()) };
        if offset != transfer.received {
            return Err(OutOfPlace);
        }
        if let Ok(file) = &mut transfer.file
            && let Err(error) = file.write_all(bytes)
        {
            // Running jobs need the space more.
            let _ = file.set_len(0);
            transfer.file = Err(error);
        }
        transfer.hash.update(bytes);
        transfer.received += bytes.len() as u64;
        if transfer.received >= bundle.bytes {
            self.finish(bundle);
        }
        Ok(())
    }

    pub fn refused(&mut self, bundle: &Bundle, reason: &str) {
        if let Some(Transfer { download, contents, .. }) = self.transfers.remove(bundle) {
            let _ =
                download.outcome.set(Err(format!("cannot fetch the {}: {reason}", contents.name)));
        }
    }

    pub fn disconnected(&mut self) {
        self.transfers.retain(|_, transfer| Arc::strong_count(&transfer.download) > 1);
        self.transfers.values_mut().for_each(|transfer| transfer.asked = false);
    }

    fn finish(&mut self, bundle: &Bundle) {
        let Some(Transfer { download, contents, file, hash, .. }) = self.transfers.remove(bundle)
        else {
            return;
        };
        let Contents { name, remedy } = contents;
        let outcome = if let Err(error) = file {
            Err(trouble::with_file(&format!("keep the {name}"), &error))
        } else if hex::encode(hash.finish()) != bundle.sha256 {
            Err(format!("the {name} does not match its hash; {remedy}"))
        } else {
            self.arrived.insert(bundle.clone(), Arc::downgrade(&download));
            Ok(())
        };
        let _ = download.outcome.set(outcome);
    }
}
