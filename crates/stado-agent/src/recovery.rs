//! Taking over from a run of the agent that was killed.

use std::collections::HashSet;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use rustix::process::{Pid, Signal};
use stado_model::{AttemptId, Report};
use stado_protocol::link::EXEC_SCRIPT;
use tokio::time::{Instant, sleep};

use crate::AgentError;
use crate::folder::{AttemptFiles, Folder, Note};
use crate::job::OUTPUT_VARIABLE;
use crate::linux::{self, Process};
use crate::process::{GRACE, KILL_PATIENCE};
use crate::scratch::Scratch;

/// Returns the results that are complete. The other attempts are ended and deleted.
pub async fn recover(
    folder: &Folder,
    scratch: &Scratch,
) -> Result<Vec<(AttemptId, Report)>, AgentError> {
    let root = folder.attempts();
    let entries = fs::read_dir(&root).map_err(AgentError::file(&root))?.flatten();
    let ids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let (mut results, mut unfinished, mut leaders) = (Vec::new(), Vec::new(), HashSet::new());
    for id in ids {
        let files = folder.attempt(id);
        match files.notes().pop() {
            Some(Note::Ended(report)) if is_whole(&files, &report) => {
                let _ = fs::remove_file(files.root().join(EXEC_SCRIPT));
                results.push((id, report));
                continue;
            }
            Some(Note::Started { pid, started, boot }) if pid > 0 && boot == linux::boot_id() => {
                leaders.extend(Pid::from_raw(pid).map(|pid| (pid, started)));
            }
            _ => {}
        }
        unfinished.push(files);
    }
    if !unfinished.is_empty() {
        let mark = [OUTPUT_VARIABLE.as_bytes(), b"=", root.as_os_str().as_bytes(), b"/"].concat();
        Survivors { known: leaders.clone(), leaders, mark }.stop().await;
        unfinished.iter().for_each(|files| scratch.throw_away(files.root()));
    }
    Ok(results)
}

/// After a power cut the record can be there without the bytes that it counts.
fn is_whole(files: &AttemptFiles, report: &Report) -> bool {
    let bytes = |path: PathBuf| fs::metadata(path).map_or(0, |file| file.len());
    bytes(files.log()) >= report.log_bytes && bytes(files.archive()) >= report.output_bytes
}

/// The earlier run's jobs. They are not our children, so they are looked for among all processes.
struct Survivors {
    leaders: HashSet<(Pid, u64)>,
    known: HashSet<(Pid, u64)>,
    /// The start of a variable that only this folder's jobs are given.
    mark: Vec<u8>,
}

impl Survivors {
    async fn stop(mut self) {
        let mut left = self.find();
        for process in &left {
            process.signal(Signal::TERM);
            process.signal(Signal::CONT);
        }
        let began = Instant::now();
        while !left.is_empty() && began.elapsed() < GRACE + KILL_PATIENCE {
            sleep(Duration::from_millis(50)).await;
            left = self.find();
            if began.elapsed() >= GRACE {
                left.iter().for_each(|process| process.signal(Signal::KILL));
            }
        }
    }

    fn find(&mut self) -> Vec<Process> {
        let all: Vec<_> = linux::all_processes().collect();
        let proven = all.iter().filter(|process| {
            self.known.contains(&(process.pid, process.started)) || process.has_variable(&self.mark)
        });
        let proven: Vec<_> = proven.collect();
        // A job's group counts only while a process that is surely ours keeps its number taken.
        let groups: HashSet<_> = proven.iter().filter_map(|process| process.group).collect();
        let is_ours = |group| groups.contains(&group) && self.leaders.iter().any(|l| l.0 == group);
        let grouped = all.iter().filter(|process| process.group.is_some_and(is_ours));
        let mut found = linux::with_descendants(grouped.chain(proven).map(|process| process.pid));
        let mut seen = HashSet::from([rustix::process::getpid()]);
        found.retain(|process| !process.is_zombie && seen.insert(process.pid));
        self.known.extend(found.iter().map(|process| (process.pid, process.started)));
        found
    }
}
