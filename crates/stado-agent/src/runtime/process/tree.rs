//! The agent's child processes, grouped into one tree for each program that it starts.
//!
//! The agent and each program that it starts adopt their orphans. While a program lives, everything
//! it started therefore stays below it, whatever its group, session or environment. When it exits,
//! what is left becomes a child of the agent. So a tree is a set of the agent's own children, whose
//! pids cannot be reused until the agent reaps them.

use std::collections::{HashMap, HashSet};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;
use std::{fs, io};

use async_trait::async_trait;
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus};
use serde::{Deserialize, Serialize};
use stado_model::Outcome;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::stop_plan::{self, StopPlan};
use crate::os;
use crate::os::process::{self, Process};
use crate::runtime::{Execution, Handle};
use crate::util::lock;

/// The time between SIGTERM and SIGKILL.
pub const GRACE_PERIOD: Duration = Duration::from_secs(10);
/// How long SIGTERM is withheld from the helpers of a process that handles it.
const HELPER_GRACE: Duration = Duration::from_secs(7);
/// How long a program's background processes may run on before they are stopped.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(250);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A process that survives SIGKILL for this long is stuck in a driver or belongs to another user.
pub const KILL_TIMEOUT: Duration = Duration::from_secs(5);

/// The children of this process. The agent reaps all of them, so every program must be started
/// through this.
#[derive(Clone)]
pub struct Children(Arc<Mutex<Registry>>);

#[derive(Default)]
struct Registry {
    trees: HashMap<u64, TreeState>,
    next_key: u64,
    /// Children that no job started, as when the agent is the first process of a container.
    foreign: HashSet<Pid>,
}

struct TreeState {
    leader: Pid,
    started: u64,
    /// The tree's processes that are direct children of the agent.
    roots: HashSet<Pid>,
    signalled: HashSet<Pid>,
    /// The processes that were sent SIGTERM and handle it.
    handlers: HashSet<Pid>,
    updates: watch::Sender<Status>,
}

#[derive(Default, Clone, Copy)]
struct Status {
    exit: Option<WaitStatus>,
    /// Whether every handler of SIGTERM that the agent has reaped exited with 0.
    handlers_succeeded: Option<bool>,
    gone: bool,
}

impl Children {
    /// Starts adopting orphans and reaping children.
    pub fn watch() -> io::Result<Self> {
        adopt_orphans()?;
        let mut exits = signal(SignalKind::child())?;
        let children = Self(Arc::default());
        children.reap_and_adopt();
        let reaper = children.clone();
        tokio::spawn(async move {
            while exits.recv().await.is_some() {
                reaper.reap_and_adopt();
            }
        });
        Ok(children)
    }

    /// Starts `command` in a process group of its own.
    pub fn spawn(&self, mut command: Command) -> io::Result<ProcessTree> {
        // SAFETY: between fork and exec this makes one system call, and neither allocates nor locks.
        #[allow(unsafe_code)]
        unsafe {
            command.process_group(0).pre_exec(adopt_orphans);
        }
        let oom_kills_before = oom_kills();
        let mut registry = lock(&self.0);
        let leader = Pid::from_child(&command.spawn()?);
        let started = Process::read(leader).map_or(0, |process| process.started);
        let (sender, updates) = watch::channel(Status::default());
        let key = registry.next_key;
        registry.next_key += 1;
        let state = TreeState {
            leader,
            started,
            roots: HashSet::from([leader]),
            signalled: HashSet::new(),
            handlers: HashSet::new(),
            updates: sender,
        };
        registry.trees.insert(key, state);
        Ok(ProcessTree { children: self.clone(), key, leader, started, updates, oom_kills_before })
    }

    /// Reaps the children that have exited, and assigns newly adopted ones to their trees. No
    /// signal announces an adoption, so this is also called periodically, or a foreign child could
    /// be taken for a job's.
    pub fn reap_and_adopt(&self) {
        let mut registry = lock(&self.0);
        if registry.reap() {
            registry.adopt();
        }
        for tree in registry.trees.values().filter(|tree| tree.roots.is_empty()) {
            tree.updates.send_if_modified(|now| !std::mem::replace(&mut now.gone, true));
        }
    }
}

impl Registry {
    /// Returns whether any child may be left.
    fn reap(&mut self) -> bool {
        loop {
            let (pid, status) = match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some(exited)) => exited,
                other => return !matches!(other, Err(rustix::io::Errno::CHILD)),
            };
            self.foreign.remove(&pid);
            for tree in self.trees.values_mut() {
                if tree.handlers.remove(&pid) {
                    tree.updates.send_modify(|now| {
                        let so_far = now.handlers_succeeded.unwrap_or(true);
                        now.handlers_succeeded = Some(so_far && status.exit_status() == Some(0));
                    });
                }
                if tree.roots.remove(&pid) && pid == tree.leader {
                    tree.updates.send_modify(|now| now.exit = now.exit.or(Some(status)));
                }
            }
        }
    }

    fn adopt(&mut self) {
        for pid in process::children(rustix::process::getpid()) {
            let contains_it = |tree: &TreeState| tree.roots.contains(&pid);
            if self.foreign.contains(&pid) || self.trees.values().any(contains_it) {
                continue;
            }
            let Some(orphan) = Process::read(pid) else { continue };
            let mut owners: Vec<_> =
                self.trees.values_mut().filter(|tree| tree.could_own(&orphan)).collect();
            // An orphan that no tree recognises is shared by all the trees that are ending anyway.
            if owners.iter().any(|tree| tree.recognises(&orphan)) {
                owners.retain(|tree| tree.recognises(&orphan));
            }
            if owners.is_empty() {
                self.foreign.insert(pid);
            }
            for tree in owners {
                tree.roots.insert(pid);
            }
        }
    }
}

impl TreeState {
    fn could_own(&self, orphan: &Process) -> bool {
        let Status { exit, gone, .. } = *self.updates.borrow();
        // The leader may have exited since the last reaping.
        let is_dead = || exit.is_some() || Process::read(self.leader).is_some_and(|p| p.is_zombie);
        !gone && self.started <= orphan.started && is_dead()
    }

    fn recognises(&self, orphan: &Process) -> bool {
        orphan.group == Some(self.leader) || self.signalled.contains(&orphan.pid)
    }

    fn members(&self) -> Vec<Process> {
        process::with_descendants(self.roots.iter().copied())
    }

    /// Sends SIGTERM to every process but those that the returned plan defers.
    fn terminate(&mut self) -> StopPlan {
        let members = self.members();
        let plan = StopPlan::new(&members);
        self.handlers.extend(plan.handlers.iter().map(|handler| handler.pid));
        let deferred = plan.children.iter().map(|(child, _)| child).chain(&plan.readers);
        let deferred: HashSet<_> = deferred.map(|process| process.pid).collect();
        if deferred.is_empty() {
            self.signal(Signal::TERM);
        } else {
            for member in members.iter().filter(|member| !deferred.contains(&member.pid)) {
                member.signal(Signal::TERM);
            }
        }
        // A stopped process handles no signal.
        self.signal(Signal::CONT);
        plan
    }

    fn signal(&mut self, signal: Signal) {
        let members = self.members();
        let (grouped, ungrouped): (Vec<&Process>, Vec<_>) =
            members.iter().partition(|member| member.group == Some(self.leader));
        // Signalling the group also reaches a process forked since the listing. Its number is
        // ours only while the leader or a member is in the group.
        if self.roots.contains(&self.leader) || !grouped.is_empty() {
            let _ = rustix::process::kill_process_group(self.leader, signal);
        }
        for member in ungrouped {
            member.signal(signal);
        }
        self.signalled.extend(members.iter().map(|member| member.pid));
    }
}

/// The first process of a tree, as an attempt's record stores it.
#[derive(Serialize, Deserialize)]
pub struct Leader {
    pub pid: i32,
    pub started: u64,
    pub boot: String,
}

/// A program and all that it starts. Dropping it leaves them running.
pub struct ProcessTree {
    children: Children,
    key: u64,
    leader: Pid,
    started: u64,
    oom_kills_before: Option<u64>,
    updates: watch::Receiver<Status>,
}

impl ProcessTree {
    pub async fn is_gone_within(&mut self, limit: Duration) -> bool {
        let gone = self.updates.borrow().gone;
        gone || timeout(limit, self.updates.wait_for(|now| now.gone)).await.is_ok()
    }

    pub async fn kill(&mut self) {
        let began = Instant::now();
        while began.elapsed() < KILL_TIMEOUT {
            self.signal(Signal::KILL);
            if self.is_gone_within(POLL_INTERVAL).await {
                return;
            }
        }
        tracing::warn!("process {}, or one that it started, has survived SIGKILL", self.leader);
    }

    fn signal(&self, signal: Signal) {
        self.with_state(|tree| tree.signal(signal));
    }

    fn with_state<T>(&self, then: impl FnOnce(&mut TreeState) -> T) -> Option<T> {
        lock(&self.children.0).trees.get_mut(&self.key).map(then)
    }
}

#[async_trait]
impl Execution for ProcessTree {
    fn handle(&self) -> Handle {
        let boot = os::boot_id().to_owned();
        Handle::Process(Leader { pid: self.leader.as_raw_pid(), started: self.started, boot })
    }

    async fn wait(&mut self) -> Outcome {
        loop {
            if let Some(status) = self.updates.borrow_and_update().exit {
                return match status.terminating_signal() {
                    Some(signal) => Outcome::Signalled(signal),
                    None => Outcome::Exited(status.exit_status().unwrap_or(1)),
                };
            }
            // The sender lasts as long as this tree.
            let _ = self.updates.changed().await;
        }
    }

    fn had_oom_kill(&self) -> bool {
        self.oom_kills_before.is_some_and(|before| oom_kills() > Some(before))
    }

    fn freeze(&self) {
        self.signal(Signal::STOP);
    }

    fn has_exited_cleanly(&self) -> bool {
        let Status { exit, handlers_succeeded, .. } = *self.updates.borrow();
        handlers_succeeded.unwrap_or(exit.is_some_and(|status| status.exit_status() == Some(0)))
    }

    async fn drain(&mut self) -> Option<Vec<String>> {
        let began = Instant::now();
        while !self.is_gone_within(DRAIN_TIMEOUT).await {
            let members = self.with_state(|tree| tree.members()).unwrap_or_default();
            if began.elapsed() >= GRACE_PERIOD || !stop_plan::has_draining_reader(&members) {
                let mut names: Vec<_> = members.iter().map(Process::program).collect();
                names.retain(|name| !name.is_empty());
                names.sort();
                names.dedup();
                return Some(names);
            }
        }
        None
    }

    async fn stop(&mut self) -> bool {
        let began = Instant::now();
        let mut plan = self.with_state(TreeState::terminate).unwrap_or_default();
        while !self.is_gone_within(POLL_INTERVAL).await {
            if began.elapsed() >= GRACE_PERIOD {
                self.kill().await;
                return true;
            }
            let is_due = began.elapsed() >= HELPER_GRACE;
            let is_gone = |pid| Process::read(pid).is_none_or(|process| process.is_zombie);
            let children = plan.children.extract_if(.., |(_, handler)| is_due || is_gone(*handler));
            let readers = plan.readers.extract_if(.., |_| is_due);
            for process in children.map(|(child, _)| child).chain(readers) {
                process.signal(Signal::TERM);
            }
        }
        false
    }
}

impl Drop for ProcessTree {
    fn drop(&mut self) {
        let mut registry = lock(&self.children.0);
        if let Some(tree) = registry.trees.remove(&self.key) {
            registry.foreign.extend(tree.roots);
        }
    }
}

/// The number of out-of-memory kills in this process's cgroup or, where that cannot be read, on the
/// entire machine.
fn oom_kills() -> Option<u64> {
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
fn adopt_orphans() -> io::Result<()> {
    #[cfg(target_os = "linux")]
    rustix::process::set_child_subreaper(Some(Pid::INIT))?;
    Ok(())
}
