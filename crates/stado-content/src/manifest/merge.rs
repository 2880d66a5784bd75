//! Applies one writer's changes to a folder that others may have changed too.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::{Entry, Kind, Manifest, Tree};
use crate::chunk::MIN_CHUNK_BYTES;

/// With the longest label, a name stays within the 255 bytes that file systems allow.
const MAX_KEPT_NAME_CHARS: usize = 48;

pub struct Merge<'a> {
    /// What the writer started from.
    pub base: &'a Manifest,
    /// What it has made of that.
    pub ours: &'a Manifest,
    /// What the folder has now.
    pub theirs: &'a Manifest,
}

/// A path that both have changed. It keeps their version.
#[derive(Debug, Clone, PartialEq)]
pub struct Conflict {
    pub path: PathBuf,
    /// Where our version is. None if we had deleted it.
    pub copy: Option<PathBuf>,
}

impl<'a> Merge<'a> {
    /// Our and their versions of the small files that both have written. Only their bytes can tell
    /// whether they differ.
    pub fn undecided(&self) -> impl Iterator<Item = (&'a Entry, &'a Entry)> {
        let is_small = |entry: &Entry| matches!(entry.kind, Kind::File { bytes, .. } if bytes < MIN_CHUNK_BYTES as u64);
        self.written().filter_map(move |ours| {
            let theirs = self.theirs.get(&ours.path)?;
            let may_be_equal = is_small(ours) && is_small(theirs) && ours.bytes() == theirs.bytes();
            (may_be_equal && !self.is_as_in(self.base, theirs) && !self.is_as_in(self.ours, theirs))
                .then_some((ours, theirs))
        })
    }

    /// `equal` has the [undecided](Self::undecided) files that do not differ. `label` goes in the
    /// names of our versions of conflicting files.
    pub fn run(&self, equal: &HashSet<PathBuf>, label: &str) -> (Manifest, Vec<Conflict>) {
        let mut tree = Tree::of(self.theirs);
        let mut conflicts = Vec::new();
        for old in self.base.entries().iter().rev() {
            let ours = self.ours.get(&old.path);
            let is_gone = ours.is_none_or(|ours| ours.is_folder() != old.is_folder());
            match self.theirs.get(&old.path).filter(|_| is_gone) {
                Some(theirs) if self.is_as_in(self.base, theirs) => tree.remove(&old.path),
                Some(_) if ours.is_none() => {
                    conflicts.push(Conflict { path: old.path.clone(), copy: None });
                }
                _ => {}
            }
        }
        for ours in self.written().filter(|ours| !equal.contains(&ours.path)) {
            let is_in_the_way = |(_, theirs): (_, &Entry)| {
                theirs.is_folder() != ours.is_folder()
                    || !(theirs.is_folder()
                        || self.is_as_in(self.base, theirs)
                        || self.is_as_in(self.ours, theirs))
            };
            let own_path = tree.get(&ours.path).is_some_and(is_in_the_way).then_some(&*ours.path);
            let mut path = ours.path.clone();
            if let Some(taken) = tree.file_above(&ours.path).or(own_path) {
                let copy = copy_name(taken, label);
                path = copy.iter().chain(ours.path.iter().skip(taken.iter().count())).collect();
                if conflicts.last().is_none_or(|last| last.path != taken) {
                    conflicts.push(Conflict { path: taken.to_owned(), copy: Some(copy) });
                }
            }
            tree.insert(path, self.ours, ours);
        }
        (tree.finish(), conflicts)
    }

    /// The entries that we have added or changed.
    fn written(&self) -> impl Iterator<Item = &'a Entry> + use<'a> {
        let Self { base, ours, .. } = *self;
        ours.entries().iter().filter(move |new| {
            base.get(&new.path).is_none_or(|old| {
                let is_touched = !new.is_folder() && old.modified != new.modified;
                is_touched || old.mode != new.mode || base.content_key(old) != ours.content_key(new)
            })
        })
    }

    /// Whether their entry has the content that `other` has at its path.
    fn is_as_in(&self, other: &Manifest, theirs: &Entry) -> bool {
        let key = self.theirs.content_key(theirs);
        other.get(&theirs.path).is_some_and(|entry| other.content_key(entry) == key)
    }
}

/// `a/b.txt` becomes `a/b.conflict-LABEL.txt`.
fn copy_name(path: &Path, label: &str) -> PathBuf {
    let name = path.file_name().unwrap_or_default();
    let mut copy = OsString::new();
    if name.len() > 4 * MAX_KEPT_NAME_CHARS {
        let start = String::from_iter(name.to_string_lossy().chars().take(MAX_KEPT_NAME_CHARS));
        let hash = crate::chunk::hash(name.as_encoded_bytes()).to_string();
        copy.push(format!("{start}-{}.conflict-{label}", &hash[..8]));
    } else {
        copy.push(path.file_stem().unwrap_or_default());
        copy.push(format!(".conflict-{label}"));
        copy.extend(path.extension().into_iter().flat_map(|it| [".".as_ref(), it]));
    }
    path.with_file_name(copy)
}
