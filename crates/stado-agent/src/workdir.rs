//! Working folders: one copy for all the jobs of a batch.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use stado_api::archive::unpack_workdir;
use stado_model::{BatchId, JobSpec};
use tokio::sync::watch;

use crate::download::{Download, Downloads};
use crate::prepared::{self, CopyId, FOLDER, Progress, Setup};
use crate::scratch::{Place, Scratch};
use crate::trouble;

pub struct Workdirs {
    scratch: Scratch,
    /// Where the copies that have a setup are.
    prepared: PathBuf,
    copies: BTreeMap<CopyId, Workdir>,
}

/// A hold on a working folder, which is deleted when the last one is dropped.
#[derive(Clone)]
pub struct Workdir {
    place: Arc<Place>,
    path: PathBuf,
    pub setup: Option<Arc<Setup>>,
    /// Kept for other batches that were submitted from the same folder.
    download: Option<Arc<Download>>,
    made: watch::Receiver<Option<Result<(), String>>>,
}

impl Workdirs {
    pub fn new(scratch: Scratch, prepared: PathBuf) -> Self {
        let restored = prepared::restore(&prepared, &scratch).into_iter();
        let copies = restored.map(|(id, place)| {
            let made = watch::channel(Some(Ok(()))).1;
            (id.clone(), Workdir::new(id, place, Progress::Done, made))
        });
        Self { copies: copies.collect(), scratch, prepared }
    }

    pub fn get(&mut self, batch: BatchId, spec: &JobSpec, downloads: &mut Downloads) -> Workdir {
        let id = CopyId::of(batch, spec);
        if let Some(copy) = self.copies.get(&id).filter(|copy| copy.is_usable()) {
            return copy.clone();
        }
        let place = match id.setup {
            Some(_) => self.scratch.place_in(&self.prepared, &batch.to_string()),
            None => self.scratch.place(&batch.to_string()),
        };
        let download = spec.bundle.as_ref().map(|bundle| downloads.get(bundle));
        let copy = Workdir::make(id.clone(), place, download);
        self.copies.insert(id, copy.clone());
        copy
    }

    pub fn discard(&mut self, batch: BatchId) {
        let discarded = self.copies.extract_if(.., |id, _| id.batch == batch);
        discarded.filter_map(|(_, copy)| copy.setup).for_each(|setup| setup.unmark());
    }

    /// For an agent that will not be back. The rest goes with the scratch folder.
    pub fn discard_prepared(&mut self) {
        let with_setup = self.copies.values().filter(|copy| copy.setup.is_some());
        with_setup.for_each(|copy| self.scratch.throw_away(&copy.place.path));
    }

    pub fn batches(&self) -> Vec<BatchId> {
        self.copies.keys().map(|id| id.batch).collect::<BTreeSet<_>>().into_iter().collect()
    }
}

/// The next run of the agent takes over the copies that are set up.
impl Drop for Workdirs {
    fn drop(&mut self) {
        let is_set_up = |copy: &&Workdir| copy.setup.as_ref().is_some_and(|it| it.is_marked());
        self.copies.values().filter(is_set_up).for_each(|copy| copy.place.spare());
    }
}

impl Workdir {
    fn new(
        id: CopyId,
        place: Place,
        progress: Progress,
        made: watch::Receiver<Option<Result<(), String>>>,
    ) -> Self {
        let setup = id.setup.is_some().then(|| Arc::new(Setup::new(id, &place, progress)));
        let path = if setup.is_some() { place.path.join(FOLDER) } else { place.path.clone() };
        Self { place: Arc::new(place), path, setup, download: None, made }
    }

    fn make(id: CopyId, place: Place, download: Option<Arc<Download>>) -> Self {
        let (sender, made) = watch::channel(None);
        let workdir = Self { download, ..Self::new(id, place, Progress::ToDo, made) };
        let Self { place, path, download, .. } = workdir.clone();
        tokio::spawn(async move {
            tokio::select! {
                outcome = fill(place, path, download) => drop(sender.send(Some(outcome))),
                () = sender.closed() => {}
            }
        });
        workdir
    }

    pub async fn ready(&mut self) -> Result<&Path, String> {
        let made = self.made.wait_for(Option::is_some).await.ok().and_then(|made| made.clone());
        made.unwrap_or_else(|| Err("the working folder was not made".to_owned()))?;
        Ok(&self.path)
    }

    pub fn awaits_download(&self) -> bool {
        self.download.as_ref().is_some_and(|download| download.is_under_way())
    }

    /// A job can delete the folder that it runs in.
    fn is_usable(&self) -> bool {
        self.made.borrow().as_ref().is_none_or(|made| made.is_ok() && self.path.is_dir())
    }
}

async fn fill(
    place: Arc<Place>,
    path: PathBuf,
    download: Option<Arc<Download>>,
) -> Result<(), String> {
    const DOING: &str = "make the working folder";
    let Some(download) = download else {
        return fs::create_dir_all(path).map_err(|error| trouble::with_file(DOING, &error));
    };
    let archive = download.arrived().await?.to_owned();
    let unpacked = tokio::task::spawn_blocking(move || {
        // It must not be deleted while it is still being filled.
        let _held = place;
        unpack_workdir(&archive, &path)
    });
    let unpacked = unpacked.await.map_err(|error| trouble::with_file(DOING, &error.into()))?;
    unpacked.map_err(|error| trouble::with_archive(DOING, &error))
}
