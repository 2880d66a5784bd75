//! What can be told of a checkpoint folder from outside the job that writes it. All of it blocks.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::linux;

/// A folder's state. Any write, rename or deletion in it gives another.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Survey {
    digest: u64,
    pub bytes: u64,
}

impl Survey {
    /// None if it holds no file.
    pub fn of(dir: &Path) -> Option<Self> {
        let (mut survey, mut has_file) = (Self { digest: 0, bytes: 0 }, false);
        let mut folders = vec![dir.to_owned()];
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                let (path, mut hasher) = (entry.path(), DefaultHasher::new());
                path.hash(&mut hasher);
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    folders.push(path);
                } else if let Some(file) = fs::metadata(path).ok().filter(|file| file.is_file()) {
                    // Unlike the time of modification, a program cannot set this one.
                    (file.ino(), file.len(), file.ctime(), file.ctime_nsec()).hash(&mut hasher);
                    (survey.bytes, has_file) = (survey.bytes.saturating_add(file.len()), true);
                }
                // A sum, since entries come in no set order.
                survey.digest = survey.digest.wrapping_add(hasher.finish());
            }
        }
        has_file.then_some(survey)
    }
}

/// A file in `dir` that a job has open for writing, by its name there.
pub fn open_for_writing(dir: &Path) -> Option<PathBuf> {
    let processes = linux::with_descendants(linux::children(rustix::process::getpid()));
    let files = processes.iter().flat_map(linux::Process::files_open_for_writing);
    // A deleted file is still listed, and is no part of the folder.
    let is_there = |file: &PathBuf| file.starts_with(dir) && file.exists();
    Some(files.filter(is_there).min()?.strip_prefix(dir).ok()?.to_owned())
}

/// Quick enough for any thread.
pub fn is_empty(dir: &Path) -> bool {
    let is_missing = |error: io::Error| error.kind() == ErrorKind::NotFound;
    fs::read_dir(dir).map_or_else(is_missing, |mut entries| entries.next().is_none())
}
