//! Summarises, for a report, the largest results and the files that were left behind.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs::Metadata;
use std::io;
use std::path::Path;

use stado_model::{LeftBehind, PathSize, ResultSummary};

use crate::util::walk;

const MAX_LARGEST: usize = 5;

pub fn left_behind(name: &Path, is_folder: bool, bytes: u64, reason: SkipReason) -> LeftBehind {
    let is_discarded = matches!(reason, SkipReason::Discarded);
    let path = display_name(name, is_folder);
    LeftBehind { path, bytes, reason: reason.to_string(), is_discarded }
}

/// The total size of the files at or below `path`, without following symlinks.
pub fn size_of(path: &Path) -> u64 {
    let found = walk(path).into_iter().flatten().flat_map(|entry| entry.metadata());
    found.filter(Metadata::is_file).map(|file| file.len()).sum()
}

/// Adds to the files that were left behind. Only the largest are listed, and the rest are counted.
pub fn add_left_behind(summary: &mut ResultSummary, more: impl IntoIterator<Item = LeftBehind>) {
    let all = &mut summary.left_behind;
    all.extend(more);
    // What the user chose to discard must not crowd out the rest.
    all.sort_by_key(|entry| (entry.is_discarded, Reverse(entry.bytes)));
    summary.more_left_behind += all.len().saturating_sub(ResultSummary::MAX_LISTED) as u64;
    all.truncate(ResultSummary::MAX_LISTED);
}

/// The largest top-level files and folders, or nothing if the results are small.
pub fn largest<'a>(files: impl IntoIterator<Item = (&'a Path, u64)>) -> Vec<PathSize> {
    let mut sizes = BTreeMap::<_, u64>::new();
    for (name, bytes) in files {
        let top = Path::new(name.iter().next().unwrap_or_default());
        *sizes.entry((top, top != name)).or_default() += bytes;
    }
    let total: u64 = sizes.values().sum();
    if total < ResultSummary::LARGE_BYTES {
        return Vec::new();
    }
    let sizes = sizes.into_iter().filter(|(_, bytes)| *bytes >= total / 100);
    let entry =
        |((name, is_folder), bytes)| PathSize { path: display_name(name, is_folder), bytes };
    let mut largest: Vec<_> = sizes.map(entry).collect();
    largest.sort_by_key(|entry| Reverse(entry.bytes));
    largest.truncate(MAX_LARGEST);
    largest
}

fn display_name(name: &Path, is_folder: bool) -> String {
    format!("{}{}", name.display(), if is_folder { "/" } else { "" })
}

/// Why a file is left out of a job's results or checkpoint.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum SkipReason {
    #[error("a cache")]
    Cache,
    #[error("a git repository's history")]
    GitHistory,
    #[error("a link into a cache or installed packages")]
    LinkToCache,
    #[error("a link to a folder outside the checkpoint")]
    LinkOutsideCheckpoint,
    #[error("a link to a folder that contains it")]
    LinkLoop,
    #[error("a link to an input")]
    LinkToInput,
    #[error("a link to nothing")]
    DeadLink,
    #[error("a link to something that the job did not make")]
    LinkToExisting,
    #[error("cannot be read")]
    Unreadable,
    #[error("installed packages")]
    Packages,
    #[error("matches --discard")]
    Discarded,
    #[error("nested too deeply")]
    TooDeep,
    #[error("not a file or a folder")]
    SpecialFile,
    #[error("one of too many links to folders")]
    TooManyLinks,
    #[error("still open for writing")]
    StillOpen,
    #[error("cannot be read: {0}")]
    ReadFailed(String),
    #[error("over storage.max_outputs ({0})")]
    OverLimit(stado_core::Size),
    #[error("more than the machine's disk has room to keep; ask for more --disk")]
    DiskFull,
}

impl From<io::Error> for SkipReason {
    fn from(error: io::Error) -> Self {
        Self::ReadFailed(error.to_string())
    }
}
