//! What becomes of a job when an attempt at it ends.

use stado_model::{Attempt, Job, JobState, Outcome};

/// A job that takes its machine down with it must not go on renting for ever.
const MOST_LOSSES: u32 = 5;

/// `attempt` has a report, or else is lost.
pub(crate) fn job_after(attempt: &Attempt, retries: u32) -> Job {
    let outcome = attempt.report.as_ref().map(|report| &report.outcome);
    let mut job = Job {
        id: attempt.id.job,
        state: JobState::Queued,
        attempts: attempt.id.number,
        setbacks: attempt.setbacks,
        exit_code: None,
        reason: attempt.reason(),
    };
    let cause = job.reason.clone().unwrap_or_default();
    match outcome {
        None | Some(Outcome::Interrupted(_)) if attempt.stopping => {
            (job.state, job.reason) = (JobState::Cancelled, Some(format!("cancelled; {cause}")));
        }
        None | Some(Outcome::Interrupted(_) | Outcome::Cancelled)
            if attempt.suspended.is_some() && !attempt.stopping => {}
        None | Some(Outcome::Interrupted(_)) => {
            job.setbacks.losses += 1;
            if job.setbacks.losses >= MOST_LOSSES {
                job.state = JobState::Failed;
                job.reason = Some(format!("lost its machine {MOST_LOSSES} times; last: {cause}"));
            }
        }
        Some(outcome) if outcome.state() == JobState::Failed && !attempt.stopping => {
            job.setbacks.failures += 1;
            if job.setbacks.failures > retries {
                (job.state, job.exit_code) = (JobState::Failed, outcome.exit_code());
            }
        }
        Some(outcome) => (job.state, job.exit_code) = (outcome.state(), outcome.exit_code()),
    }
    job
}
