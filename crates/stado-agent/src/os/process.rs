//! The process table, read from `/proc`. On another Unix, [`without_proc`] lists the processes, and
//! their open files, signals and variables read as empty.

mod without_proc;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use rustix::process::{Pid, Signal};

use crate::util::dir_entries;

const HAS_PROC: bool = cfg!(target_os = "linux");

/// A snapshot of one process.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Process {
    pub pid: Pid,
    pub parent: Option<Pid>,
    pub group: Option<Pid>,
    /// The start time, in ticks since boot. With the pid, it identifies a process uniquely.
    pub started: u64,
    pub is_zombie: bool,
    /// The CPU time of the process and of the children that it has reaped.
    pub cpu_ticks: u64,
}

/// The unnamed pipes of a process, by inode.
pub struct Pipes {
    /// The pipe that is the process's standard input.
    pub input: Option<u64>,
    pub written: Vec<u64>,
}

impl Process {
    pub fn read(pid: Pid) -> Option<Self> {
        if !HAS_PROC {
            return without_proc::processes(Some(pid)).pop();
        }
        Self::parse(pid, &String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/stat")).ok()?))
    }

    fn parse(pid: Pid, stat: &str) -> Option<Self> {
        // The name, which is the second field, can contain any character.
        let fields: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().collect();
        let field = |number: usize| fields.get(number - 3).copied();
        Some(Self {
            pid,
            parent: parse_pid(field(4)?),
            group: parse_pid(field(5)?),
            started: field(22)?.parse().ok()?,
            is_zombie: matches!(field(3)?, "Z" | "X"),
            cpu_ticks: (14..=17).map(|at| field(at)?.parse::<u64>().ok()).sum::<Option<_>>()?,
        })
    }

    /// Does nothing if the pid has passed to another process.
    pub fn signal(&self, signal: Signal) {
        if Self::read(self.pid).is_some_and(|now| now.started == self.started) {
            let _ = rustix::process::kill_process(self.pid, signal);
        }
    }

    pub fn files_open_for_writing(&self) -> Vec<PathBuf> {
        let descriptors = dir_entries(format!("/proc/{}/fd", self.pid));
        // Each symlink's mode is the mode that its file was opened in.
        let may_write = |link: &fs::DirEntry| {
            link.metadata().is_ok_and(|link| link.permissions().mode() & 0o200 != 0)
        };
        descriptors.filter(may_write).flat_map(|link| link.path().read_link()).collect()
    }

    /// Whether it catches or ignores SIGTERM.
    pub fn handles_sigterm(&self) -> bool {
        signal_mask_contains(self.pid, &["SigCgt:", "SigIgn:"], Signal::TERM)
    }

    /// The file name of its executable.
    pub fn program(&self) -> String {
        let path = fs::read_link(format!("/proc/{}/exe", self.pid)).unwrap_or_default();
        path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn pipes(&self) -> Pipes {
        let inode = |target: &Path| {
            target.to_str()?.strip_prefix("pipe:[")?.trim_end_matches(']').parse().ok()
        };
        let input = fs::read_link(format!("/proc/{}/fd/0", self.pid)).ok();
        Pipes {
            input: input.as_deref().and_then(inode),
            written: self.files_open_for_writing().iter().filter_map(|it| inode(it)).collect(),
        }
    }

    /// Whether it was started with a variable that, as `NAME=value`, begins with `prefix`.
    pub fn has_variable(&self, prefix: &[u8]) -> bool {
        let environment = fs::read(format!("/proc/{}/environ", self.pid)).unwrap_or_default();
        environment.split(|byte| *byte == 0).any(|variable| variable.starts_with(prefix))
    }
}

/// Whether this process ignores `signal`.
pub fn is_ignored(signal: Signal) -> bool {
    signal_mask_contains(rustix::process::getpid(), &["SigIgn:"], signal)
}

fn signal_mask_contains(pid: Pid, masks: &[&str], signal: Signal) -> bool {
    let status = fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
    String::from_utf8_lossy(&status).lines().any(|line| {
        let mask = masks.iter().find_map(|name| line.strip_prefix(name));
        let mask = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
        mask.is_some_and(|mask| mask >> (signal.as_raw() - 1) & 1 == 1)
    })
}

fn parse_pid(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse().ok().filter(|pid| *pid > 0)?)
}

fn numbered_entries(dir: String) -> impl Iterator<Item = Pid> {
    dir_entries(dir).filter_map(|entry| parse_pid(entry.file_name().to_str()?))
}

pub fn all_processes() -> impl Iterator<Item = Process> {
    let from_sysinfo = if HAS_PROC { Vec::new() } else { without_proc::processes(None) };
    numbered_entries("/proc".to_owned()).filter_map(Process::read).chain(from_sysinfo)
}

/// Whether an SSH server runs a shell or a command for someone. A tunnel starts neither, and what a
/// session has left running no longer has the server as its parent.
pub fn has_ssh_session() -> bool {
    let (servers, others): (Vec<_>, Vec<_>) = (all_processes().filter(|it| !it.is_zombie))
        .partition(|process| process.program().starts_with("sshd"));
    others.iter().any(|process| servers.iter().any(|server| process.parent == Some(server.pid)))
}

pub fn children(pid: Pid) -> Vec<Pid> {
    // A kernel can be built without these lists.
    static HAS_CHILD_LISTS: LazyLock<bool> =
        LazyLock::new(|| Path::new("/proc/thread-self/children").exists());
    if !*HAS_CHILD_LISTS {
        let children = all_processes().filter(|process| process.parent == Some(pid));
        return children.map(|child| child.pid).collect();
    }
    let mut children = Vec::new();
    for thread in numbered_entries(format!("/proc/{pid}/task")) {
        let list = fs::read_to_string(format!("/proc/{pid}/task/{thread}/children"));
        children.extend(list.unwrap_or_default().split_whitespace().filter_map(parse_pid));
    }
    children
}

/// The roots and everything below them, each parent before its children.
pub fn with_descendants(roots: impl IntoIterator<Item = Pid>) -> Vec<Process> {
    let mut found: Vec<_> = roots.into_iter().filter_map(Process::read).collect();
    let mut next = 0;
    while let Some(parent) = found.get(next).map(|process| process.pid) {
        let children = children(parent).into_iter().filter_map(Process::read);
        found.extend(children.filter(|child| child.parent == Some(parent)));
        next += 1;
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_looks_like_fields_does_not_shift_them() {
        let stat = "9 (a) Z 1 (b) S 7 8 8 0 -1 0 0 0 0 0 1 2 3 4 20 0 1 0 555 0 0";
        let pid = |number| Pid::from_raw(number);
        let process = Process::parse(pid(9).unwrap(), stat).unwrap();
        assert_eq!((process.parent, process.group), (pid(7), pid(8)));
        assert_eq!((process.started, process.cpu_ticks, process.is_zombie), (555, 10, false));
    }
}
