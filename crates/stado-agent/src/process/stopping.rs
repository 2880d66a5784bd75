//! Which of a job's processes get SIGTERM at once, and which a process that handles it still needs.
//!
//! A trainer that saves on SIGTERM dies of a broken pipe if its `tee` is signalled with it, and of a
//! lost worker if its data loader is.

use std::collections::HashSet;

use rustix::process::Pid;

use crate::job::shell::is_shell;
use crate::linux::{Pipes, Process};

#[derive(Default)]
pub struct StopPlan {
    /// The programs, other than shells, that handle SIGTERM and are sent it at once.
    pub handlers: Vec<Process>,
    /// What those have started. They are signalled once their handler has gone.
    pub children: Vec<(Process, Pid)>,
    /// What reads the output of any of these. They end by themselves at the end of their input.
    pub readers: Vec<Process>,
}

impl StopPlan {
    /// Each parent in `members` comes before its children.
    pub fn of(members: &[Process]) -> Self {
        let mut plan = Self::default();
        let pipes: Vec<Pipes> = members.iter().map(Process::pipes).collect();
        let mut surviving = HashSet::new();
        for member in members.iter().filter(|member| !member.is_zombie) {
            let guardian = member.parent.and_then(|parent| plan.guardian_of_children(parent));
            if let Some(guardian) = guardian {
                plan.children.push((*member, guardian));
            } else if !member.survives_sigterm() {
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
                    && !member.survives_sigterm()
            };
            let Some((reader, _)) = members.iter().zip(&pipes).find(is_needed) else { return plan };
            plan.children.retain(|(child, _)| child != reader);
            plan.readers.push(*reader);
            surviving.insert(reader.pid);
        }
    }

    pub fn spared(&self) -> impl Iterator<Item = &Process> {
        self.children.iter().map(|(child, _)| child).chain(&self.readers)
    }

    fn guardian_of_children(&self, parent: Pid) -> Option<Pid> {
        let inherited = self.children.iter().find(|(child, _)| child.pid == parent);
        let is_handler = self.handlers.iter().any(|handler| handler.pid == parent);
        if is_handler { Some(parent) } else { inherited.map(|(_, guardian)| *guardian) }
    }
}

/// Whether any of `members` is still working through a pipe that nothing writes to any more.
pub fn has_draining_reader(members: &[Process]) -> bool {
    let pipes: Vec<Pipes> = members.iter().map(Process::pipes).collect();
    let written: HashSet<_> = pipes.iter().flat_map(|pipes| &pipes.written).collect();
    pipes.iter().any(|pipes| pipes.input.is_some_and(|input| !written.contains(&input)))
}
