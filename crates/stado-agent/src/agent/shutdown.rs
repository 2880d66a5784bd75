//! Runs the main loop, and shuts the agent down on a signal or a notice of preemption.

use std::process::Stdio;
use std::time::Duration;

use stado_model::{Enrolment, Outcome};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

use super::{Agent, offline};
use crate::boot;
use crate::data::AgentDir;
use crate::error::AgentError;
use crate::job::Control;
use crate::link::Endpoint;
use crate::runtime::shell::sh;
use crate::runtime::{Children, Execution};

const SIGTERM_REASON: &str = "its agent was told to shut down";
const PREEMPTION_REASON: &str = "the vendor gave notice of preemption";
/// No vendor's notice of preemption is longer.
const TIME_TO_DELIVER: Duration = Duration::from_mins(2);
/// A shutdown can end the tunnel's session, and the coordinator then dials again.
const TIME_TO_RECONNECT: Duration = Duration::from_secs(100);
/// The shortest notice of preemption is 30 seconds.
const PREEMPTION_POLL_INTERVAL: Duration = Duration::from_secs(2);

/// SIGTERM stops the jobs and delivers what they leave. SIGINT ends them and keeps nothing.
pub async fn run(dir: &AgentDir, endpoint: Endpoint) -> Result<(), AgentError> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut agent = tokio::select! {
        agent = Agent::new(dir, endpoint.into()) => agent?,
        _ = terminate.recv() => return Ok(()),
        _ = interrupt.recv() => return Ok(()),
    };
    let enrolment = agent.endpoint.enrolment.clone();
    let children = agent.children.clone();
    // A job that the same signal killed must not be reported as failed.
    let mut was_signalled = tokio::select! {
        biased;
        _ = interrupt.recv() => true,
        _ = terminate.recv() => {
            agent.begin_shutdown(SIGTERM_REASON);
            true
        }
        () = wait_for_preemption(enrolment.as_ref(), &children) => {
            agent.host.capacity.is_preempted = true;
            agent.begin_shutdown(PREEMPTION_REASON);
            false
        }
        _ = agent.serve() => false,
    };
    if agent.shutdown_reason.is_some() {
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
            () = offline::end_machine_if_abandoned(&enrolment, &children) => {}
        }
    }
    Ok(())
}

/// Waits for the vendor's notice that it is taking a Spot machine back, which may never come.
async fn wait_for_preemption(enrolment: Option<&Enrolment>, children: &Children) {
    let Some(script) = enrolment.and_then(|enrolment| enrolment.preemption_notice.as_ref()) else {
        return std::future::pending().await;
    };
    loop {
        let mut command = sh(script);
        command.stdout(Stdio::null()).stderr(Stdio::null());
        if let Ok(mut check) = children.spawn(command)
            && check.wait().await == Outcome::Exited(0)
        {
            return;
        }
        sleep(PREEMPTION_POLL_INTERVAL).await;
    }
}

impl Agent<'_> {
    /// The coordinator learns of the shutdown before any result, so it does not requeue a job here.
    fn begin_shutdown(&mut self, reason: &'static str) {
        self.shutdown_reason = Some(reason);
        self.host.capacity.is_leaving = true;
        boot::allow_logins();
        self.force_capacity_report();
        self.interrupt_jobs(reason);
    }

    /// Whether the main loop is done. An undelivered result stays on disk for the agent's next run.
    pub(super) fn is_done(&self) -> bool {
        if self.shutdown_reason.is_none() {
            return self.exits_when_idle && self.retained.is_empty();
        }
        // A machine that is ending itself has already waited for the coordinator.
        let may_reconnect = self.endpoint.enrolment.is_some()
            && self.ended_machine_at.is_none()
            && self.last_event_at.elapsed() < TIME_TO_RECONNECT;
        let is_cut_off = !self.is_welcomed() && !may_reconnect;
        self.running.is_empty()
            && self.prefetch_queue.is_empty()
            && (is_cut_off || !self.pending_uploads.has_results())
    }

    pub(super) fn interrupt_jobs(&mut self, reason: &'static str) {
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
            self.finish_attempt(ended);
        }
        self.release_retained(|_| true);
        self.host.gpus.close().await;
        let temp_dirs = self.temp_dirs.clone();
        let _ = tokio::task::spawn_blocking(move || temp_dirs.delete_all()).await;
        self.scratch.clone().clear().await;
    }

    pub(super) fn is_welcomed(&self) -> bool {
        self.connection.as_ref().is_some_and(|link| link.is_welcomed)
    }
}
