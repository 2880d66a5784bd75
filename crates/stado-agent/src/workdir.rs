//! Working folders: one copy for all the jobs of a batch.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::sync::Arc;

use stado_api::archive::unpack_workdir;
use stado_model::{BatchId, Bundle};
use tokio::sync::watch;

use crate::download::{Download, Downloads};
use crate::scratch::{Place, Scratch};
use crate::trouble;

pub struct Workdirs {
    scratch: Scratch,
    /// A coordinator with a new database counts its batches from 1 again, so the id is not enough.
    copies: BTreeMap<(BatchId, Option<Bundle>), Workdir>,
}

/// A hold on a working folder, which is deleted when the last one is dropped.
#[derive(Clone)]
pub struct Workdir {
    place: Arc<Place>,
    /// Kept for other batches that were submitted from the same folder.
    download: Option<Arc<Download>>,
    made: watch::Receiver<Option<Result<(), String>>>,
}

impl Workdirs {
    pub fn new(scratch: Scratch) -> Self {
        Self { scratch, copies: BTreeMap::new() }
    }

    pub fn get(
        &mut self,
        batch: BatchId,
        bundle: Option<&Bundle>,
        downloads: &mut Downloads,
    ) -> Workdir {
        let key = (batch, bundle.cloned());
        if let Some(copy) = self.copies.get(&key).filter(|copy| copy.is_usable()) {
            return copy.clone();
        }
        let place = self.scratch.place(&batch.to_string());
        let copy = Workdir::make(place, bundle.map(|bundle| downloads.get(bundle)));
        self.copies.insert(key, copy.clone());
        copy
    }

    pub fn discard(&mut self, batch: BatchId) {
        self.copies.retain(|(owner, _), _| *owner != batch);
    }

    pub fn batches(&self) -> Vec<BatchId> {
        self.copies.keys().map(|(batch, _)| *batch).collect::<BTreeSet<_>>().into_iter().collect()
    }
}

impl Workdir {
    fn make(place: Place, download: Option<Arc<Download>>) -> Self {
        let (sender, made) = watch::channel(None);
        let workdir = Self { place: Arc::new(place), download, made };
        let (place, download) = (workdir.place.clone(), workdir.download.clone());
        tokio::spawn(async move {
            tokio::select! {
                outcome = fill(place, download) => drop(sender.send(Some(outcome))),
                () = sender.closed() => {}
            }
        });
        workdir
    }

    pub async fn ready(&mut self) -> Result<&Path, String> {
        let made = self.made.wait_for(Option::is_some).await.ok().and_then(|made| made.clone());
        made.unwrap_or_else(|| Err("the working folder was not made".to_owned()))?;
        Ok(&self.place.path)
    }

    pub fn awaits_download(&self) -> bool {
        self.download.as_ref().is_some_and(|download| download.is_under_way())
    }

    /// A job can delete the folder that it runs in.
    fn is_usable(&self) -> bool {
        self.made.borrow().as_ref().is_none_or(|made| made.is_ok() && self.place.path.is_dir())
    }
}

async fn fill(place: Arc<Place>, download: Option<Arc<Download>>) -> Result<(), String> {
    const DOING: &str = "make the working folder";
    let Some(download) = download else {
        return fs::create_dir(&place.path).map_err(|error| trouble::with_file(DOING, &error));
    };
    let archive = download.arrived().await?.to_owned();
    let unpacked = tokio::task::spawn_blocking(move || unpack_workdir(&archive, &place.path)).await;
    let unpacked = unpacked.map_err(|error| trouble::with_file(DOING, &error.into()))?;
    unpacked.map_err(|error| trouble::with_archive(DOING, &error))
}
