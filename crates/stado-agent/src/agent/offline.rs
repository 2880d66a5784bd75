//! What the agent does without a coordinator: it enforces the budget, and after a long time it
//! exits or ends its machine.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use stado_model::Enrolment;
use stado_protocol::link::HEARTBEAT;
use tokio::time::{Instant, sleep};

use super::Agent;
use crate::runtime::Children;
use crate::runtime::shell::sh;

/// Long enough for a coordinator on this host to restart.
const SOCKET_TIMEOUT: Duration = Duration::from_secs(10);
/// Long enough for a standby to take over.
const STANDBY_TIMEOUT: Duration = Duration::from_mins(1);
/// How long a result is kept on a machine that can delete itself and cannot keep its disk.
const RESULT_TIMEOUT: Duration = Duration::from_hours(24);
const END_MACHINE_INTERVAL: Duration = Duration::from_mins(1);
const ABANDONED_REASON: &str = "it has been abandoned";
const BUDGET_REASON: &str = "its budget ended while its machine was cut off from the coordinator";

impl Agent<'_> {
    /// Enforces the budget, but only while the coordinator is not connected to do so.
    pub(super) fn enforce_budget(&mut self) {
        // A silent connection takes too long to time out, so the last message's age is checked too.
        let is_connected = self.is_welcomed() && self.last_event_at.elapsed() < HEARTBEAT * 3 / 2;
        if !is_connected && self.budget.must_stop_jobs() {
            self.interrupt_jobs(BUDGET_REASON);
            if self.budget.must_end_machine() {
                self.end_machine("its budget is spent");
            }
        }
    }

    pub(super) fn check_offline(&mut self) -> ControlFlow<()> {
        // An attempt that waits for a download does not count, since it would wait for ever.
        let has_jobs = self.running.values().any(|job| !job.awaits_download(&self.downloads));
        if self.is_welcomed() || has_jobs {
            self.offline_since = None;
            return Continue(());
        }
        let offline = self.offline_since.get_or_insert_with(Instant::now).elapsed();
        let has_results = self.pending_uploads.has_results();
        if let Some(enrolment) = &self.endpoint.enrolment {
            if is_abandoned(enrolment, has_results, offline) {
                self.end_machine(ABANDONED_REASON);
            }
            return Continue(());
        }
        let awaits_standby = has_results && self.endpoint.has_standby();
        let timeout = if awaits_standby { STANDBY_TIMEOUT } else { SOCKET_TIMEOUT };
        if offline < timeout || (!self.retained.is_empty() && self.dir.root.exists()) {
            return Continue(());
        }
        tracing::info!("exiting: there is no coordinator, and no job runs");
        Break(())
    }

    /// Runs the vendor's script. If the agent is still alive later, that failed and is repeated.
    fn end_machine(&mut self, reason: &str) {
        let has_results = self.pending_uploads.has_results() || !self.running.is_empty();
        if self.ended_machine_at.is_none_or(|at| at.elapsed() >= END_MACHINE_INTERVAL)
            && let Some(enrolment) = &self.endpoint.enrolment
            && let Some(script) = enrolment.self_end(has_results)
        {
            self.ended_machine_at = Some(Instant::now());
            let _ = self.budget.save(true);
            // A vendor may cut the power before the system has written the results.
            rustix::fs::sync();
            run_end_script(reason, script, &self.children);
        }
    }
}

fn is_abandoned(enrolment: &Enrolment, has_results: bool, offline: Duration) -> bool {
    let would_lose_results = has_results && enrolment.self_stop.is_none();
    offline.as_secs() >= enrolment.abandon_after_seconds
        && (!would_lose_results || offline >= RESULT_TIMEOUT)
}

/// The coordinator's release of the machine can fail, so after a shutdown message, an agent that
/// can end its own machine stays to do that.
pub async fn end_machine_if_abandoned(enrolment: &Enrolment, children: &Children) {
    let Some(script) = enrolment.self_end(false) else { return };
    sleep(Duration::from_secs(enrolment.abandon_after_seconds)).await;
    loop {
        run_end_script(ABANDONED_REASON, script, children);
        sleep(END_MACHINE_INTERVAL).await;
    }
}

fn run_end_script(reason: &str, script: &str, children: &Children) {
    tracing::warn!("ending this machine: {reason}");
    if let Err(error) = children.spawn(sh(script)) {
        tracing::error!("cannot end this machine: {error}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_delays_the_end_by_a_day_only_where_the_disk_cannot_be_kept() {
        let ends = |self_stop: Option<&str>, has_results, seconds: [u64; 3]| {
            let enrolment = Enrolment {
                abandon_after_seconds: 3600,
                self_release: Some("delete".to_owned()),
                self_stop: self_stop.map(str::to_owned),
                ..Enrolment::default()
            };
            seconds.map(|it| is_abandoned(&enrolment, has_results, Duration::from_secs(it)))
        };
        assert_eq!(ends(None, false, [3599, 3600, 3601]), [false, true, true]);
        assert_eq!(ends(None, true, [3600, 86_399, 86_400]), [false, false, true]);
        assert_eq!(ends(Some("stop"), true, [3599, 3600, 86_400]), [false, true, true]);
    }
}
