//! What the agent does once it has been without a coordinator for long enough.

use std::process::Stdio;
use std::time::Duration;

use stado_model::Enrolment;
use tokio::time::{Instant, sleep};

use crate::job::shell::sh;
use crate::process::Children;

/// Long enough for a coordinator on this host to restart.
const SOCKET_PATIENCE: Duration = Duration::from_secs(10);
/// Long enough for a standby to take over.
const STANDBY_PATIENCE: Duration = Duration::from_mins(1);
/// How long a result is kept on a machine that can delete itself and cannot keep its disk.
const RESULT_PATIENCE: Duration = Duration::from_hours(24);
pub const BETWEEN_RELEASES: Duration = Duration::from_mins(1);
pub const ABANDONED: &str = "it has been abandoned";

/// The time for which the agent has had neither a coordinator nor a running job.
pub struct Absence {
    since: Instant,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Wait,
    Exit,
    EndMachine,
}

impl Absence {
    pub fn new() -> Self {
        Self { since: Instant::now() }
    }

    pub fn is_brief(&self) -> bool {
        self.since.elapsed() < STANDBY_PATIENCE
    }

    pub fn verdict(
        &self,
        enrolment: Option<&Enrolment>,
        has_results: bool,
        now: Instant,
    ) -> Verdict {
        let absent = now.duration_since(self.since);
        let Some(enrolment) = enrolment else {
            return if absent >= SOCKET_PATIENCE { Verdict::Exit } else { Verdict::Wait };
        };
        let would_lose_results = has_results && enrolment.self_stop.is_none();
        let is_due = absent.as_secs() >= enrolment.abandon_after_seconds
            && (!would_lose_results || absent >= RESULT_PATIENCE);
        if is_due { Verdict::EndMachine } else { Verdict::Wait }
    }
}

/// The release that follows a dismissal can fail, so an agent that can end its machine stays to
/// do that.
pub async fn after_dismissal(enrolment: &Enrolment, children: &Children) {
    let Some(line) = enrolment.self_end(false) else { return };
    sleep(Duration::from_secs(enrolment.abandon_after_seconds)).await;
    loop {
        release_machine(ABANDONED, line, children);
        sleep(BETWEEN_RELEASES).await;
    }
}

pub fn release_machine(why: &str, line: &str, children: &Children) {
    tracing::warn!("ending this machine: {why}");
    let mut command = sh(line);
    command.stdin(Stdio::null());
    if let Err(error) = children.spawn(command) {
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
            let absence = Absence::new();
            seconds.map(|seconds| {
                let now = absence.since + Duration::from_secs(seconds);
                absence.verdict(Some(&enrolment), has_results, now) == Verdict::EndMachine
            })
        };
        assert_eq!(ends(None, false, [3599, 3600, 3601]), [false, true, true]);
        assert_eq!(ends(None, true, [3600, 86_399, 86_400]), [false, false, true]);
        assert_eq!(ends(Some("stop"), true, [3599, 3600, 86_400]), [false, true, true]);
    }
}
