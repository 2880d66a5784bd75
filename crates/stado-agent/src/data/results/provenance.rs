//! Distinguishes the files that a job created from those that it was given or downloaded.

use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::data::results::SkipReason;
use crate::data::workdir::is_environment;

const CACHE_NAMES: [&str; 4] = [".cache", ".mypy_cache", ".pytest_cache", ".ruff_cache"];

#[derive(Clone)]
pub struct Provenance {
    /// Shortly before the job started.
    pub started: SystemTime,
    pub inputs: PathBuf,
    /// The machine's cache, and the folders that the job's variables name as caches.
    pub caches: Vec<PathBuf>,
    /// Folders that were empty when the job started.
    pub own: Vec<PathBuf>,
}

impl Provenance {
    /// Why a folder is left out even if the job wrote in it.
    pub fn exclusion(&self, folder: &Path) -> Option<SkipReason> {
        if is_environment(folder) {
            Some(SkipReason::Packages)
        } else if folder.ends_with(".git") {
            Some(SkipReason::GitHistory)
        } else if self.caches.iter().any(|cache| cache == folder)
            || CACHE_NAMES.iter().any(|name| folder.ends_with(name))
            || folder.join("CACHEDIR.TAG").exists()
        {
            Some(SkipReason::Cache)
        } else {
            None
        }
    }

    /// Checks the real path of a symlink's target. The error is why the symlink is not followed.
    pub fn check_target(&self, target: &Path, metadata: &Metadata) -> Result<(), SkipReason> {
        if self.own.iter().any(|own| target.starts_with(own)) {
            return Ok(());
        } else if target.starts_with(&self.inputs) {
            return Err(SkipReason::LinkToInput);
        }
        // The agent's own folder may be under `.cache`.
        let is_shared = |folder: &&Path| !self.own.iter().any(|own| own.starts_with(folder));
        if target.ancestors().filter(is_shared).any(|folder| self.exclusion(folder).is_some()) {
            return Err(SkipReason::LinkToCache);
        }
        let made = metadata.created().or_else(|_| metadata.modified());
        let is_new = made.is_ok_and(|made| made >= self.started);
        if is_new { Ok(()) } else { Err(SkipReason::LinkToExisting) }
    }
}
