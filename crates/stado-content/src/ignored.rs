//! Finds the large files and folders that ignore rules left out, since a job may need them.

use std::collections::HashSet;
use std::fs::{self, DirEntry};
use std::path::{Path, PathBuf};

use crate::listing::{Listing, resolve_below};

const LARGE_BYTES: u64 = 50 << 20;
/// Counting stops here, so that a folder of a million files costs no more than this.
const LARGE_ENTRY_COUNT: usize = 2_000;
const MAX_LISTED: usize = 8;

impl Listing {
    /// Paths relative to the folder. `data/*` stands for many entries of `data` that are large only
    /// together. What is in `exclude` was left out on purpose.
    pub fn large_and_ignored(&self, exclude: &[PathBuf]) -> Vec<PathBuf> {
        let kept = self.entries.iter().map(|entry| self.root.join(&entry.name));
        let known: HashSet<_> = kept.chain(resolve_below(&self.root, exclude)).collect();
        let folders = self.entries.iter().filter(|entry| entry.is_folder());
        let mut large = Vec::new();
        for folder in [Path::new("")].into_iter().chain(folders.map(|entry| entry.name.as_path())) {
            let ignored = children(&self.root.join(folder))
                .filter(|child| child.file_name() != ".git" && !known.contains(&child.path()));
            let mut rest = TreeSize::default();
            for child in ignored {
                let mut size = TreeSize::default();
                size.add(&child);
                if size.is_large() {
                    large.push(folder.join(child.file_name()));
                } else {
                    rest.entries += size.entries;
                    rest.bytes += size.bytes;
                    large.extend(rest.is_large().then(|| folder.join("*")));
                }
                if large.len() >= MAX_LISTED {
                    return large;
                } else if rest.is_large() {
                    break;
                }
            }
        }
        large.sort();
        large
    }
}

#[derive(Default)]
struct TreeSize {
    entries: usize,
    bytes: u64,
}

impl TreeSize {
    fn add(&mut self, entry: &DirEntry) {
        let Ok(metadata) = entry.metadata() else { return };
        self.entries += 1;
        self.bytes = self.bytes.saturating_add(metadata.len());
        if metadata.is_dir() {
            for child in children(&entry.path()) {
                if self.is_large() {
                    return;
                }
                self.add(&child);
            }
        }
    }

    fn is_large(&self) -> bool {
        self.entries >= LARGE_ENTRY_COUNT || self.bytes >= LARGE_BYTES
    }
}

fn children(folder: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}
