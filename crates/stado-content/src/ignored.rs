//! The large things that the ignore rules kept out of a working folder, which a job may miss.

use std::collections::HashSet;
use std::fs::{self, DirEntry};
use std::path::{Path, PathBuf};

use super::parts::Listing;
use super::workdir::below;

const LARGE_BYTES: u64 = 50 << 20;
/// Counting stops here, so that a folder of a million files costs no more than this.
const MANY_ENTRIES: usize = 2_000;
const MOST_NAMED: usize = 8;

impl Listing {
    /// Paths relative to the folder. `data/*` stands for many things in `data` that are large only
    /// together. What is in `exclude` was left out on purpose.
    pub fn large_and_ignored(&self, exclude: &[PathBuf]) -> Vec<PathBuf> {
        let kept = self.entries.iter().map(|entry| self.root.join(&entry.name));
        let known: HashSet<_> = kept.chain(below(&self.root, exclude)).collect();
        let folders = self.entries.iter().filter(|entry| entry.is_folder());
        let mut large = Vec::new();
        for folder in [Path::new("")].into_iter().chain(folders.map(|entry| entry.name.as_path())) {
            let ignored = children(&self.root.join(folder))
                .filter(|child| child.file_name() != ".git" && !known.contains(&child.path()));
            let mut rest = Tally::default();
            for child in ignored {
                let tally = Tally::of(&child);
                if tally.is_large() {
                    large.push(folder.join(child.file_name()));
                } else {
                    rest = Tally(rest.0 + tally.0, rest.1 + tally.1);
                    large.extend(rest.is_large().then(|| folder.join("*")));
                }
                if large.len() >= MOST_NAMED {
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

/// Entries, and their bytes.
#[derive(Default)]
struct Tally(usize, u64);

impl Tally {
    fn of(entry: &DirEntry) -> Self {
        let mut tally = Self::default();
        tally.add(entry);
        tally
    }

    fn add(&mut self, entry: &DirEntry) {
        let Ok(metadata) = entry.metadata() else { return };
        *self = Self(self.0 + 1, self.1.saturating_add(metadata.len()));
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
        self.0 >= MANY_ENTRIES || self.1 >= LARGE_BYTES
    }
}

fn children(folder: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}
