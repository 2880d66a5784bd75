//! All that only Linux offers. On another Unix, processes are read by [`elsewhere`], no orphan is
//! adopted, and whatever else comes from `/proc` is empty.

mod elsewhere;

use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use rustix::process::{Pid, Signal};

const HAS_PROC: bool = cfg!(target_os = "linux");

/// A process as it was when it was read.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Process {
    pub pid: Pid,
    pub parent: Option<Pid>,
    pub group: Option<Pid>,
    /// In ticks since boot. With the pid it names one process for good.
    pub started: u64,
    pub is_zombie: bool,
    /// Its own time and that of the children it has reaped.
    pub cpu_ticks: u64,
}

/// The unnamed pipes of a process, by inode.
pub struct Pipes {
    /// Its standard input.
    pub input: Option<u64>,
    pub written: Vec<u64>,
}

impl Process {
    pub fn read(pid: Pid) -> Option<Self> {
        if !HAS_PROC {
            return elsewhere::processes(Some(pid)).pop();
        }
        Self::parse(pid, &String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/stat")).ok()?))
    }

    fn parse(pid: Pid, stat: &str) -> Option<Self> {
        // The name, which is the second field, can hold anything.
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
        let descriptors = fs::read_dir(format!("/proc/{}/fd", self.pid)).into_iter().flatten();
        // The mode of each link there is that in which its file was opened.
        let may_write = |link: &fs::DirEntry| {
            link.metadata().is_ok_and(|link| link.permissions().mode() & 0o200 != 0)
        };
        descriptors.flatten().filter(may_write).flat_map(|link| link.path().read_link()).collect()
    }

    /// Whether it catches or ignores SIGTERM.
    pub fn survives_sigterm(&self) -> bool {
        signal_mask_holds(self.pid, &["SigCgt:", "SigIgn:"], Signal::TERM)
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
    signal_mask_holds(rustix::process::getpid(), &["SigIgn:"], signal)
}

fn signal_mask_holds(pid: Pid, masks: &[&str], signal: Signal) -> bool {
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

fn numbered_entries(folder: &str) -> impl Iterator<Item = Pid> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| parse_pid(entry.file_name().to_str()?))
}

pub fn all_processes() -> impl Iterator<Item = Process> {
    let without_proc = if HAS_PROC { Vec::new() } else { elsewhere::processes(None) };
    numbered_entries("/proc").filter_map(Process::read).chain(without_proc)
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
    static LISTED: LazyLock<bool> =
        LazyLock::new(|| Path::new("/proc/thread-self/children").exists());
    if !*LISTED {
        let children = all_processes().filter(|process| process.parent == Some(pid));
        return children.map(|child| child.pid).collect();
    }
    let mut children = Vec::new();
    for thread in numbered_entries(&format!("/proc/{pid}/task")) {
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

/// Start times count from the boot that this names.
pub fn boot_id() -> &'static str {
    static ID: LazyLock<String> = LazyLock::new(|| {
        if !HAS_PROC {
            return elsewhere::boot_id();
        }
        fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default()
    });
    ID.trim()
}

/// How many processes the kernel has killed for want of memory: in this process's cgroup, or where
/// that cannot be read, on the whole machine.
pub fn oom_kills() -> Option<u64> {
    fn count_in(path: &str) -> Option<u64> {
        let counts = fs::read_to_string(path).ok()?;
        counts.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
    }
    static COUNTER: LazyLock<Option<String>> = LazyLock::new(|| {
        let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let own = |kind| groups.lines().find_map(|line| Some(line.split_once(kind)?.1));
        // In a container, the top of what is mounted is the container's own group.
        let paths = [
            format!("/sys/fs/cgroup{}/memory.events", own("0::").unwrap_or_default()),
            format!("/sys/fs/cgroup/memory{}/memory.oom_control", own(":memory:").unwrap_or("")),
            "/sys/fs/cgroup/memory.events".to_owned(),
            "/sys/fs/cgroup/memory/memory.oom_control".to_owned(),
            "/proc/vmstat".to_owned(),
        ];
        paths.into_iter().find(|path| count_in(path).is_some())
    });
    count_in(COUNTER.as_ref()?)
}

/// Makes this process the parent of any process below it whose own parent ends.
pub fn adopt_orphans() -> io::Result<()> {
    #[cfg(target_os = "linux")]
    rustix::process::set_child_subreaper(Some(Pid::INIT))?;
    Ok(())
}

/// Does [`adopt_orphans`] for the program that `command` starts.
pub fn let_adopt_orphans(command: &mut Command) {
    // SAFETY: between fork and exec this makes one system call, and neither allocates nor locks.
    #[allow(unsafe_code)]
    unsafe {
        command.pre_exec(adopt_orphans);
    }
}

/// Keeps name lookups away from the machine's NSS modules, which crash a glibc of another version,
/// whether that is linked in or was sent along. It must be called before the first lookup.
pub fn use_builtin_resolver() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[allow(unsafe_code)]
    {
        use std::ffi::{c_char, c_int};
        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
        }
        // SAFETY: both are static C strings, and no lookup has begun on any thread.
        unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
    }
}

/// Ticks since boot, summed over the cores that this process may run on.
#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub struct CoreTimes {
    pub cores: u32,
    pub busy: u64,
    pub total: u64,
}

impl CoreTimes {
    pub fn read() -> Option<Self> {
        let status = fs::read_to_string("/proc/self/status").ok()?;
        let allowed = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"))?;
        Some(Self::parse(&fs::read_to_string("/proc/stat").ok()?, allowed.trim()))
    }

    fn parse(stat: &str, allowed: &str) -> Self {
        let is_allowed = |core: u32| {
            allowed.split(',').any(|range| {
                let (first, last) = range.split_once('-').unwrap_or((range, range));
                matches!((first.parse(), last.parse()), (Ok(a), Ok(b)) if (a..=b).contains(&core))
            })
        };
        let mut times = Self::default();
        for (core, ticks) in stat.lines().filter_map(|l| l.strip_prefix("cpu")?.split_once(' ')) {
            let ticks: Vec<u64> = ticks.split(' ').filter_map(|tick| tick.parse().ok()).collect();
            if let [user, nice, system, idle, iowait, irq, softirq, steal, ..] = ticks[..]
                && core.parse().is_ok_and(is_allowed)
            {
                times.cores += 1;
                times.busy += user + nice + system;
                times.total += user + nice + system + idle + iowait + irq + softirq + steal;
            }
        }
        times
    }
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

    #[test]
    fn only_the_allowed_cores_are_counted() {
        let cores = (0..5).map(|core| format!("cpu{core} {core} 0 1 10 0 0 0 0 0 0\n"));
        let stat = format!("cpu  10 0 5 50 0 0 0 0 0 0\n{}", cores.collect::<String>());
        assert_eq!(CoreTimes::parse(&stat, "0,3-4"), CoreTimes { cores: 3, busy: 10, total: 40 });
    }
}
