//! Chooses the layers that make up a job's results: its outputs, its checkpoint, and the outputs of
//! the attempts that it resumed from.

use std::path::{Component, Path, PathBuf};

use stado_model::{JobId, Target};
use stado_protocol::content::ContentId;
use stado_protocol::{AttemptStatus, BatchStatus, CheckpointStatus, JobStatus};

use super::report::{FetchError, Result};
use crate::session::Session;

/// Where the files of `$STADO_CHECKPOINT_DIR` go in the results.
const CHECKPOINT_FOLDER: &str = "checkpoint";

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Content {
    #[default]
    Results,
    CheckpointOnly,
}

pub struct Layer {
    pub id: ContentId,
    /// The job that has it, which may have inherited it.
    pub job: JobId,
    /// Its folder within the job's results.
    pub inside: PathBuf,
    pub bytes: u64,
}

impl Layer {
    pub fn checkpoint(job: &JobStatus, inside: PathBuf) -> Option<Self> {
        let CheckpointStatus { attempt, archive, .. } = job.checkpoint.as_ref()?;
        let id = ContentId::Checkpoint(*attempt, archive.sha256.clone());
        Some(Self { id, job: job.id, inside, bytes: archive.bytes })
    }
}

/// A job's layers in unpacking order. Each one overwrites files of those before it.
pub fn for_job(batch: &BatchStatus, job: &JobStatus, content: Content) -> Vec<Layer> {
    let checkpoint = Layer::checkpoint(job, checkpoint_path(batch, job));
    let checkpoint = checkpoint.filter(|_| needs_checkpoint(job, content));
    let ended = job.history.split_last().filter(|_| job.state.is_final());
    let Some((last, earlier)) = ended.filter(|_| content == Content::Results) else {
        return Vec::from_iter(checkpoint);
    };
    earlier_outputs(job, earlier).chain(checkpoint).chain(outputs_of(last)).collect()
}

/// The outputs of the jobs that a rerun with `--resume` continued from, oldest first.
pub async fn for_earlier_runs(session: &Session, job: &JobStatus) -> Result<Vec<Layer>> {
    let source_of = |job: &JobStatus| {
        job.checkpoint.as_ref()?.resumed_from.filter(|source| source.batch < job.id.batch)
    };
    let mut layers = Vec::new();
    let mut source = source_of(job);
    while let Some(id) = source {
        let Some(job) = session.summary(Some(Target::Job(id))).await?.jobs.pop() else {
            break;
        };
        layers.splice(0..0, earlier_outputs(&job, &job.history));
        source = source_of(&job);
    }
    Ok(layers)
}

/// A job that resumes does not write again what it wrote before its checkpoint.
fn earlier_outputs(job: &JobStatus, attempts: &[AttemptStatus]) -> impl Iterator<Item = Layer> {
    let was_resumed = |attempt: &&AttemptStatus| {
        job.checkpoint.as_ref().is_some_and(|it| attempt.id.number >= it.resumed_after)
    };
    attempts.iter().filter(was_resumed).filter_map(outputs_of)
}

fn outputs_of(attempt: &AttemptStatus) -> Option<Layer> {
    let bytes = attempt.output_bytes.filter(|bytes| *bytes > 0)?;
    Some(Layer {
        id: ContentId::Outputs(attempt.id),
        job: attempt.id.job,
        inside: PathBuf::new(),
        bytes,
    })
}

/// Whether the job's stored checkpoint, if it has one, is to be fetched.
fn needs_checkpoint(job: &JobStatus, content: Content) -> bool {
    if content == Content::CheckpointOnly {
        return true;
    }
    let Some(last) = job.history.last().filter(|_| job.state.is_final()) else { return false };
    match last.output_bytes {
        _ if last.summary.checkpoint_path.is_some() => true,
        // Its machine was lost.
        None => true,
        // It ended before it could restore or save one, as when its setup fails.
        Some(0) => job.checkpoint.as_ref().is_some_and(|it| it.attempt != last.id),
        Some(_) => false,
    }
}

/// The checkpoint's folder, relative to the job's results.
pub fn checkpoint_path(batch: &BatchStatus, job: &JobStatus) -> PathBuf {
    let reported = job.history.last().and_then(|last| last.summary.checkpoint_path.as_deref());
    let path = reported.or(batch.checkpoint_dir.as_deref()).unwrap_or(CHECKPOINT_FOLDER);
    Path::new(path).components().filter(|part| *part != Component::CurDir).collect()
}

/// The error for a checkpoint that belongs in the job's results but cannot be fetched.
pub fn missing_checkpoint(job: &JobStatus, content: Content) -> Option<FetchError> {
    if job.checkpoint.is_some() || !needs_checkpoint(job, content) {
        return None;
    }
    if let Some(cause) = &job.checkpoint_error {
        return Some(FetchError::CheckpointUnreadable(cause.clone()));
    }
    job.history.last()?.summary.checkpoint_path.is_some().then_some(FetchError::CheckpointExpired)
}
