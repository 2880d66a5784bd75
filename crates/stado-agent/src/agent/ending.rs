//! How the agent's jobs and its run come to an end unasked: a signal, a vendor's notice, a spent
//! budget, or a coordinator that stays away.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use stado_model::AttemptId;
use stado_protocol::link::HEARTBEAT;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep};

use super::Agent;
use crate::absence::{self, Absence, BETWEEN_RELEASES, Verdict};
use crate::folder::Folder;
use crate::funding::Cover;
use crate::job::Order;
use crate::link::Endpoint;
use crate::{AgentError, boot, notice};

const SHUTDOWN: &str = "its agent was told to shut down";
const PREEMPTION: &str = "the vendor gave notice of preemption";
const BUDGET: &str = "its budget ended while its machine was cut off from the coordinator";
/// No vendor's notice is longer.
const TIME_TO_DELIVER: Duration = Duration::from_mins(2);
/// A shutdown can end the tunnel's session, and the coordinator then dials again.
const TIME_TO_RECONNECT: Duration = Duration::from_secs(100);

pub(super) struct Leaving {
    pub reason: &'static str,
}

/// SIGTERM stops the jobs and delivers what they leave. SIGINT ends them and keeps nothing.
pub async fn run(folder: &Folder, endpoint: Endpoint) -> Result<(), AgentError> {
    let mut terminate = signal(SignalKind::terminate()).map_err(AgentError::System)?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(AgentError::System)?;
    let mut agent = tokio::select! {
        agent = Agent::new(folder, endpoint) => agent?,
        _ = terminate.recv() => return Ok(()),
        _ = interrupt.recv() => return Ok(()),
    };
    let (enrolment, children) = (agent.endpoint.enrolment().cloned(), agent.children.clone());
    // A job that the same signal killed must not be reported as failed.
    let (warning, mut was_signalled) = tokio::select! {
        biased;
        _ = interrupt.recv() => (None, true),
        _ = terminate.recv() => (Some(SHUTDOWN), true),
        () = notice::preemption(enrolment.as_ref(), &children) => (Some(PREEMPTION), false),
        _ = agent.serve() => (None, false),
    };
    if let Some(reason) = warning {
        agent.begin_to_leave(reason);
        tokio::select! {
            _ = interrupt.recv() => was_signalled = true,
            () = sleep(TIME_TO_DELIVER) => {}
            _ = agent.serve() => {}
        }
    }
    agent.shut_down().await;
    if let Some(enrolment) = enrolment.filter(|_| !was_signalled) {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            () = absence::after_dismissal(&enrolment, &children) => {}
        }
    }
    Ok(())
}

impl Agent<'_> {
    /// The coordinator hears of it before any result, so no job that it puts back returns here.
    fn begin_to_leave(&mut self, reason: &'static str) {
        self.leaving = Some(Leaving { reason });
        self.host.capacity.is_leaving = true;
        self.host.capacity.is_preempted = reason == PREEMPTION;
        boot::allow_logins();
        if let Some(connection) = &mut self.connection {
            connection.told_at = None;
        }
        self.interrupt_jobs(reason);
    }

    /// A result that cannot be delivered stays on disk for the agent's next run.
    pub(super) fn has_left(&self) -> bool {
        if self.leaving.is_none() {
            return self.is_adjourned && self.kept.is_empty();
        }
        // A machine that is ending its own bill has waited already.
        let may_reconnect = self.endpoint.enrolment().is_some()
            && self.released_at.is_none()
            && self.heard_at.elapsed() < TIME_TO_RECONNECT;
        let is_alone = !self.is_welcomed() && !may_reconnect;
        self.running.is_empty()
            && self.line.is_empty()
            && (is_alone || !self.deliveries.has_results())
    }

    fn interrupt_jobs(&mut self, reason: &'static str) {
        for (id, job) in self.running.iter_mut().filter(|(_, job)| job.interruption.is_none()) {
            tracing::warn!("stopping {id}: {reason}");
            job.interruption = Some(reason);
            job.order.send_modify(|order| *order = Order::Interrupt.max(*order));
        }
    }

    /// Unfinished attempts leave no result, so the coordinator runs their jobs elsewhere.
    async fn shut_down(mut self) {
        self.connection = None;
        self.events.close();
        for running in self.running.values() {
            running.order.send_replace(Order::Abandon);
        }
        while let Some(ended) = self.tasks.join_next_with_id().await {
            self.ended(ended);
        }
        self.release_kept(|_| true);
        self.host.gpus.close().await;
        let temp_dirs = self.temp_dirs.clone();
        let _ = tokio::task::spawn_blocking(move || temp_dirs.delete_all()).await;
        self.scratch.clone().empty().await;
    }

    /// A result that is still to be delivered keeps its folder until it is forgotten.
    pub(super) fn release_kept(&mut self, is_unwanted: impl Fn(AttemptId) -> bool) {
        for id in self.kept.release(is_unwanted) {
            if !self.deliveries.holds(id) {
                self.scratch.throw_away(self.folder.attempt(id).root());
            }
        }
    }

    /// While the coordinator is heard, the decision is its own.
    pub(super) fn keep_to_budget(&mut self) {
        // A connection that has gone silent is given up too late for this.
        let is_heard = self.is_welcomed() && self.heard_at.elapsed() < HEARTBEAT * 3 / 2;
        let cover = if is_heard { Cover::Paid } else { self.funds.cover() };
        if cover >= Cover::StopJobs {
            self.interrupt_jobs(BUDGET);
        }
        if cover == Cover::EndMachine {
            self.end_machine("its budget is spent");
        }
    }

    /// While the agent lives the line has not worked, so it is run again now and then.
    fn end_machine(&mut self, why: &str) {
        let holds_results = self.deliveries.has_results() || !self.running.is_empty();
        if self.released_at.is_none_or(|at| at.elapsed() >= BETWEEN_RELEASES)
            && let Some(line) = self.endpoint.enrolment().and_then(|it| it.self_end(holds_results))
        {
            self.released_at = Some(Instant::now());
            self.funds.note_machine_ended();
            // A vendor may cut the power before the system has written the results.
            rustix::fs::sync();
            absence::release_machine(why, line, &self.children);
        }
    }

    pub(super) fn mind_absence(&mut self) -> ControlFlow<()> {
        // An attempt that waits for an archive would wait for ever.
        if self.is_welcomed() || self.running.values().any(|job| !job.awaits_download()) {
            self.absence = None;
            return Continue(());
        }
        let has_results = self.deliveries.has_results();
        let absence = self.absence.get_or_insert_with(Absence::new);
        match absence.verdict(self.endpoint.enrolment(), has_results, Instant::now()) {
            Verdict::Wait => {}
            Verdict::Exit if !self.kept.is_empty() && self.folder.root().exists() => {}
            Verdict::Exit if has_results && self.endpoint.has_standby() && absence.is_brief() => {}
            Verdict::Exit => {
                tracing::info!("leaving: there is no coordinator, and no job runs");
                return Break(());
            }
            Verdict::EndMachine => self.end_machine(absence::ABANDONED),
        }
        Continue(())
    }

    fn is_welcomed(&self) -> bool {
        self.connection.as_ref().is_some_and(|link| link.is_welcomed)
    }
}
