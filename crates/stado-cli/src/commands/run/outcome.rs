//! What `run` fetches and reports once a batch has ended.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use serde_json::{Value, json};
use stado_client::Session;
use stado_client::results;
use stado_model::{BatchId, JobState, Target};
use stado_protocol::{JobStatus, Status};

use crate::jobs::follow::Follower;
use crate::jobs::steps::{self, Steps};
use crate::jobs::{describe, failed, fetch, result_notes};

/// What following a batch has shown of it.
pub struct Followed {
    has_shown_a_transfer: bool,
    is_log_elsewhere: bool,
    time: String,
}

pub struct Outcome {
    batch: BatchId,
    pub status: Status,
    /// The results folder, if anything was written.
    outputs: Option<PathBuf>,
}

impl Followed {
    pub fn by(follower: &Follower) -> Self {
        Self {
            has_shown_a_transfer: follower.monitor.has_shown_a_transfer(),
            is_log_elsewhere: follower.is_log_elsewhere,
            time: follower.steps.as_ref().map(Steps::elapsed).unwrap_or_default(),
        }
    }
}

impl Outcome {
    /// Fetches the batch's results into `dir`, or the default folder.
    pub async fn collect(session: &Session, batch: BatchId, dir: Option<&Path>) -> Result<Self> {
        let target = Target::Batch(batch);
        let status = session.started_jobs(target).await?;
        if !results::has_results(&status)? {
            return Ok(Self { batch, status, outputs: None });
        }
        let advice =
            || format!("cannot fetch the outputs, which are kept for `stado results {batch} DIR`");
        let fetched =
            fetch::save(session, target, &status, &fetch::Selection::default(), dir).await;
        Ok(Self { batch, status, outputs: Some(fetched.with_context(advice)?.dir) })
    }

    /// Returns the closing notes, and the JSON document.
    pub async fn describe(
        &self,
        session: &Session,
        followed: &Followed,
    ) -> Result<(Vec<String>, Value)> {
        let Self { batch, status, outputs } = self;
        let target = Target::Batch(*batch);
        let stage = status.batches.first().and_then(|batch| batch.stage.as_ref());
        let notes = result_notes::read(session, target, None).await;
        let largest = result_notes::largest(&notes).filter(|_| !followed.has_shown_a_transfer);
        let failures = failed::report(session, target, status).await?;
        // A single job's last lines are just above, unless its log was sent elsewhere.
        let is_log_above =
            status.counts.total() == 1 && !followed.is_log_elsewhere && stage.is_none();
        let cost = steps::cost_of(session, target).await;
        let outcome = match status.jobs.as_slice() {
            [job] if status.counts.total() == 1 => describe::outcome(job),
            _ => describe::batch_outcome(target, status),
        };
        let place = outputs.as_ref().map(|folder| format!("outputs are in {}", folder.display()));
        let place = place.as_deref().unwrap_or("no outputs");
        let summary = match stage {
            Some(stage) => format!("{stage}: {outcome}; {cost}; {place}"),
            None => format!("{outcome}; {} and {cost} in all; {place}", followed.time),
        };
        let closing = [
            failures.text.filter(|_| !is_log_above),
            largest,
            result_notes::text(target, &notes),
            failed::kept(status),
            Some(summary),
            failures.hint,
        ];
        let outputs = outputs.as_deref().map(Path::to_string_lossy);
        let mut document = json!({
            "batch": batch, "counts": status.counts, "jobs": status.jobs, "outputs": outputs,
        });
        result_notes::add_to(&mut document, &notes);
        Ok((closing.into_iter().flatten().collect(), document))
    }

    /// The exit code of the first job that did not succeed.
    pub fn exit_code(&self) -> u8 {
        let Status { counts, jobs, .. } = &self.status;
        if counts.succeeded == counts.total() {
            return 0;
        }
        let code = |job: &JobStatus| job.exit_code?.try_into().ok().filter(|code| *code != 0);
        jobs.iter().find(|job| job.state != JobState::Succeeded).and_then(code).unwrap_or(1)
    }
}
