//! Combines the entries of several manifests.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::path::{Path, PathBuf};

use super::{Builder, Entry, Kind, Manifest};

/// A folder whose entries come from other manifests. It always makes a valid manifest.
#[derive(Default)]
pub struct Tree<'a>(BTreeMap<PathBuf, (&'a Manifest, Entry)>);

impl<'a> Tree<'a> {
    pub fn of(manifest: &'a Manifest) -> Self {
        let entries = manifest.entries().iter();
        Self(entries.map(|entry| (entry.path.clone(), (manifest, entry.clone()))).collect())
    }

    pub fn get(&self, path: &Path) -> Option<(&'a Manifest, &Entry)> {
        self.0.get(path).map(|(from, entry)| (*from, entry))
    }

    /// Adds an entry of `from` at `path`, in place of whatever is in its way.
    pub fn insert(&mut self, path: PathBuf, from: &'a Manifest, entry: &Entry) {
        for parent in path.ancestors().skip(1).filter(|it| !it.as_os_str().is_empty()) {
            if self.get(parent).is_some_and(|(_, entry)| entry.is_folder()) {
                break;
            }
            let path = parent.to_owned();
            let folder = Entry { path, kind: Kind::Folder, mode: 0o755, modified: None };
            self.0.insert(parent.to_owned(), (from, folder));
        }
        while let Some(child) = self.first_below(&path).filter(|_| !entry.is_folder()) {
            self.0.remove(&child.to_owned());
        }
        self.0.insert(path.clone(), (from, Entry { path, ..entry.clone() }));
    }

    /// Adds all of `from` below `folder`.
    pub fn insert_all(&mut self, folder: &Path, from: &'a Manifest) {
        for entry in from.entries() {
            self.insert(entry.path_in(folder), from, entry);
        }
    }

    /// Does nothing to a folder that is not empty.
    pub fn remove(&mut self, path: &Path) {
        if self.first_below(path).is_none() {
            self.0.remove(path);
        }
    }

    /// The file or symlink that is where one of the folders of `path` should be.
    pub fn file_above<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        path.ancestors().skip(1).find(|it| self.get(it).is_some_and(|(_, it)| !it.is_folder()))
    }

    pub fn finish(self) -> Manifest {
        let mut builder = Builder::default();
        self.add_to(&mut builder);
        builder.finish()
    }

    pub fn add_to(self, builder: &mut Builder) {
        for (from, entry) in self.0.into_values() {
            builder.add(from, entry);
        }
    }

    fn first_below(&self, path: &Path) -> Option<&Path> {
        let (next, _) = self.0.range::<Path, _>((Excluded(path), Unbounded)).next()?;
        next.starts_with(path).then_some(next)
    }
}
