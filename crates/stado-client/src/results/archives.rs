//! Chooses and downloads the archives that make up a job's results.

use std::fs::File;
use std::io::Write;
use std::path::{Component, Path, PathBuf};

use bytes::Bytes;
use stado_content::Digest;
use stado_model::{AttemptId, Bundle, JobId, Target};
use stado_protocol::{ApiError, AttemptStatus, BatchStatus, ErrorCode, JobStatus};

use super::Fetch;
use super::report::{FetchError, FetchEvent, Result, cannot};
use crate::routes;
use crate::session::Session;

/// Where the files of `$STADO_CHECKPOINT_DIR` go in the results.
const CHECKPOINT_FOLDER: &str = "checkpoint";
/// A running job can replace its checkpoint during each download.
const MAX_CHECKPOINT_TRIES: u32 = 5;

#[derive(Clone, Copy, PartialEq)]
pub enum Content {
    Results,
    CheckpointOnly,
}

pub enum Archive {
    Outputs { attempt: AttemptId, bytes: u64 },
    Checkpoint { archive: Bundle, inside: PathBuf },
}

impl Archive {
    pub fn bytes(&self) -> u64 {
        match self {
            Self::Outputs { bytes, .. } => *bytes,
            Self::Checkpoint { archive, .. } => archive.bytes,
        }
    }
}

/// A job's archives in unpacking order. Each one overwrites files of those before it.
pub fn for_job(batch: &BatchStatus, job: &JobStatus, content: Content) -> Vec<Archive> {
    let checkpoint = job.checkpoint.as_ref().filter(|_| needs_checkpoint(job, content));
    let checkpoint = checkpoint.map(|checkpoint| Archive::Checkpoint {
        archive: checkpoint.archive.clone(),
        inside: checkpoint_path(batch, job),
    });
    let ended = job.history.split_last().filter(|_| job.state.is_final());
    let Some((last, earlier)) = ended.filter(|_| content == Content::Results) else {
        return Vec::from_iter(checkpoint);
    };
    earlier_outputs(job, earlier).chain(checkpoint).chain(outputs_of(last)).collect()
}

/// The outputs of the jobs that a rerun with `--resume` continued from, oldest first.
pub async fn for_earlier_runs(session: &Session, job: &JobStatus) -> Result<Vec<Archive>> {
    let source_of = |job: &JobStatus| {
        job.checkpoint.as_ref()?.resumed_from.filter(|source| source.batch < job.id.batch)
    };
    let mut archives = Vec::new();
    let mut source = source_of(job);
    while let Some(id) = source {
        let Some(job) = session.summary(Some(Target::Job(id))).await?.jobs.pop() else {
            break;
        };
        archives.splice(0..0, earlier_outputs(&job, &job.history));
        source = source_of(&job);
    }
    Ok(archives)
}

/// A job that resumes does not write again what it wrote before its checkpoint.
fn earlier_outputs(job: &JobStatus, attempts: &[AttemptStatus]) -> impl Iterator<Item = Archive> {
    let was_resumed = |attempt: &&AttemptStatus| {
        job.checkpoint.as_ref().is_some_and(|it| attempt.id.number >= it.resumed_after)
    };
    attempts.iter().filter(was_resumed).filter_map(outputs_of)
}

fn outputs_of(attempt: &AttemptStatus) -> Option<Archive> {
    let bytes = attempt.output_bytes.filter(|bytes| *bytes > 0)?;
    Some(Archive::Outputs { attempt: attempt.id, bytes })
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

impl Fetch<'_> {
    /// Downloads into `dir`, because the system's temporary folder may be much smaller. The file
    /// has no name, so it disappears however this process ends.
    pub(super) async fn download(&self, job: JobId, archive: &Archive, dir: &Path) -> Result<File> {
        let (attempt, bytes) = match archive {
            Archive::Checkpoint { archive, .. } => return self.checkpoint(job, archive, dir).await,
            Archive::Outputs { attempt, bytes } => (attempt, *bytes),
        };
        let read = async |offset| {
            let part = self.session.call(routes::OUTPUTS.at(attempt).at(offset), &()).await?;
            if part.is_empty() { Err(FetchError::OutputsExpired) } else { Ok(part) }
        };
        self.save_parts(dir, bytes, read).await
    }

    /// Starts again with the newer checkpoint if the job replaces this one during the download.
    async fn checkpoint(&self, job: JobId, archive: &Bundle, dir: &Path) -> Result<File> {
        let mut archive = archive.clone();
        for _ in 0..MAX_CHECKPOINT_TRIES {
            let mut digest = Digest::default();
            let read = async |offset| {
                let route = routes::CHECKPOINT.at(job).at(&archive.sha256).at(offset);
                let part = self.session.call(route, &()).await?;
                digest.update(&part);
                if part.is_empty() { Err(FetchError::CheckpointDamaged) } else { Ok(part) }
            };
            match self.save_parts(dir, archive.bytes, read).await {
                Err(FetchError::Api(ApiError { error_code: ErrorCode::NotFound, .. })) => {}
                Err(error) => return Err(error),
                Ok(file) => {
                    let is_intact = digest.finish() == archive;
                    return is_intact.then_some(file).ok_or(FetchError::CheckpointDamaged);
                }
            }
            let jobs = self.session.started_jobs(Target::Job(job)).await?.jobs;
            let latest = jobs.into_iter().find_map(|job| Some(job.checkpoint?.archive));
            archive = latest.filter(|it| *it != archive).ok_or(FetchError::CheckpointExpired)?;
            (self.on_event)(FetchEvent::TotalIncreased(archive.bytes));
        }
        Err(FetchError::CheckpointKeepsChanging)
    }

    /// Saves the parts that `read` returns for each offset, until there are `bytes` of them.
    async fn save_parts(
        &self,
        dir: &Path,
        bytes: u64,
        mut read: impl AsyncFnMut(u64) -> Result<Bytes>,
    ) -> Result<File> {
        let mut file = tempfile::tempfile_in(dir).map_err(cannot("write in", dir))?;
        let mut offset = 0;
        while offset < bytes {
            let part = read(offset).await?;
            (self.on_event)(FetchEvent::Downloaded(part.len() as u64));
            file.write_all(&part).map_err(cannot("write in", dir))?;
            offset += part.len() as u64;
        }
        Ok(file)
    }
}
