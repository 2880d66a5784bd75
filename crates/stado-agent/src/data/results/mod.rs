//! What a job returns: the files of `$STADO_OUTPUT_DIR`, and those that it wrote in its working
//! folder. Everything here blocks.

mod keep;
mod selection;
pub mod summary;

use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use stado_content::{Output, Source};
use stado_core::Size;
use stado_model::{LeftBehind, Outcome, Report, ResultSummary};

pub use self::keep::link_tree;
pub use self::summary::SkipReason;
use crate::data::scratch;
use crate::data::workdir::is_environment;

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
    pub fn into_outputs(self) -> Vec<Output> {
        self.outputs
    }

    /// If not everything fits the limit, the smallest files stay, and a job that succeeded is
    /// rejected.
    pub fn limit(&mut self, outcome: Outcome, max_bytes: u64) -> Outcome {
        let Self { outputs, summary } = self;
        let total: u64 = outputs.iter().map(Output::bytes).sum();
        if total <= max_bytes {
            return outcome;
        }
        let reason = SkipReason::OverLimit(Size::bytes(max_bytes));
        summary::add_left_behind(summary, keep_smallest(outputs, max_bytes, &reason));
        summary.largest = summary::largest(outputs.iter().map(|it| (&*it.name, it.bytes())));
        rejected(outcome, total, &reason)
    }

    /// Gathers the files in `to`, unless there is none. With `may_move`, the job's `output_folder`
    /// may become that folder.
    pub fn keep(
        self,
        mut outcome: Outcome,
        output_folder: &Path,
        may_move: bool,
        to: &Path,
    ) -> io::Result<Report> {
        let Self { mut outputs, mut summary } = self;
        let is_in_place =
            |output: &Output| output.path().strip_prefix(output_folder) == Ok(&output.name);
        if outputs.is_empty() {
            return Ok(Report { summary, ..Report::new(outcome) });
        } else if may_move
            && summary.left_behind.is_empty()
            && outputs.iter().all(is_in_place)
            && !has_links(output_folder)
        {
            fs::rename(output_folder, to)?;
        } else if let Err(error) = link_tree(&outputs, to) {
            scratch::delete(to);
            if !matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) {
                return Err(error);
            }
            // Moving a folder needs no room.
            fs::rename(output_folder, to)?;
            let total = outputs.iter().map(Output::bytes).sum();
            let elsewhere = outputs.extract_if(.., |output| !is_in_place(output));
            let files = elsewhere.filter(|output| matches!(output.source, Source::File { .. }));
            let left: Vec<_> = files
                .map(|it| summary::left_behind(&it.name, false, it.bytes(), SkipReason::DiskFull))
                .collect();
            if !left.is_empty() {
                outcome = rejected(outcome, total, &SkipReason::DiskFull);
            }
            summary::add_left_behind(&mut summary, left);
        }
        let output_bytes = outputs.iter().map(Output::bytes).sum::<u64>().max(1);
        Ok(Report { output_bytes, summary, ..Report::new(outcome) })
    }
}

fn has_links(folder: &Path) -> bool {
    crate::util::walk(folder).into_iter().any(|entry| entry.is_ok_and(|it| it.path_is_symlink()))
}

fn rejected(outcome: Outcome, total: u64, reason: &SkipReason) -> Outcome {
    match outcome {
        Outcome::Exited(0) => Outcome::Rejected(format!(
            "its results come to {}, which is {reason}",
            Size::bytes(total)
        )),
        other => other,
    }
}

/// Keeps the smallest files that fit in `room`, and returns those that were removed.
fn keep_smallest(outputs: &mut Vec<Output>, mut room: u64, reason: &SkipReason) -> Vec<LeftBehind> {
    outputs.retain(|output| !matches!(output.source, Source::Folder(_)));
    outputs.sort_by_key(Output::bytes);
    let mut left = Vec::new();
    for output in std::mem::take(outputs) {
        if let Some(rest) = room.checked_sub(output.bytes()) {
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
