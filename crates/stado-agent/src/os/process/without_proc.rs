//! The process table of a Unix without `/proc`, such as macOS. It is compiled on Linux too.

use rustix::process::{Pid, getpgid};
use sysinfo::{ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System};

use super::Process;

/// Start times are in seconds here, and CPU time is not counted.
pub fn processes(only: Option<Pid>) -> Vec<Process> {
    let only = only.map(|pid| [sysinfo::Pid::from_u32(pid.as_raw_pid().unsigned_abs())]);
    let which = only.as_ref().map_or(ProcessesToUpdate::All, |it| ProcessesToUpdate::Some(it));
    let Ok(mut system) = System::new() else { return Vec::new() };
    system.refresh_processes_specifics(which, true, ProcessRefreshKind::nothing().without_tasks());
    let our_pid = |pid: sysinfo::Pid| Pid::from_raw(pid.as_u32().try_into().ok()?);
    let convert = |process: &sysinfo::Process| {
        let pid = our_pid(process.pid())?;
        let parent = process.parent().and_then(our_pid);
        Some(Process {
            pid,
            parent,
            // The kernel's own processes are in group 0, which is no `Pid`.
            group: parent.and_then(|_| getpgid(Some(pid)).ok()),
            started: process.start_time(),
            is_zombie: process.status() == ProcessStatus::Zombie,
            cpu_ticks: 0,
        })
    };
    system.processes().values().filter_map(convert).collect()
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_process_reads_the_same_as_from_proc() {
        let pid = rustix::process::getpid();
        let expected = Process::read(pid).unwrap();
        let found = processes(Some(pid));
        let family = |it: &Process| (it.pid, it.parent, it.group, it.is_zombie);
        assert_eq!(Vec::from_iter(found.iter().map(family)), [family(&expected)]);
        assert!(found[0].started >= System::boot_time().unwrap());
    }
}
