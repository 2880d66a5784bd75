//! Whose failure the end of an attempt is, and what becomes of its job.

use stado_model::{Attempt, Job, JobState, Outcome};

/// A job that takes its machine down with it must not go on renting for ever.
const MAX_LOSSES: u32 = 5;
/// Neither must one that saves a checkpoint each time before it does.
const MAX_ATTEMPTS: u32 = 100;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Failure {
    /// The job's own. It uses a retry, if another try could end differently.
    Job { is_retryable: bool },
    /// Ours or a machine's. It never uses a retry.
    Infrastructure(Fault),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Fault {
    /// The machine or its agent went away.
    Loss,
    /// The machine could not start the job, or could not keep what it wrote.
    Machine,
    /// The batch's setup failed on the machine.
    Setup,
}

impl Failure {
    /// None if the job succeeded or was told to stop.
    pub fn of(outcome: &Outcome) -> Option<Self> {
        match outcome {
            Outcome::Exited(0) | Outcome::Cancelled => None,
            Outcome::Exited(_)
            | Outcome::Signalled(_)
            | Outcome::TimedOut
            | Outcome::Stalled(_)
            | Outcome::OutOfMemory(_)
            | Outcome::OutOfGpuMemory(_) => Some(Self::Job { is_retryable: true }),
            Outcome::Rejected(_) => Some(Self::Job { is_retryable: false }),
            Outcome::Interrupted(_) => Some(Self::Infrastructure(Fault::Loss)),
            Outcome::InfrastructureError(_) => Some(Self::Infrastructure(Fault::Machine)),
            Outcome::SetupFailed(_) => Some(Self::Infrastructure(Fault::Setup)),
        }
    }
}

/// `attempt` has a report, or else is lost. `machine_is_proven` says whether its machine was running
/// the batch's other jobs well, so that this job may be what broke it.
pub(crate) fn job_after(attempt: &Attempt, retries: u32, machine_is_proven: bool) -> Job {
    let outcome = attempt.report.as_ref().map(|report| &report.outcome);
    let mut job = Job {
        id: attempt.id.job,
        state: JobState::Queued,
        attempts: attempt.id.number,
        setbacks: attempt.setbacks,
        exit_code: None,
        reason: attempt.reason(),
    };
    let was_suspended = attempt.suspended.is_some() && !attempt.stopping;
    let failure = match outcome {
        None => Some(Failure::Infrastructure(Fault::Loss)),
        Some(Outcome::Cancelled) if was_suspended => Some(Failure::Infrastructure(Fault::Loss)),
        Some(outcome) => Failure::of(outcome),
    };
    let has_ended = match failure {
        None => true,
        Some(Failure::Job { .. }) if attempt.stopping => true,
        Some(Failure::Job { is_retryable }) => {
            job.setbacks.failures += 1;
            !is_retryable || job.setbacks.failures > retries
        }
        Some(Failure::Infrastructure(_)) if attempt.stopping => {
            job.state = JobState::Cancelled;
            job.reason = Some(format!("cancelled; {}", job.reason.unwrap_or_default()));
            false
        }
        Some(Failure::Infrastructure(fault)) => {
            let counts = match fault {
                // A job that never fits in a lifetime would otherwise start again without end.
                Fault::Loss => !was_suspended || attempt.outlived_machine,
                Fault::Machine => machine_is_proven,
                Fault::Setup => false,
            };
            if attempt.has_progressed {
                job.setbacks.losses = 0;
            }
            if counts {
                count_loss(&mut job, attempt.has_progressed);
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

fn count_loss(job: &mut Job, has_progressed: bool) {
    if !has_progressed {
        job.setbacks.losses += 1;
    }
    let limit = if job.setbacks.losses >= MAX_LOSSES {
        format!("lost its machine {MAX_LOSSES} times")
    } else if job.attempts.saturating_sub(job.setbacks.failures) >= MAX_ATTEMPTS {
        format!("has not ended in {MAX_ATTEMPTS} attempts")
    } else {
        return;
    };
    job.state = JobState::Failed;
    job.reason = Some(format!("{limit}; last: {}", job.reason.as_deref().unwrap_or_default()));
}
