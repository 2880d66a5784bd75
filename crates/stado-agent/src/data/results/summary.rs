//! Condenses lists of files for a report.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;

use stado_content::Discard;
use stado_model::{LeftBehind, PathSize, ResultSummary};

use super::SkipReason;

const MAX_LARGEST: usize = 5;

pub fn left_behind(name: &Path, is_folder: bool, bytes: u64, reason: SkipReason) -> LeftBehind {
    let is_discarded = matches!(reason, SkipReason::Discarded);
    LeftBehind {
        path: display_name(name, is_folder),
        bytes,
        reason: reason.to_string(),
        is_discarded,
    }
}

/// Names each file, or the highest folder above it that is discarded whole.
pub fn discarded<'a>(
    files: impl IntoIterator<Item = (&'a Path, u64)>,
    discard: &Discard,
) -> Vec<LeftBehind> {
    let mut sizes = BTreeMap::<_, u64>::new();
    for (name, bytes) in files {
        let folders = name.ancestors().skip(1).filter(|folder| *folder != Path::new(""));
        let folder = folders.filter(|folder| discard.matches(folder, true)).last();
        *sizes.entry((folder.unwrap_or(name), folder.is_some())).or_default() += bytes;
    }
    let entry =
        |((name, is_folder), bytes)| left_behind(name, is_folder, bytes, SkipReason::Discarded);
    sizes.into_iter().map(entry).collect()
}

/// Adds to the files that were left behind. Only the largest are listed, and the rest are counted.
pub fn add_left_behind(summary: &mut ResultSummary, more: Vec<LeftBehind>) {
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
