//! Atomic, durable replacement of a small file, safe against crashes and concurrent writers.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

/// An exclusive lock for replacing a file, released when dropped. Readers need no lock.
pub struct Lock {
    /// The lock is on the folder: a lock on the file would stay with the copy that gets replaced.
    folder: File,
    path: PathBuf,
}

impl Lock {
    /// Waits for other writers. `path` need not exist, but its folder must. A symlink is
    /// followed, so that it stays a symlink.
    pub fn acquire(path: &Path) -> io::Result<Self> {
        let path = if path.is_symlink() { fs::canonicalize(path)? } else { path.to_owned() };
        let folder = File::open(folder_of(&path))?;
        folder.lock()?;
        Ok(Self { folder, path })
    }

    /// Replaces the file atomically and durably. It keeps its permissions, or starts owner-only.
    pub fn replace(&self, bytes: &[u8]) -> io::Result<()> {
        let mut temporary = NamedTempFile::new_in(folder_of(&self.path))?;
        if let Ok(existing) = fs::metadata(&self.path) {
            temporary.as_file().set_permissions(existing.permissions())?;
        }
        temporary.write_all(bytes)?;
        temporary.as_file().sync_all()?;
        temporary.persist(&self.path)?;
        self.folder.sync_all()
    }
}

/// The file's bytes, or none if it does not exist.
pub fn read(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}
