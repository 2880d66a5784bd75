//! Recovers the attempts of an earlier run of the agent.

use std::fs;
use std::path::PathBuf;

use stado_model::{AttemptId, Report};
use stado_protocol::link::EXEC_SCRIPT;

use crate::data::{AgentDir, AttemptDir, RecordEntry, Scratch};
use crate::error::AgentError;
use crate::runtime::Runtimes;

/// Returns the results that are complete. The other attempts are stopped and deleted.
pub async fn recover(
    dir: &AgentDir,
    scratch: &Scratch,
    runtimes: &Runtimes,
) -> Result<Vec<(AttemptId, Report)>, AgentError> {
    let root = &dir.attempts;
    let entries = fs::read_dir(root).map_err(AgentError::file(root))?.flatten();
    let ids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let mut results = Vec::new();
    let mut unfinished = Vec::new();
    let mut handles = Vec::new();
    for id in ids {
        let files = dir.attempt(id);
        match files.read_record().pop() {
            Some(RecordEntry::Ended(report)) if is_complete(&files, &report) => {
                let _ = fs::remove_file(files.root().join(EXEC_SCRIPT));
                results.push((id, report));
                continue;
            }
            Some(RecordEntry::Started(handle)) => handles.push(handle),
            _ => {}
        }
        unfinished.push(files);
    }
    if !unfinished.is_empty() {
        runtimes.stop_leftovers(&handles, root).await;
        for files in unfinished {
            scratch.rename_and_delete(files.root());
        }
    }
    Ok(results)
}

/// After a power cut the record can be there without the bytes that it counts.
fn is_complete(files: &AttemptDir, report: &Report) -> bool {
    let bytes = |path: PathBuf| fs::metadata(path).map_or(0, |file| file.len());
    bytes(files.log()) >= report.log_bytes && bytes(files.archive()) >= report.output_bytes
}
