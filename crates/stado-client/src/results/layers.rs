//! The layers of a job's results that take more than its own status to find.

use std::path::PathBuf;

use stado_model::Target;
pub use stado_protocol::layers::{Content, Layer};
use stado_protocol::{BatchStatus, JobStatus, layers};

use super::report::{FetchError, Result};
use crate::session::Session;

pub fn for_job(batch: &BatchStatus, job: &JobStatus, content: Content) -> Vec<Layer> {
    layers::for_job(batch.checkpoint_dir.as_deref(), job, content)
}

/// The checkpoint's folder, relative to the job's results.
pub fn checkpoint_path(batch: &BatchStatus, job: &JobStatus) -> PathBuf {
    layers::checkpoint_path(batch.checkpoint_dir.as_deref(), job)
}

/// The outputs of the jobs that a rerun with `--resume` continued from, oldest first.
pub async fn for_earlier_runs(session: &Session, job: &JobStatus) -> Result<Vec<Layer>> {
    let mut found = Vec::new();
    let mut source = layers::resumed_from(job);
    while let Some(id) = source {
        let Some(job) = session.summary(Some(Target::Job(id))).await?.jobs.pop() else {
            break;
        };
        found.splice(0..0, layers::earlier_outputs(&job, &job.history));
        source = layers::resumed_from(&job);
    }
    Ok(found)
}

/// The error for a checkpoint that belongs in the job's results but cannot be fetched.
pub fn missing_checkpoint(job: &JobStatus, content: Content) -> Option<FetchError> {
    if job.checkpoint.is_some() || !layers::needs_checkpoint(job, content) {
        return None;
    }
    if let Some(cause) = &job.checkpoint_error {
        return Some(FetchError::CheckpointUnreadable(cause.clone()));
    }
    layers::has_lost_checkpoint(job).then_some(FetchError::CheckpointExpired)
}
