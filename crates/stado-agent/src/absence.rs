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
const RESULT_PATIENCE: Duration = Duration::from_hours(24);
pub const BETWEEN_RELEASES: Duration = Duration::from_mins(1);
pub const ABANDONED: &str = "it has been abandoned";

/// The time for which the agent has had neither a coordinator nor a running job.
pub struct Absence {
    since: Instant,
    released_at: Option<Instant>,
}

#[derive(Debug, PartialEq)]
pub enum Verdict<'a> {
    Wait,
    Exit,
    /// Run this line, which ends the machine.
    Release(&'a str),
}

impl Absence {
    pub fn new() -> Self {
        Self { since: Instant::now(), released_at: None }
    }

    pub fn is_brief(&self) -> bool {
        self.since.elapsed() < STANDBY_PATIENCE
    }

    pub fn verdict<'a>(
        &mut self,
        enrolment: Option<&'a Enrolment>,
        has_results: bool,
        now: Instant,
    ) -> Verdict<'a> {
        let absent = now.duration_since(self.since);
        let Some(enrolment) = enrolment else {
            return if absent >= SOCKET_PATIENCE { Verdict::Exit } else { Verdict::Wait };
        };
        let is_due = absent.as_secs() >= enrolment.abandon_after_seconds
            && (!has_results || absent >= RESULT_PATIENCE)
            // While the agent lives, the line has not worked.
            && self.released_at.is_none_or(|at| now.duration_since(at) >= BETWEEN_RELEASES);
        match &enrolment.self_release {
            Some(line) if is_due => {
                self.released_at = Some(now);
                Verdict::Release(line)
            }
            _ => Verdict::Wait,
        }
    }
}

/// The release that follows a dismissal can fail, so an agent that can end its machine stays to
/// do that.
pub async fn after_dismissal(enrolment: &Enrolment, children: &Children) {
    let Some(line) = &enrolment.self_release else { return };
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
    fn results_hold_a_machine_for_a_day_and_a_release_is_tried_again() {
        let enrolment = Enrolment {
            abandon_after_seconds: 3600,
            self_release: Some("poweroff".to_owned()),
            ..Enrolment::default()
        };
        let releases = |has_results, seconds: &[u64]| {
            let mut absence = Absence::new();
            let start = absence.since;
            let at = |seconds: &u64| {
                let now = start + Duration::from_secs(*seconds);
                absence.verdict(Some(&enrolment), has_results, now) == Verdict::Release("poweroff")
            };
            seconds.iter().map(at).collect::<Vec<_>>()
        };
        assert_eq!(releases(false, &[3599, 3600, 3601, 3660]), [false, true, false, true]);
        assert_eq!(releases(true, &[3600, 86_399, 86_400]), [false, false, true]);
    }
}
