//! Finds and stops the processes that an earlier run of the agent left running.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use rustix::process::{Pid, Signal};
use tokio::time::{Instant, sleep};

use super::tree::{GRACE_PERIOD, KILL_TIMEOUT, Leader};
use crate::environment::OUTPUT_VARIABLE;
use crate::os;
use crate::os::process::{self, Process};

pub async fn stop_leftovers(leaders: impl Iterator<Item = &Leader>, attempts_dir: &Path) {
    let leaders: HashSet<_> = leaders
        .filter(|leader| leader.pid > 0 && leader.boot == os::boot_id())
        .filter_map(|leader| Some((Pid::from_raw(leader.pid)?, leader.started)))
        .collect();
    let marker =
        [OUTPUT_VARIABLE.as_bytes(), b"=", attempts_dir.as_os_str().as_bytes(), b"/"].concat();
    Leftovers { known: leaders.clone(), leaders, marker }.stop().await;
}

/// These processes are not our children, so they are looked for in the entire process table.
struct Leftovers {
    leaders: HashSet<(Pid, u64)>,
    known: HashSet<(Pid, u64)>,
    /// The prefix of a variable that only the jobs of this agent's folder are given.
    marker: Vec<u8>,
}

impl Leftovers {
    async fn stop(mut self) {
        let mut remaining = self.find();
        for process in &remaining {
            process.signal(Signal::TERM);
            process.signal(Signal::CONT);
        }
        let began = Instant::now();
        while !remaining.is_empty() && began.elapsed() < GRACE_PERIOD + KILL_TIMEOUT {
            sleep(Duration::from_millis(50)).await;
            remaining = self.find();
            if began.elapsed() >= GRACE_PERIOD {
                for process in &remaining {
                    process.signal(Signal::KILL);
                }
            }
        }
    }

    fn find(&mut self) -> Vec<Process> {
        let all: Vec<_> = process::all_processes().collect();
        let confirmed = all.iter().filter(|process| {
            self.known.contains(&(process.pid, process.started))
                || process.has_variable(&self.marker)
        });
        let confirmed: Vec<_> = confirmed.collect();
        // A job's group counts only while a known process is in it, so its id cannot be reused.
        let groups: HashSet<_> = confirmed.iter().filter_map(|process| process.group).collect();
        let is_ours = |group| groups.contains(&group) && self.leaders.iter().any(|l| l.0 == group);
        let grouped = all.iter().filter(|process| process.group.is_some_and(is_ours));
        let mut found =
            process::with_descendants(grouped.chain(confirmed).map(|process| process.pid));
        let mut seen = HashSet::from([rustix::process::getpid()]);
        found.retain(|process| !process.is_zombie && seen.insert(process.pid));
        self.known.extend(found.iter().map(|process| (process.pid, process.started)));
        found
    }
}
