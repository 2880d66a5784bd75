//! Finds what a job has changed in a mount, without reading its files. Everything here blocks.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use stado_content::Manifest;

use crate::data::cache::Replica;
use crate::data::cache::scan::{self, Scanned};
use crate::data::checkpoint::is_text;

/// A file that changed more recently may be opened again at once.
const SETTLE_TIME: Duration = Duration::from_secs(1);

/// What the mount's source has of this copy.
#[derive(Clone)]
pub(super) struct Synced {
    pub manifest: Arc<Manifest>,
    /// The stamps of the entries that are as the manifest says.
    pub stamps: Arc<[u64]>,
}

/// The files of a mount that a running job has open for writing.
pub(super) struct Activity(HashSet<PathBuf>);

pub(super) struct Changes {
    pub root: PathBuf,
    /// The new and changed files, folders and symlinks that are ready to be saved.
    pub written: HashSet<PathBuf>,
    pub deleted: HashSet<PathBuf>,
    /// The entries that are as the source has them, or that are written.
    current: Vec<Scanned>,
}

impl Synced {
    pub fn of(replica: &Replica) -> io::Result<Self> {
        let (manifest, stamps) = replica.state().ok_or(io::ErrorKind::InvalidData)?;
        Ok(Self { manifest: manifest.into(), stamps: stamps.into() })
    }
}

impl Activity {
    /// `roots` are the paths by which a job can reach the mount.
    pub fn new(open_files: &[PathBuf], roots: &[&Path]) -> Self {
        let name = |file: &PathBuf| {
            roots.iter().find_map(|root| Some(file.strip_prefix(root).ok()?.to_owned()))
        };
        Self(open_files.iter().filter_map(name).collect())
    }

    /// Any prefix of a text file is useful.
    fn is_writing(&self, root: &Path, name: &Path) -> bool {
        let age = || root.join(name).symlink_metadata().ok()?.modified().ok()?.elapsed().ok();
        !is_text(name) && (self.0.contains(name) || age().is_some_and(|age| age < SETTLE_TIME))
    }
}

impl Changes {
    /// `activity` is None once the job has ended.
    pub fn find(root: PathBuf, synced: &Synced, activity: Option<&Activity>) -> io::Result<Self> {
        // A mount that is gone must not look as if the job had emptied it.
        if !root.symlink_metadata()?.is_dir() {
            return Err(io::ErrorKind::NotADirectory.into());
        }
        let stamps: HashSet<_> = synced.stamps.iter().collect();
        let mut current = scan::scan(&root)?;
        let present: HashSet<_> = current.iter().map(|it| &*it.name).collect();
        let old = synced.manifest.entries().iter().map(|entry| &entry.path);
        let mut deleted: HashSet<_> = old.filter(|it| !present.contains(&***it)).cloned().collect();
        let is_unfinished = |it: &mut Scanned| {
            !it.is_folder
                && !stamps.contains(&it.stamp)
                && activity.is_some_and(|activity| activity.is_writing(&root, &it.name))
        };
        // A deleted file may be what an unfinished one is to replace.
        if current.extract_if(.., is_unfinished).count() > 0 {
            deleted.clear();
        }
        let written = current.iter().filter(|it| !stamps.contains(&it.stamp));
        let written = written.map(|it| it.name.clone()).collect();
        Ok(Self { root, written, deleted, current })
    }

    pub fn is_empty(&self) -> bool {
        self.written.is_empty() && self.deleted.is_empty()
    }

    pub fn written_entries(&self) -> impl Iterator<Item = &Scanned> {
        self.current.iter().filter(|it| self.written.contains(&it.name))
    }

    /// The stamps once all is saved, except for the files in `unsaved`.
    pub fn stamps_without(&self, unsaved: &HashSet<PathBuf>) -> Arc<[u64]> {
        self.current.iter().filter(|it| !unsaved.contains(&it.name)).map(|it| it.stamp).collect()
    }
}
