//! Decides which of a job's processes get SIGTERM immediately, and which get it later.
//!
//! A trainer that saves on SIGTERM dies of a broken pipe if its `tee` is signalled with it, and of
//! a lost worker if its data loader is.

use std::collections::HashSet;

use rustix::process::Pid;

use crate::os::process::{Pipes, Process};
use crate::runtime::shell::is_shell;

#[derive(Default)]
pub struct StopPlan {
    /// The programs, other than shells, that handle SIGTERM and are sent it immediately.
    pub handlers: Vec<Process>,
    /// The handlers' descendants, each with its handler. They are signalled once that has exited.
    pub children: Vec<(Process, Pid)>,
    /// The processes that read the output of any of the above. They exit at the end of their input.
    pub readers: Vec<Process>,
}

impl StopPlan {
    /// Each parent in `members` comes before its children.
    pub fn new(members: &[Process]) -> Self {
        let mut plan = Self::default();
        let pipes: Vec<Pipes> = members.iter().map(Process::pipes).collect();
        let mut surviving = HashSet::new();
        for member in members.iter().filter(|member| !member.is_zombie) {
            let handler_pid = member.parent.and_then(|parent| plan.handler_above(parent));
            if let Some(handler_pid) = handler_pid {
                plan.children.push((*member, handler_pid));
            } else if !member.handles_sigterm() {
                continue;
            } else if !is_shell(&member.program()) {
                plan.handlers.push(*member);
            }
            surviving.insert(member.pid);
        }
        loop {
            let writers = members.iter().zip(&pipes).filter(|(it, _)| surviving.contains(&it.pid));
            let written: HashSet<_> = writers.flat_map(|(_, pipes)| &pipes.written).collect();
            let is_needed = |(member, pipes): &(&Process, &Pipes)| {
                pipes.input.is_some_and(|input| written.contains(&input))
                    && !plan.readers.contains(member)
                    && !member.handles_sigterm()
            };
            let Some((reader, _)) = members.iter().zip(&pipes).find(is_needed) else { return plan };
            plan.children.retain(|(child, _)| child != reader);
            plan.readers.push(*reader);
            surviving.insert(reader.pid);
        }
    }

    fn handler_above(&self, parent: Pid) -> Option<Pid> {
        let inherited = self.children.iter().find(|(child, _)| child.pid == parent);
        let is_handler = self.handlers.iter().any(|handler| handler.pid == parent);
        if is_handler { Some(parent) } else { inherited.map(|(_, handler_pid)| *handler_pid) }
    }
}

/// Whether any of `members` is still working through a pipe that nothing writes to any more.
pub fn has_draining_reader(members: &[Process]) -> bool {
    let pipes: Vec<Pipes> = members.iter().map(Process::pipes).collect();
    let written: HashSet<_> = pipes.iter().flat_map(|pipes| &pipes.written).collect();
    pipes.iter().any(|pipes| pipes.input.is_some_and(|input| !written.contains(&input)))
}
