//! Chooses the layers that make up a job's results: its outputs, its checkpoint, and the outputs of
//! the attempts that it resumed from.

use std::path::{Component, Path, PathBuf};

use stado_model::JobId;

use crate::content::ContentId;
use crate::{AttemptStatus, CheckpointStatus, JobStatus};

/// Where the files of `$STADO_CHECKPOINT_DIR` go in the results.
const CHECKPOINT_FOLDER: &str = "checkpoint";

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Content {
    #[default]
    Results,
    /// Also what the jobs that have not ended have written so far.
    ResultsSoFar,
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

/// A job's layers in unpacking order. Each one overwrites files of those before it. `checkpoint_dir`
/// is the folder that its `--checkpoint` names.
pub fn for_job(checkpoint_dir: Option<&str>, job: &JobStatus, content: Content) -> Vec<Layer> {
    let checkpoint = Layer::checkpoint(job, checkpoint_path(checkpoint_dir, job));
    let checkpoint = checkpoint.filter(|_| needs_checkpoint(job, content));
    if content == Content::ResultsSoFar && !job.state.is_final() {
        let (last, earlier) = job.history.split_last().unzip();
        let earlier = earlier_outputs(job, earlier.unwrap_or_default());
        return earlier.chain(checkpoint).chain(last.and_then(outputs_of)).collect();
    }
    let ended = job.history.split_last().filter(|_| job.state.is_final());
    let Some((last, earlier)) = ended.filter(|_| content != Content::CheckpointOnly) else {
        return Vec::from_iter(checkpoint);
    };
    earlier_outputs(job, earlier).chain(checkpoint).chain(outputs_of(last)).collect()
}

/// The job that a rerun with `--resume` continued from. Its outputs are earlier layers.
pub fn resumed_from(job: &JobStatus) -> Option<JobId> {
    job.checkpoint.as_ref()?.resumed_from.filter(|source| source.batch < job.id.batch)
}

/// A job that resumes does not write again what it wrote before its checkpoint.
pub fn earlier_outputs(job: &JobStatus, attempts: &[AttemptStatus]) -> impl Iterator<Item = Layer> {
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
pub fn needs_checkpoint(job: &JobStatus, content: Content) -> bool {
    if content == Content::CheckpointOnly
        || (content == Content::ResultsSoFar && !job.state.is_final())
    {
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
pub fn checkpoint_path(checkpoint_dir: Option<&str>, job: &JobStatus) -> PathBuf {
    let reported = job.history.last().and_then(|last| last.summary.checkpoint_path.as_deref());
    let path = reported.or(checkpoint_dir).unwrap_or(CHECKPOINT_FOLDER);
    Path::new(path).components().filter(|part| matches!(part, Component::Normal(_))).collect()
}

/// Whether the job ended with a stored checkpoint, which has since been deleted.
pub fn has_lost_checkpoint(job: &JobStatus) -> bool {
    let had_one = job.history.last().is_some_and(|last| last.summary.checkpoint_path.is_some());
    had_one && job.checkpoint.is_none()
}
