//! File checks that the listing of working folders and of inputs share.

use std::ffi::OsStr;
use std::fs::Metadata;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::error::{ArchiveError, reading};

/// Resolves `paths`, and keeps the ones below `dir`.
pub(super) fn resolve_below(dir: &Path, paths: &[PathBuf]) -> Vec<PathBuf> {
    let real = paths.iter().filter_map(|path| path.canonicalize().ok());
    real.filter(|path| path.starts_with(dir) && path != dir).collect()
}

pub(super) fn is_env_file(name: &OsStr, metadata: &Metadata) -> bool {
    !metadata.is_dir() && (name == ".env" || name.as_encoded_bytes().starts_with(b".env."))
}

/// Returns `None` if another program has deleted `path`, or replaced it with another type of file.
pub(super) fn unless_gone<T>(path: &Path, read: io::Result<T>) -> Result<Option<T>, ArchiveError> {
    use ErrorKind::{InvalidInput, NotADirectory, NotFound, StaleNetworkFileHandle};
    match read.map_err(|error| (error.kind(), error)) {
        Ok(value) => Ok(Some(value)),
        Err((NotFound | NotADirectory | InvalidInput | StaleNetworkFileHandle, _)) => Ok(None),
        Err((_, error)) => Err(reading(path)(error)),
    }
}
