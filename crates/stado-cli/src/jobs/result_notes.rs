//! Describes the results of ended jobs: which files were left behind, and which are largest.

use indicatif::HumanBytes;
use serde_json::{Value, json};
use stado_client::{Session, routes};
use stado_model::Target;
use stado_protocol::{JobGroup, ResultNotes};

use super::transfer;
use crate::output;

const MAX_PATHS: usize = 20;
const MAX_WARNINGS: usize = 10;

/// Reads the notes of the first `limit` jobs, or of all. An error is only a warning, because the
/// results matter more.
pub async fn read(session: &Session, target: Target, limit: Option<u32>) -> ResultNotes {
    let notes = session.call(routes::RESULT_NOTES.at(target), &[("limit", limit)]).await;
    notes.unwrap_or_else(|error| {
        output::warn(format!("cannot tell whether {target} left files behind: {error}"));
        ResultNotes::default()
    })
}

/// What was left behind, and the agents' warnings.
pub fn text(target: Target, notes: &ResultNotes) -> Option<String> {
    let mut lines = Vec::new();
    let (listed, unlisted) = notes.left_behind.split_at(notes.left_behind.len().min(MAX_PATHS));
    for note in listed {
        let path = note.path.escape_debug();
        let bytes = HumanBytes(note.bytes);
        let in_all = if note.group.job_count > 1 { " in all" } else { "" };
        let jobs = names(&note.group);
        lines.push(format!("{jobs} left behind {path} ({bytes}{in_all}): {}", note.reason));
    }
    let unlisted = unlisted.iter().map(|note| note.group.job_count);
    if let more @ 1.. = unlisted.fold(notes.more_left_behind, u64::saturating_add) {
        lines.push(format!("{more} more files and folders were left behind"));
    }
    for note in notes.warnings.iter().take(MAX_WARNINGS) {
        lines.push(format!("warning: {}: {}", names(&note.group), note.message));
    }
    let unlisted = notes.warnings.len().saturating_sub(MAX_WARNINGS) as u64;
    if let more @ 1.. = unlisted + notes.more_warnings {
        lines.push(format!("{more} more warnings; `stado status {target} --json` has them all"));
    }
    if notes.unchecked_jobs > 0 {
        lines.push(format!(
            "{} later jobs were not checked for files left behind; `stado wait {target}` checks all",
            notes.unchecked_jobs
        ));
    }
    output::join(lines, "\n")
}

/// Describes large results whose transfer was not shown at the time.
pub fn largest(notes: &ResultNotes) -> Option<String> {
    let largest = notes.largest.as_ref()?;
    Some(format!(
        "{} returned large results: {}. Keep downloads in $STADO_CACHE_DIR, or leave files behind \
         with --discard PATTERN.",
        largest.job,
        transfer::sizes(&largest.paths)
    ))
}

/// Adds the fields that are not empty.
pub fn add_to(document: &mut Value, notes: &ResultNotes) {
    if !notes.left_behind.is_empty() || notes.more_left_behind > 0 {
        document["left_behind"] = json!(notes.left_behind);
        document["more_left_behind"] = json!(notes.more_left_behind);
    }
    if !notes.warnings.is_empty() {
        document["warnings"] = json!(notes.warnings);
        document["more_warnings"] = json!(notes.more_warnings);
    }
}

fn names(group: &JobGroup) -> String {
    let named: Vec<_> = group.jobs.iter().take(3).map(ToString::to_string).collect();
    match group.job_count.saturating_sub(named.len() as u64) {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}
