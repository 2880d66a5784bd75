//! Decides what the agent does when it has had no coordinator for a long time.

use std::time::Duration;

use stado_model::Enrolment;
use tokio::time::Instant;

/// Long enough for a coordinator on this host to restart.
const SOCKET_TIMEOUT: Duration = Duration::from_secs(10);
/// Long enough for a standby to take over.
const STANDBY_TIMEOUT: Duration = Duration::from_mins(1);
/// How long a result is kept on a machine that can delete itself and cannot keep its disk.
const RESULT_TIMEOUT: Duration = Duration::from_hours(24);

/// Measures how long the agent has had neither a coordinator nor a running job.
pub struct OfflineTimer {
    since: Instant,
}

#[derive(Debug, PartialEq)]
pub enum OfflineAction {
    Wait,
    Exit,
    EndMachine,
}

impl OfflineTimer {
    pub fn new() -> Self {
        Self { since: Instant::now() }
    }

    pub fn may_fail_over(&self) -> bool {
        self.since.elapsed() < STANDBY_TIMEOUT
    }

    pub fn action(
        &self,
        enrolment: Option<&Enrolment>,
        has_results: bool,
        now: Instant,
    ) -> OfflineAction {
        let offline = now.duration_since(self.since);
        let Some(enrolment) = enrolment else {
            let is_due = offline >= SOCKET_TIMEOUT;
            return if is_due { OfflineAction::Exit } else { OfflineAction::Wait };
        };
        let would_lose_results = has_results && enrolment.self_stop.is_none();
        let is_due = offline.as_secs() >= enrolment.abandon_after_seconds
            && (!would_lose_results || offline >= RESULT_TIMEOUT);
        if is_due { OfflineAction::EndMachine } else { OfflineAction::Wait }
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
            let timer = OfflineTimer::new();
            seconds.map(|seconds| {
                let now = timer.since + Duration::from_secs(seconds);
                timer.action(Some(&enrolment), has_results, now) == OfflineAction::EndMachine
            })
        };
        assert_eq!(ends(None, false, [3599, 3600, 3601]), [false, true, true]);
        assert_eq!(ends(None, true, [3600, 86_399, 86_400]), [false, false, true]);
        assert_eq!(ends(Some("stop"), true, [3599, 3600, 86_400]), [false, true, true]);
    }
}
