//! Records where a working folder came from, so that a rerun can tell whether it has changed.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use stado_content::{Listing, MAX_WORKDIR, list_workdir};
use stado_model::WorkdirSource;
use stado_protocol::BatchStatus;

use crate::results::{DEFAULT_ROOT, has_results_of};

/// None if the folder's path is not UTF-8, which JSON cannot represent. This reads the disk.
pub fn source_of(listing: &Listing, folder: &Path, excluded: &[PathBuf]) -> Option<WorkdirSource> {
    let absolute = |path: &Path| {
        let path = path.canonicalize().or_else(|_| std::path::absolute(path)).ok()?;
        path.to_str().is_some().then_some(path)
    };
    let excluded: BTreeSet<_> = excluded.iter().filter_map(|path| absolute(path)).collect();
    Some(WorkdirSource {
        path: absolute(folder)?,
        digest: listing.fingerprint(Path::new(DEFAULT_ROOT)),
        excluded: excluded.into_iter().collect(),
    })
}

/// Also excludes the results that were fetched into the folder, which do not count as a change.
pub fn source_without_results(batch: &BatchStatus) -> Option<WorkdirSource> {
    let mut source = batch.source.clone()?;
    let children = source.path.read_dir().into_iter().flatten().flatten().map(|it| it.path());
    source.excluded.extend(children.filter(|child| has_results_of(child, batch.lineage)));
    Some(source)
}

/// Whether a submit would now send different files. False if the folder is not on this computer.
pub async fn has_changed(source: &WorkdirSource) -> bool {
    let WorkdirSource { path, digest, excluded } = source.clone();
    let compare = move || match list_workdir(&path, &excluded, MAX_WORKDIR) {
        Ok(listing) => listing.fingerprint(Path::new(DEFAULT_ROOT)) != digest,
        Err(_) => path.read_dir().is_ok(),
    };
    tokio::task::spawn_blocking(compare).await.unwrap_or(false)
}
