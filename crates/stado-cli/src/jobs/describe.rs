//! Short descriptions of jobs, batches and machines that several commands share.

use std::time::Duration;

use indicatif::HumanBytes;
use jiff::Timestamp;
use stado_model::{JobState, Stage, Target, Transfer};
use stado_protocol::{AttemptStatus, BatchStatus, JobStatus, MachineStatus, Status};

use crate::output::{self, dollars, time_between};

/// One line on how a job ended.
pub fn outcome(job: &JobStatus) -> String {
    // If the agent reported the cancel and the engine added no cause, the reason repeats the state.
    let is_from_agent = |it: &AttemptStatus| it.log_bytes.is_some() && it.reason == job.reason;
    let is_plain_cancel =
        job.state == JobState::Cancelled && job.history.last().is_some_and(is_from_agent);
    let reason = job.reason.as_ref().filter(|_| !is_plain_cancel);
    let reason = reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
    let time = running_time(job).map(|time| format!(" after {time}")).unwrap_or_default();
    format!("{} {}{reason}{time}", job.id, job.state.as_str())
}

/// One line on how a batch or a job ended, with the reason if it could never start.
pub fn batch_outcome(id: Target, status: &Status) -> String {
    let reason = status.batches.first().and_then(|batch| batch.cancel_reason.as_ref());
    let reason = reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
    format!("{id}: {}{reason}", status.counts)
}

/// What the batch waits for, and where its data comes from and goes, with a line for each.
pub fn connections(batch: &BatchStatus) -> Vec<String> {
    let awaited = [("after", &batch.after), ("after any", &batch.after_any)];
    let awaited = awaited.into_iter().filter_map(|(kind, targets)| {
        Some(format!("{kind} {}", output::join(targets.iter().map(Target::to_string), ", ")?))
    });
    let inputs = batch.input_sources.iter().map(|(name, source)| format!("input {name}: {source}"));
    let mounts = batch.mounts.iter().map(|(path, source)| match source {
        Some(source) => format!("mount {path}: {source}"),
        None => format!("mount {path}: uploaded"),
    });
    let output = batch.output_to.iter().map(|url| format!("output to {url}"));
    awaited.chain(inputs).chain(mounts).chain(output).collect()
}

/// A table of the stages of the pipeline, if `status` is of one of them.
pub fn stages(status: &Status) -> Option<String> {
    let rows = status.stages.iter();
    let rows = rows.map(|it| [it.batch.to_string(), it.name.clone(), it.counts.to_string()]);
    (!status.stages.is_empty()).then(|| output::table(["BATCH", "STAGE", "JOBS"], rows))
}

/// The batch's stage and user, and those of its limits that are set.
pub fn limits(batch: &BatchStatus) -> Option<String> {
    let limits = [
        batch.stage.as_ref().map(|name| format!("stage {name}")),
        batch.user.as_ref().map(|user| format!("user {user}")),
        batch.budget_usd.map(|budget| match batch.pipeline {
            Some(_) => format!("pipeline budget {}", dollars(budget)),
            None => format!("budget {}", dollars(budget)),
        }),
        (batch.priority != 0).then(|| format!("priority {}", batch.priority)),
        batch.parallel.map(|max| format!("parallel {max}")),
        batch.max_failures.map(|max| format!("max failures {max}")),
        (batch.retries > 0).then(|| format!("retries {}", batch.retries)),
        (!batch.discard.is_empty()).then(|| format!("discard {}", batch.discard.join(" "))),
    ];
    output::join(limits.into_iter().flatten(), ", ")
}

/// What distinguishes a job from the rest of its sweep. The index is shown if it differs from the
/// id's.
pub fn parameters(job: &JobStatus, with_index: bool) -> Option<String> {
    let parameters = job.parameters.iter().map(|(name, value)| format!("{name}={}", short(value)));
    let index = (with_index || job.index != job.id.index).then(|| format!("index {}", job.index));
    output::join(parameters.chain(index).chain(job.command.as_deref().map(short)), " ")
}

/// The job's current upload or download, if it is large.
pub fn transfer_of(job: &JobStatus) -> Option<(&'static str, Transfer)> {
    let activity = job.history.last()?.activity.as_ref()?;
    let what = if activity.stage == Stage::Running { "returning outputs" } else { "uploading" };
    Some((what, activity.transfer.filter(|it| it.done_bytes < it.total_bytes)?))
}

/// The age and size of the job's last checkpoint.
pub fn checkpoint(job: &JobStatus) -> Option<String> {
    let Some(checkpoint) = &job.checkpoint else {
        return job.checkpoint_error.as_ref().map(|_| "unknown".to_owned());
    };
    let size = HumanBytes(checkpoint.archive.bytes);
    Some(match checkpoint.age_seconds {
        Some(age) => format!("{} ago, {size}", output::time(Duration::from_secs(age.max(1)))),
        None => size.to_string(),
    })
}

/// Why a running job's checkpoint is not being saved.
pub fn checkpoint_warning(job: &JobStatus) -> Option<&String> {
    let attempt = job.history.last().filter(|attempt| attempt.ended_at.is_none())?;
    attempt.activity.as_ref()?.checkpoint_warning.as_ref()
}

/// Why a machine was released before it became ready.
pub fn failed_machine(machine: &MachineStatus) -> Option<String> {
    let reason = machine.release_reason.as_ref()?;
    Some(match machine.release_kind == Some(stado_model::ReleaseKind::BootFailed) {
        true => reason.clone(),
        false => format!("{} did not start: {reason}", machine.name),
    })
}

pub fn stalled(cause: &str) -> String {
    format!("no job starts and no machine is released, since {cause}")
}

pub fn running_time(job: &JobStatus) -> Option<String> {
    let attempt = job.history.last()?;
    Some(time_between(attempt.started_at, attempt.ended_at.unwrap_or_else(Timestamp::now)))
}

pub fn short(text: &str) -> String {
    output::truncate(text, 60)
}

pub fn note_pending_release(MachineStatus { name, status_note, .. }: &MachineStatus) {
    let note = status_note.as_deref().unwrap_or("waiting for its release");
    output::note(format!("{name}: {note}"));
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_cancelled_job_shows_its_reason_only_if_there_is_another_cause() {
        let outcome_for = |job_reason: &str, attempt_reason: &str| {
            let attempt = json!({
                "id": "b1.0.1", "provider": "local", "machine": "m", "reason": attempt_reason,
                "started_at": "2027-01-01T00:00:00Z", "ended_at": "2027-01-01T00:00:05Z",
                "log_bytes": 0,
            });
            let job = json!({
                "id": "b1.0", "batch": "b1", "index": 0, "origin": 0, "parameters": {},
                "state": "cancelled", "attempts": 1, "reason": job_reason, "history": [attempt],
            });
            outcome(&serde_json::from_value(job).unwrap())
        };
        assert_eq!(outcome_for("cancelled", "cancelled"), "b1.0 cancelled after 5s");
        assert_eq!(
            outcome_for("cancelled; the disk is full", "the disk is full"),
            "b1.0 cancelled (cancelled; the disk is full) after 5s"
        );
    }
}
