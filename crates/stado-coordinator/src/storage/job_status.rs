//! Describes a job as the API shows it, apart from its cost and its checkpoint.

use stado_model::{Attempt, Batch, Job, JobState};
use stado_protocol::{AttemptStatus, JobStatus};

use super::activities::Activities;
use super::sweep_rows::JobRow;

pub(crate) fn job_status(
    batch: &Batch,
    job: Job,
    attempts: Vec<Attempt>,
    row: Option<JobRow>,
    activities: &Activities,
) -> JobStatus {
    let latest = attempts.last().filter(|attempt| attempt.ended_at.is_none());
    let activity = latest.and_then(|attempt| activities.get(attempt.id));
    JobStatus {
        id: job.id,
        batch: batch.id,
        index: row.as_ref().map_or(job.id.index, |it| it.row.index),
        origin: row.as_ref().map_or(job.id.index, |it| it.combination),
        parameters: row.iter().flat_map(|it| it.row.parameters.clone()).collect(),
        command: row.and_then(|it| it.command),
        state: job.state,
        exit_code: job.exit_code,
        attempts: job.attempts,
        provider: attempts.last().map(|attempt| attempt.provider.clone()),
        machine: attempts.last().map(|attempt| attempt.machine.clone()),
        cost_usd: None,
        waiting: batch.waiting.clone().filter(|_| job.state == JobState::Queued),
        reason: job.reason,
        stage: activity.as_ref().map(|activity| activity.stage),
        gpus: activity.unwrap_or_default().gpus,
        checkpoint: None,
        checkpoint_error: None,
        history: attempts.into_iter().map(|it| attempt_status(it, activities)).collect(),
    }
}

fn attempt_status(attempt: Attempt, activities: &Activities) -> AttemptStatus {
    let (report, reason) = (attempt.report.as_ref(), attempt.reason());
    AttemptStatus {
        id: attempt.id,
        provider: attempt.provider,
        machine: attempt.machine,
        started_at: attempt.started_at,
        ended_at: attempt.ended_at,
        reason,
        log_bytes: report.map(|report| report.log_bytes),
        output_bytes: report.map(|report| report.output_bytes),
        summary: report.map(|report| report.summary.clone()).unwrap_or_default(),
        activity: activities.get(attempt.id),
    }
}
