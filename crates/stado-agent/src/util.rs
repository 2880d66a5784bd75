//! Small helpers for locks, files, warnings, hashes and random names.

use std::fs::{self, DirEntry};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::io;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde::Serialize;
use serde::de::DeserializeOwned;
use walkdir::WalkDir;

/// Locks `mutex` even if it is poisoned: a panic in one attempt must not stop the others.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The readable entries of `dir`. There are none if it cannot be listed.
pub fn dir_entries<P: AsRef<Path>>(dir: P) -> impl Iterator<Item = DirEntry> + use<P> {
    fs::read_dir(dir).into_iter().flatten().flatten()
}

/// Lists `path` and everything below it, without following symlinks.
pub fn walk(path: &Path) -> WalkDir {
    WalkDir::new(path).follow_root_links(false)
}

/// Returns `None` if the file is missing or damaged.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

/// Replaces the file atomically, without a sync.
pub fn write_json(path: &Path, value: &impl Serialize) -> io::Result<()> {
    let draft = path.with_extension("new");
    fs::write(&draft, serde_json::to_vec(value)?)?;
    fs::rename(draft, path)
}

/// Logs the failure of a write that the agent can continue without.
pub fn warn_if_unwritten(path: &Path, written: io::Result<()>) {
    if let Err(error) = written {
        tracing::warn!("cannot write {}: {error}", path.display());
    }
}

/// Logs `warning`, unless it repeats the `last` one.
pub fn warn_once(warning: String, last: &mut String) {
    if warning != *last {
        tracing::warn!("{warning}");
        *last = warning;
    }
}

/// A hash to compare with another from the same run of the agent.
pub fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

pub fn random_hex<const BYTES: usize>() -> io::Result<String> {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).map_err(io::Error::other)?;
    Ok(hex::encode(bytes))
}
