//! Decides whether a job is retried, requeued or ended once one of its attempts has ended.

use stado_model::{Attempt, Failure, Fault, Job, JobState, Outcome};

use crate::reasons::JobEnd;

/// A job that crashes its machine must not keep renting new ones for ever.
const MAX_LOSSES: u32 = 5;
/// The same applies to a job that saves a checkpoint before each crash.
const MAX_ATTEMPTS: u32 = 100;

/// The job's record after `attempt`, which was lost unless it has a report. `machine_is_proven` is
/// whether its machine ran the batch's other jobs well, in which case this job may have broken it.
pub(super) fn job_after(attempt: &Attempt, retries: u32, machine_is_proven: bool) -> Job {
    let outcome = attempt.report.as_ref().map(|report| &report.outcome);
    let mut job = Job {
        id: attempt.id.job,
        state: JobState::Queued,
        attempts: attempt.id.number,
        failure_counts: attempt.failure_counts,
        exit_code: None,
        reason: attempt.reason(),
    };
    let was_suspended = attempt.suspended.is_some() && !attempt.stopping;
    let failure = match outcome {
        None => Some(Failure::Infrastructure(Fault::Loss)),
        Some(Outcome::Cancelled) if was_suspended => Some(Failure::Infrastructure(Fault::Loss)),
        Some(outcome) => Failure::from_outcome(outcome),
    };
    let has_ended = match failure {
        None => true,
        Some(Failure::Job { .. }) if attempt.stopping => true,
        Some(Failure::Job { is_retryable }) => {
            job.failure_counts.failures += 1;
            !is_retryable || job.failure_counts.failures > retries
        }
        Some(Failure::Infrastructure(_)) if attempt.stopping => {
            job.state = JobState::Cancelled;
            job.reason =
                Some(JobEnd::Cancelled { last: &job.reason.unwrap_or_default() }.to_string());
            false
        }
        Some(Failure::Infrastructure(fault)) => {
            let counts_as_loss = match fault {
                // A job that never fits in a lifetime would otherwise restart for ever.
                Fault::Loss => !was_suspended || attempt.outlived_machine,
                Fault::Machine => machine_is_proven,
                Fault::Setup => false,
            };
            if attempt.has_new_checkpoint {
                job.failure_counts.losses = 0;
            }
            if counts_as_loss {
                count_loss(&mut job, attempt.has_new_checkpoint);
            }
            false
        }
    };
    if let Some(outcome) = outcome.filter(|_| has_ended) {
        job.state = outcome.state();
        job.exit_code = outcome.exit_code();
    }
    job
}

fn count_loss(job: &mut Job, has_new_checkpoint: bool) {
    if !has_new_checkpoint {
        job.failure_counts.losses += 1;
    }
    let last = job.reason.as_deref().unwrap_or_default();
    let end = if job.failure_counts.losses >= MAX_LOSSES {
        JobEnd::TooManyLosses { max: MAX_LOSSES, last }
    } else if job.attempts.saturating_sub(job.failure_counts.failures) >= MAX_ATTEMPTS {
        JobEnd::TooManyAttempts { max: MAX_ATTEMPTS, last }
    } else {
        return;
    };
    job.state = JobState::Failed;
    job.reason = Some(end.to_string());
}
