//! Starting programs, and ending them with all that they started.
//!
//! The agent and each program it starts adopt their orphans. So while a program lives, everything
//! it started hangs below it, whatever its group, session or environment; and when it exits, what
//! is left becomes a child of the agent. A tree is therefore a set of the agent's own children,
//! whose pids cannot pass to another process until the agent reaps them.

mod stopping;

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions, WaitStatus};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use self::stopping::StopPlan;
use crate::linux::{self, Process};

/// Between SIGTERM and SIGKILL.
pub const GRACE: Duration = Duration::from_secs(10);
/// How much of the grace the helpers of a process that handles SIGTERM are spared that signal.
const HELPER_GRACE: Duration = Duration::from_secs(7);
/// How long what a program left running may go on before it is stopped.
const LINGER: Duration = Duration::from_millis(250);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// What outlasts SIGKILL for so long is stuck in a driver or belongs to another user.
pub const KILL_PATIENCE: Duration = Duration::from_secs(5);

/// The children of this process.
#[derive(Clone)]
pub struct Children(Arc<Mutex<Family>>);

#[derive(Default)]
struct Family {
    trees: HashMap<u64, Branches>,
    next_tree: u64,
    /// Children that no job started, as when the agent is the first process of a container.
    foreign: HashSet<Pid>,
}

struct Branches {
    leader: Pid,
    started: u64,
    /// Its processes that are children of the agent.
    roots: HashSet<Pid>,
    signalled: HashSet<Pid>,
    /// The processes that were sent SIGTERM and handle it.
    handlers: HashSet<Pid>,
    progress: watch::Sender<Progress>,
}

#[derive(Default, Clone, Copy)]
struct Progress {
    exit: Option<WaitStatus>,
    /// Whether every handler of SIGTERM that the agent has reaped exited with 0.
    handlers_succeeded: Option<bool>,
    gone: bool,
}

impl Children {
    /// Starts to adopt and reap.
    pub fn watch() -> io::Result<Self> {
        linux::adopt_orphans()?;
        let mut exits = signal(SignalKind::child())?;
        let children = Self(Arc::default());
        children.sweep();
        let reaper = children.clone();
        tokio::spawn(async move {
            while exits.recv().await.is_some() {
                reaper.sweep();
            }
        });
        Ok(children)
    }

    /// Starts `command` in a process group of its own.
    pub fn spawn(&self, mut command: Command) -> io::Result<Tree> {
        linux::let_adopt_orphans(command.process_group(0));
        let mut family = self.lock();
        let leader = Pid::from_child(&command.spawn()?);
        let started = Process::read(leader).map_or(0, |process| process.started);
        let (sender, progress) = watch::channel(Progress::default());
        let (roots, signalled) = (HashSet::from([leader]), HashSet::new());
        let key = family.next_tree;
        family.next_tree += 1;
        family.trees.insert(
            key,
            Branches {
                leader,
                started,
                roots,
                signalled,
                handlers: HashSet::new(),
                progress: sender,
            },
        );
        Ok(Tree { children: self.clone(), key, leader, started, progress })
    }

    /// Reaps what has exited and settles whose the newly adopted children are. No signal tells of
    /// an adoption, so calling this now and then keeps a foreign one from passing for a job's.
    pub fn sweep(&self) {
        let mut family = self.lock();
        if family.reap() {
            family.adopt();
        }
        for tree in family.trees.values().filter(|tree| tree.roots.is_empty()) {
            tree.progress.send_if_modified(|now| !std::mem::replace(&mut now.gone, true));
        }
    }

    fn lock(&self) -> MutexGuard<'_, Family> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Family {
    /// Says whether any child may be left.
    fn reap(&mut self) -> bool {
        loop {
            let (pid, status) = match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some(exited)) => exited,
                other => return !matches!(other, Err(rustix::io::Errno::CHILD)),
            };
            self.foreign.remove(&pid);
            for tree in self.trees.values_mut() {
                if tree.handlers.remove(&pid) {
                    tree.progress.send_modify(|now| {
                        let so_far = now.handlers_succeeded.unwrap_or(true);
                        now.handlers_succeeded = Some(so_far && status.exit_status() == Some(0));
                    });
                }
                if tree.roots.remove(&pid) && pid == tree.leader {
                    tree.progress.send_modify(|now| now.exit = now.exit.or(Some(status)));
                }
            }
        }
    }

    fn adopt(&mut self) {
        for pid in linux::children(rustix::process::getpid()) {
            let has_it = |tree: &Branches| tree.roots.contains(&pid);
            if self.foreign.contains(&pid) || self.trees.values().any(has_it) {
                continue;
            }
            let Some(orphan) = Process::read(pid) else { continue };
            let mut owners: Vec<_> =
                self.trees.values_mut().filter(|tree| tree.could_have_left(&orphan)).collect();
            // One that bears no sign of its tree is shared by all that are ending anyway.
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

impl Branches {
    fn could_have_left(&self, orphan: &Process) -> bool {
        let Progress { exit, gone, .. } = *self.progress.borrow();
        // The leader may have exited since the last reaping.
        let is_dead = || exit.is_some() || Process::read(self.leader).is_some_and(|p| p.is_zombie);
        !gone && self.started <= orphan.started && is_dead()
    }

    fn recognises(&self, orphan: &Process) -> bool {
        orphan.group == Some(self.leader) || self.signalled.contains(&orphan.pid)
    }

    fn members(&self) -> Vec<Process> {
        linux::with_descendants(self.roots.iter().copied())
    }

    /// Sends SIGTERM to all but those that the returned plan spares.
    fn terminate(&mut self) -> StopPlan {
        let members = self.members();
        let plan = StopPlan::of(&members);
        self.handlers.extend(plan.handlers.iter().map(|handler| handler.pid));
        let spared: HashSet<_> = plan.spared().map(|process| process.pid).collect();
        if spared.is_empty() {
            self.signal(Signal::TERM);
        } else {
            for member in members.iter().filter(|member| !spared.contains(&member.pid)) {
                member.signal(Signal::TERM);
            }
        }
        // A stopped process handles no signal.
        self.signal(Signal::CONT);
        plan
    }

    fn signal(&mut self, signal: Signal) {
        let members = self.members();
        let (grouped, apart): (Vec<&Process>, Vec<_>) =
            members.iter().partition(|member| member.group == Some(self.leader));
        // Signalling the group also reaches a process forked since the listing. Its number is
        // ours only while the leader or a member holds it.
        if self.roots.contains(&self.leader) || !grouped.is_empty() {
            let _ = rustix::process::kill_process_group(self.leader, signal);
        }
        apart.iter().for_each(|member| member.signal(signal));
        self.signalled.extend(members.iter().map(|member| member.pid));
    }
}

/// A program and all that it starts. Dropping it leaves them running.
pub struct Tree {
    children: Children,
    key: u64,
    pub leader: Pid,
    pub started: u64,
    progress: watch::Receiver<Progress>,
}

impl Tree {
    /// Waits for the program itself.
    pub async fn exit(&mut self) -> WaitStatus {
        loop {
            if let Some(status) = self.progress.borrow_and_update().exit {
                return status;
            }
            // The sender lasts as long as this tree.
            let _ = self.progress.changed().await;
        }
    }

    pub async fn is_gone_within(&mut self, limit: Duration) -> bool {
        let gone = self.progress.borrow().gone;
        gone || timeout(limit, self.progress.wait_for(|now| now.gone)).await.is_ok()
    }

    /// Holds it still until it is [stopped](Self::stop).
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
    }

    pub fn is_gone(&self) -> bool {
        self.progress.borrow().gone
    }

    /// Whether the program exited with 0, or those that handled its stop did.
    pub fn has_exited_cleanly(&self) -> bool {
        let Progress { exit, handlers_succeeded, .. } = *self.progress.borrow();
        handlers_succeeded.unwrap_or(exit.is_some_and(|status| status.exit_status() == Some(0)))
    }

    /// After the program has exited, gives a `tee` or a `gzip` that carries its last output the time
    /// to finish. Returns the names of the programs that go on.
    pub async fn let_finish(&mut self) -> Vec<String> {
        let began = Instant::now();
        while !self.is_gone_within(LINGER).await {
            let members = self.with_branches(|tree| tree.members()).unwrap_or_default();
            if began.elapsed() >= GRACE || !stopping::has_draining_reader(&members) {
                let mut names: Vec<_> = members.iter().map(Process::program).collect();
                names.retain(|name| !name.is_empty());
                names.sort();
                names.dedup();
                return names;
            }
        }
        Vec::new()
    }

    /// SIGTERM, then SIGKILL for what is left after the grace. Says whether it came to that.
    pub async fn stop(&mut self) -> bool {
        let began = Instant::now();
        let mut plan = self.with_branches(Branches::terminate).unwrap_or_default();
        while !self.is_gone_within(POLL_INTERVAL).await {
            if began.elapsed() >= GRACE {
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

    pub async fn kill(&mut self) {
        let began = Instant::now();
        while began.elapsed() < KILL_PATIENCE {
            self.signal(Signal::KILL);
            if self.is_gone_within(POLL_INTERVAL).await {
                return;
            }
        }
        tracing::warn!("process {}, or one that it started, has outlasted SIGKILL", self.leader);
    }

    fn signal(&self, signal: Signal) {
        self.with_branches(|tree| tree.signal(signal));
    }

    fn with_branches<T>(&self, then: impl FnOnce(&mut Branches) -> T) -> Option<T> {
        self.children.lock().trees.get_mut(&self.key).map(then)
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        let mut family = self.children.lock();
        if let Some(tree) = family.trees.remove(&self.key) {
            family.foreign.extend(tree.roots);
        }
    }
}
