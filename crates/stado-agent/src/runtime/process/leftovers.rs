//! Finds and stops the processes that an earlier run of the agent left running.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use rustix::process::{Pid, Signal};
use tokio::time::{Instant, sleep};

use super::tree::{GRACE_PERIOD, KILL_TIMEOUT, Leader};
use crate::environment::OUTPUT_VARIABLE;
use crate::os::{self, process};

/// These processes are not our children, so they are looked for in the entire process table.
pub async fn stop(leaders: impl Iterator<Item = &Leader>, attempts_dir: &Path) {
    let leaders = leaders.filter(|it| it.pid > 0 && it.boot == os::boot_id());
    let mut known: HashSet<_> =
        leaders.filter_map(|it| Some((Pid::from_raw(it.pid)?, it.started))).collect();
    let job_groups: HashSet<_> = known.iter().map(|(pid, _)| *pid).collect();
    // The prefix of a variable that only the jobs of this agent's folder are given.
    let marker =
        [OUTPUT_VARIABLE.as_bytes(), b"=", attempts_dir.as_os_str().as_bytes(), b"/"].concat();
    let mut find = || {
        let all: Vec<_> = process::all_processes().collect();
        let mut confirmed = all.clone();
        confirmed.retain(|it| known.contains(&(it.pid, it.started)) || it.has_variable(&marker));
        // A job's group counts only while a known process is in it, so its id cannot be reused.
        let groups: HashSet<_> = confirmed.iter().filter_map(|process| process.group).collect();
        let is_ours = |group| groups.contains(&group) && job_groups.contains(&group);
        let grouped = all.iter().filter(|process| process.group.is_some_and(is_ours));
        let mut found = process::with_descendants(grouped.chain(&confirmed).map(|it| it.pid));
        let mut seen = HashSet::from([rustix::process::getpid()]);
        found.retain(|process| !process.is_zombie && seen.insert(process.pid));
        known.extend(found.iter().map(|process| (process.pid, process.started)));
        found
    };

    let mut remaining = find();
    for process in &remaining {
        process.signal(Signal::TERM);
        process.signal(Signal::CONT);
    }
    let began = Instant::now();
    while !remaining.is_empty() && began.elapsed() < GRACE_PERIOD + KILL_TIMEOUT {
        sleep(Duration::from_millis(50)).await;
        remaining = find();
        if began.elapsed() >= GRACE_PERIOD {
            for process in &remaining {
                process.signal(Signal::KILL);
            }
        }
    }
}
