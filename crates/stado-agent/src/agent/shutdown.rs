//! Runs the main loop, and stops jobs or the agent on a signal, a notice of preemption, a spent
//! budget or a long absence of the coordinator.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use stado_protocol::link::HEARTBEAT;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep};

use super::budget::BudgetState;
use super::offline::{OfflineAction, OfflineTimer};
use super::{Agent, vendor};
use crate::boot;
use crate::data::AgentDir;
use crate::error::AgentError;
use crate::job::Control;
use crate::link::Endpoint;

const SIGTERM_REASON: &str = "its agent was told to shut down";
const PREEMPTION_REASON: &str = "the vendor gave notice of preemption";
const BUDGET_REASON: &str = "its budget ended while its machine was cut off from the coordinator";
/// No vendor's notice of preemption is longer.
const TIME_TO_DELIVER: Duration = Duration::from_mins(2);
/// A shutdown can end the tunnel's session, and the coordinator then dials again.
const TIME_TO_RECONNECT: Duration = Duration::from_secs(100);

/// A warning that the machine is about to go away.
#[derive(Clone, Copy, PartialEq)]
enum Warning {
    Sigterm,
    Preemption,
}

/// SIGTERM stops the jobs and delivers what they leave. SIGINT ends them and keeps nothing.
pub async fn run(dir: &AgentDir, endpoint: Endpoint) -> Result<(), AgentError> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut agent = tokio::select! {
        agent = Agent::new(dir, endpoint) => agent?,
        _ = terminate.recv() => return Ok(()),
        _ = interrupt.recv() => return Ok(()),
    };
    let enrolment = agent.endpoint.enrolment().cloned();
    let children = agent.children.clone();
    // A job that the same signal killed must not be reported as failed.
    let (warning, mut was_signalled) = tokio::select! {
        biased;
        _ = interrupt.recv() => (None, true),
        _ = terminate.recv() => (Some(Warning::Sigterm), true),
        () = vendor::wait_for_preemption(enrolment.as_ref(), &children) => (Some(Warning::Preemption), false),
        _ = agent.serve() => (None, false),
    };
    if let Some(warning) = warning {
        agent.begin_shutdown(warning);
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
            () = vendor::end_machine_if_abandoned(&enrolment, &children) => {}
        }
    }
    Ok(())
}

impl Agent<'_> {
    /// The coordinator learns of the shutdown before any result, so it does not requeue a job here.
    fn begin_shutdown(&mut self, warning: Warning) {
        let is_preempted = warning == Warning::Preemption;
        let reason = if is_preempted { PREEMPTION_REASON } else { SIGTERM_REASON };
        self.shutdown_reason = Some(reason);
        self.host.capacity.is_leaving = true;
        self.host.capacity.is_preempted = is_preempted;
        boot::allow_logins();
        self.force_capacity_report();
        self.interrupt_jobs(reason);
    }

    /// Whether the main loop is done. An undelivered result stays on disk for the agent's next run.
    pub(super) fn is_done(&self) -> bool {
        if self.shutdown_reason.is_none() {
            return self.exits_when_idle && self.retained.is_empty();
        }
        // A machine that is ending its own bill has waited already.
        let may_reconnect = self.endpoint.enrolment().is_some()
            && self.ended_machine_at.is_none()
            && self.last_event_at.elapsed() < TIME_TO_RECONNECT;
        let is_cut_off = !self.is_welcomed() && !may_reconnect;
        self.running.is_empty()
            && self.prefetched.is_empty()
            && (is_cut_off || !self.deliveries.has_results())
    }

    fn interrupt_jobs(&mut self, reason: &'static str) {
        for (id, job) in self.running.iter_mut().filter(|(_, job)| job.interruption.is_none()) {
            tracing::warn!("stopping {id}: {reason}");
            job.interruption = Some(reason);
            job.control.send_modify(|control| *control = Control::Interrupt.max(*control));
        }
    }

    /// Unfinished attempts leave no result, so the coordinator runs their jobs elsewhere.
    async fn shut_down(mut self) {
        self.connection = None;
        self.events.close();
        for running in self.running.values() {
            running.control.send_replace(Control::Abandon);
        }
        while let Some(ended) = self.tasks.join_next_with_id().await {
            self.attempt_ended(ended);
        }
        self.release_retained(|_| true);
        self.host.gpus.close().await;
        let temp_dirs = self.temp_dirs.clone();
        let _ = tokio::task::spawn_blocking(move || temp_dirs.delete_all()).await;
        self.scratch.clone().clear().await;
    }

    /// Enforces the budget, but only while the coordinator is not connected to do so.
    pub(super) fn enforce_budget(&mut self) {
        // A silent connection takes too long to time out, so the last message's age is checked too.
        let is_connected = self.is_welcomed() && self.last_event_at.elapsed() < HEARTBEAT * 3 / 2;
        let state = if is_connected { BudgetState::Available } else { self.budget.state() };
        if state >= BudgetState::StopJobs {
            self.interrupt_jobs(BUDGET_REASON);
        }
        if state == BudgetState::EndMachine {
            self.end_machine("its budget is spent");
        }
    }

    /// Runs the vendor's script. If the agent is still alive later, that failed and is repeated.
    fn end_machine(&mut self, reason: &str) {
        let has_results = self.deliveries.has_results() || !self.running.is_empty();
        if self.ended_machine_at.is_none_or(|at| at.elapsed() >= vendor::END_MACHINE_INTERVAL)
            && let Some(script) = self.endpoint.enrolment().and_then(|it| it.self_end(has_results))
        {
            self.ended_machine_at = Some(Instant::now());
            self.budget.record_machine_ended();
            // A vendor may cut the power before the system has written the results.
            rustix::fs::sync();
            vendor::end_machine(reason, script, &self.children);
        }
    }

    pub(super) fn check_offline(&mut self) -> ControlFlow<()> {
        // An attempt that waits for a download does not count, since it would wait for ever.
        if self.is_welcomed()
            || self.running.values().any(|job| !job.awaits_download(&self.downloads))
        {
            self.offline = None;
            return Continue(());
        }
        let has_results = self.deliveries.has_results();
        let offline = self.offline.get_or_insert_with(OfflineTimer::new);
        match offline.action(self.endpoint.enrolment(), has_results, Instant::now()) {
            OfflineAction::Wait => {}
            OfflineAction::Exit if !self.retained.is_empty() && self.dir.root.exists() => {}
            OfflineAction::Exit
                if has_results && self.endpoint.has_standby() && offline.may_fail_over() => {}
            OfflineAction::Exit => {
                tracing::info!("leaving: there is no coordinator, and no job runs");
                return Break(());
            }
            OfflineAction::EndMachine => self.end_machine(vendor::ABANDONED),
        }
        Continue(())
    }

    fn is_welcomed(&self) -> bool {
        self.connection.as_ref().is_some_and(|link| link.is_welcomed)
    }
}
