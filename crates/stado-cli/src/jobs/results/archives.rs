//! The archives that make up a job's results: which they are, and downloading them.

use std::fs::File;
use std::io::Write;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use indicatif::ProgressBar;
use stado_client::Session;
use stado_content::Digest;
use stado_model::{AttemptId, Bundle, JobId, Target};
use stado_protocol::{ApiError, AttemptStatus, BatchStatus, ErrorCode, JobStatus};

use crate::jobs::read;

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

/// A downloaded archive. Its file has no name, so nothing is left of it however this process ends.
pub struct Download {
    pub file: File,
    pub archive: Archive,
}

impl Archive {
    pub fn bytes(&self) -> u64 {
        match self {
            Self::Outputs { bytes, .. } => *bytes,
            Self::Checkpoint { archive, .. } => archive.bytes,
        }
    }
}

/// In the order in which they are unpacked, each over those before it.
pub fn of_job(batch: &BatchStatus, job: &JobStatus, content: Content) -> Vec<Archive> {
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

/// The outputs of the jobs that a rerun with `--resume` went on from, oldest first.
pub async fn of_earlier_runs(session: &Session, job: &JobStatus) -> Result<Vec<Archive>> {
    let source_of = |job: &JobStatus| {
        job.checkpoint.as_ref()?.resumed_from.filter(|source| source.batch < job.id.batch)
    };
    let mut archives = Vec::new();
    let mut source = source_of(job);
    while let Some(id) = source {
        let Some(job) = read::brief(session, Some(Target::Job(id))).await?.jobs.pop() else {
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
pub fn needs_checkpoint(job: &JobStatus, content: Content) -> bool {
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

/// Relative to the job's results.
pub fn checkpoint_path(batch: &BatchStatus, job: &JobStatus) -> PathBuf {
    let reported = job.history.last().and_then(|last| last.summary.checkpoint_path.as_deref());
    let path = reported.or(batch.checkpoint_dir.as_deref()).unwrap_or(CHECKPOINT_FOLDER);
    Path::new(path).components().filter(|part| *part != Component::CurDir).collect()
}

pub struct Downloader<'a> {
    pub session: &'a Session,
    /// Downloads go beside their destination, since the temporary folder may be far smaller.
    pub dir: &'a Path,
    pub bar: &'a ProgressBar,
}

impl Downloader<'_> {
    pub async fn download(&self, job: JobId, archive: Archive) -> Result<Download> {
        let file = match &archive {
            Archive::Outputs { attempt, bytes } => self.outputs(*attempt, *bytes).await?,
            Archive::Checkpoint { archive, .. } => {
                self.last_checkpoint(job, archive.clone()).await?
            }
        };
        Ok(Download { file, archive })
    }

    async fn outputs(&self, attempt: AttemptId, bytes: u64) -> Result<File> {
        let mut file = self.new_file()?;
        let mut offset = 0;
        while offset < bytes {
            let part = self.session.read(async |api| api.outputs(attempt, offset).await).await?;
            ensure!(!part.is_empty(), "they are no longer in the store; see retention.outputs");
            self.append(&mut file, &part)?;
            offset += part.len() as u64;
        }
        Ok(file)
    }

    async fn last_checkpoint(&self, job: JobId, mut archive: Bundle) -> Result<File> {
        for _ in 0..MAX_CHECKPOINT_TRIES {
            if let Some(file) = self.checkpoint(job, &archive).await? {
                return Ok(file);
            }
            let status = read::started(self.session, Target::Job(job)).await?;
            let newer = status.jobs.into_iter().find_map(|job| job.checkpoint);
            archive = (newer.map(|newer| newer.archive).filter(|newer| *newer != archive))
                .context("its checkpoint is no longer in the store; see retention.outputs")?;
            self.bar.inc_length(archive.bytes);
        }
        bail!("it saves checkpoints faster than they download; try again, or once it has stopped")
    }

    /// None if the store no longer has this one.
    async fn checkpoint(&self, job: JobId, archive: &Bundle) -> Result<Option<File>> {
        let mut file = self.new_file()?;
        let mut digest = Digest::default();
        while digest.bytes < archive.bytes {
            let offset = digest.bytes;
            let part = self.session.read(async |api| api.checkpoint(job, archive, offset).await);
            let part = match part.await {
                Err(ApiError { error_code: ErrorCode::NotFound, .. }) => return Ok(None),
                part => part?,
            };
            if part.is_empty() {
                break;
            }
            self.append(&mut file, &part)?;
            digest.update(&part);
        }
        ensure!(digest.finish() == *archive, "its checkpoint in the store is damaged");
        Ok(Some(file))
    }

    fn new_file(&self) -> Result<File> {
        tempfile::tempfile_in(self.dir).with_context(|| self.cannot_write())
    }

    fn append(&self, file: &mut File, part: &[u8]) -> Result<()> {
        self.bar.inc(part.len() as u64);
        file.write_all(part).with_context(|| self.cannot_write())
    }

    fn cannot_write(&self) -> String {
        format!("cannot write in {}", self.dir.display())
    }
}
