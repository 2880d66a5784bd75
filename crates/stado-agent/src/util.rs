//! Small helpers for locks, files and random names.

use std::fs::{self, DirEntry, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks `mutex` even if it is poisoned: a panic in one attempt must not stop the others.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The readable entries of `dir`. There are none if it cannot be listed.
pub fn dir_entries<P: AsRef<Path>>(dir: P) -> impl Iterator<Item = DirEntry> + use<P> {
    fs::read_dir(dir).into_iter().flatten().flatten()
}

/// `path` and everything readable below it, without following links.
pub fn walk(path: &Path) -> impl Iterator<Item = (PathBuf, Metadata)> {
    let mut pending = vec![path.to_owned()];
    std::iter::from_fn(move || {
        loop {
            let path = pending.pop()?;
            if let Ok(metadata) = path.symlink_metadata() {
                if metadata.is_dir() {
                    pending.extend(dir_entries(&path).map(|entry| entry.path()));
                }
                return Some((path, metadata));
            }
        }
    })
}

/// Logs the failure of a write that the agent can continue without.
pub fn warn_if_unwritten(path: &Path, written: io::Result<()>) {
    if let Err(error) = written {
        tracing::warn!("cannot write {}: {error}", path.display());
    }
}

pub fn random_hex<const BYTES: usize>() -> io::Result<String> {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).map_err(io::Error::other)?;
    Ok(hex::encode(bytes))
}
