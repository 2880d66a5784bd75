//! What a job returns: the files of `$STADO_OUTPUT_DIR`, and those that it wrote in its working
//! folder. Everything here blocks.

mod selection;
pub mod summary;

use std::fs::Metadata;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use stado_content::{ArchiveError, Destination, Output, Source, pack_outputs};
use stado_core::Size;
use stado_model::{LeftBehind, Outcome, Report, ResultSummary};

pub use self::summary::SkipReason;
use crate::data::scratch;
use crate::data::workdir::is_environment;
use crate::os;

/// Where the files of `$STADO_CHECKPOINT_DIR` go in the results.
pub const CHECKPOINT_FOLDER: &str = "checkpoint";
const CACHE_NAMES: [&str; 4] = [".cache", ".mypy_cache", ".pytest_cache", ".ruff_cache"];

/// Where a job that has ended left its files.
pub struct Sources {
    pub provenance: Provenance,
    pub outputs: PathBuf,
    pub written: WrittenFiles,
    pub checkpoint: Option<CheckpointFiles>,
}

/// What a job wrote in and around its working folder.
#[derive(Default)]
pub struct WrittenFiles {
    /// The folder around the working folder. The other paths are relative to it.
    pub root: PathBuf,
    pub workdir: PathBuf,
    /// The new and changed files and folders, sorted.
    pub paths: Vec<PathBuf>,
}

pub struct CheckpointFiles {
    pub dir: PathBuf,
    /// The folder that `--checkpoint` names.
    pub name: Option<String>,
    /// The files of the stored checkpoint, if it is returned in place of the folder.
    pub stored: Option<Vec<(PathBuf, u64)>>,
}

pub struct Plan {
    outputs: Vec<Output>,
    pub summary: ResultSummary,
}

impl Plan {
    /// If not everything fits the limit or the disk, the smallest files are packed, and a job that
    /// succeeded is rejected. No archive is written if there is no file.
    pub fn pack(self, mut outcome: Outcome, to: &Destination) -> Result<Report, ArchiveError> {
        let Self { mut outputs, mut summary } = self;
        let mut packed = pack(&outputs, to);
        if let Some((room, reason)) = packed.as_ref().err().and_then(|it| size_limit(it, to)) {
            if outcome == Outcome::Exited(0) {
                let total = Size::bytes(outputs.iter().map(Output::bytes).sum());
                outcome =
                    Outcome::Rejected(format!("its results come to {total}, which is {reason}"));
            }
            let left = keep_smallest(&mut outputs, room, &reason);
            summary::add_left_behind(&mut summary, left);
            summary.largest = summary::largest(outputs.iter().map(|it| (&*it.name, it.bytes())));
            packed = pack(&outputs, to);
        }
        let (output_bytes, unreadable) = packed?;
        summary::add_left_behind(&mut summary, unreadable);
        Ok(Report { output_bytes, summary, ..Report::new(outcome) })
    }
}

fn pack(outputs: &[Output], to: &Destination) -> Result<(u64, Vec<LeftBehind>), ArchiveError> {
    if outputs.is_empty() {
        return Ok((0, Vec::new()));
    }
    let (bytes, unreadable) =
        pack_outputs(outputs, to).inspect_err(|_| scratch::delete(to.path))?;
    let unreadable = unreadable.into_iter().map(|(output, error)| {
        summary::left_behind(&output.name, false, output.bytes(), error.into())
    });
    Ok((bytes, unreadable.collect()))
}

/// How large an archive can be, and why, if `error` means that it was too large.
fn size_limit(error: &ArchiveError, to: &Destination) -> Option<(u64, SkipReason)> {
    let free = os::disk_space(to.path.parent()?).map_or(0, |disk| disk.free.as_mib() << 20);
    match error.write_failure()? {
        ErrorKind::FileTooLarge => {
            Some((to.max_bytes, SkipReason::OverLimit(Size::bytes(to.max_bytes))))
        }
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
            Some((free.min(to.max_bytes) / 10 * 9, SkipReason::DiskFull))
        }
        _ => None,
    }
}

/// Keeps the smallest files that fit in `room`, and returns those that were removed.
fn keep_smallest(outputs: &mut Vec<Output>, mut room: u64, reason: &SkipReason) -> Vec<LeftBehind> {
    outputs.retain(|output| !matches!(output.source, Source::Folder(_)));
    outputs.sort_by_key(Output::bytes);
    let mut left = Vec::new();
    for output in std::mem::take(outputs) {
        if let Some(rest) = room.checked_sub(output.max_packed_bytes()) {
            room = rest;
            outputs.push(output);
        } else {
            left.push(summary::left_behind(&output.name, false, output.bytes(), reason.clone()));
        }
    }
    left
}

/// Distinguishes the files that a job created from those that it was given or downloaded.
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
