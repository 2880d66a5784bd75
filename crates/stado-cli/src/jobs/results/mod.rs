//! Fetching the files that jobs have left.

mod archives;
mod claim;
mod folder;
mod index;
mod layers;
mod location;
mod record;

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, anyhow};
use indicatif::ProgressBar;
use stado_client::Session;
use stado_core::Size;
use stado_model::{AttemptId, JobId, Target};
use stado_protocol::{ApiError, BatchStatus, JobStatus, Status};

use self::archives::{Archive, Downloader};
pub use self::archives::{Content, checkpoint_path};
pub use self::claim::{check_free, holds};
use self::folder::ResultsFolder;
pub use self::location::NewFolders;
use crate::failure::refused;
use crate::{output, progress};

/// One job's failure does not keep the others' results back. So many have a common cause.
const MAX_FAILURES: usize = 10;

pub struct Fetch<'a> {
    pub session: &'a Session,
    pub target: Target,
    pub status: &'a Status,
    pub content: Content,
    /// The most that one archive may unpack to.
    pub limit: Option<Size>,
}

pub struct Fetched {
    pub dir: PathBuf,
    pub files: u64,
    pub index: Option<PathBuf>,
}

pub fn batch_of(status: &Status) -> Result<&BatchStatus> {
    status.batches.first().context("the coordinator left out the batch")
}

impl Fetch<'_> {
    /// Whether there is a file to fetch or an index to write.
    pub fn has_anything(&self) -> Result<bool> {
        let batch = batch_of(self.status)?;
        let has_files = |job| {
            !archives::of_job(batch, job, self.content).is_empty()
                || self.checkpoint_problem(job).is_some()
        };
        Ok(batch.lineage.is_sweep || self.status.jobs.iter().any(has_files))
    }

    /// Unpacks the jobs' files into `dir` or the default folder, and lists a sweep's jobs there.
    pub async fn save_in(&self, dir: Option<&Path>) -> Result<Fetched> {
        let batch = batch_of(self.status)?;
        // The default folder is the batch's, so one job of a sweep goes to its own subfolder.
        let is_whole_batch = dir.is_none() || matches!(self.target, Target::Batch(_));
        let dir = match dir {
            Some(dir) => dir.to_owned(),
            None => location::default_folder(batch)?,
        };
        let has_subfolders = is_whole_batch && batch.lineage.is_sweep;
        let mut folder = claim::open(self.session, &dir, self.status, has_subfolders).await?;
        let made = NewFolders::make(&folder.dir)?;

        let mut kept = Vec::new();
        let mut plan = Vec::new();
        for job in &self.status.jobs {
            let mut archives = archives::of_job(batch, job, self.content);
            if self.content == Content::Results && folder::has_run(job) {
                archives.splice(0..0, archives::of_earlier_runs(self.session, job).await?);
            }
            match folder.kept_instead_of(job, !archives.is_empty()) {
                Some(other) if other.batch > batch.id => kept.push((job.id, other)),
                Some(_) => {}
                None => plan.push((job, archives)),
            }
        }
        self.explain_kept(&kept, &dir)?;

        let bytes = plan.iter().flat_map(|(_, archives)| archives).map(Archive::bytes).sum();
        let bar = progress::of_bytes("Fetching the results".to_owned(), bytes);
        let mut files = 0;
        let mut failures = Vec::new();
        for (job, archives) in plan {
            match self.fetch_job(&mut folder, job, archives, &bar).await {
                Ok(count) => files += count,
                Err(error) => {
                    let is_outage = error.downcast_ref::<ApiError>().is_some_and(|it| it.retryable);
                    failures.push(error.context(format!("cannot fetch the results of {}", job.id)));
                    if is_outage || failures.len() == MAX_FAILURES {
                        break;
                    }
                }
            }
        }
        bar.finish_and_clear();
        let last_failure = failures.pop();
        for failure in failures {
            output::warn(format!("{failure:#}"));
        }
        match last_failure {
            Some(failure) if files == 0 => Err(failure),
            Some(failure) => folder.close(batch).and(Err(failure)),
            None => {
                let index = folder.close(batch)?;
                made.keep();
                Ok(Fetched { dir, files, index })
            }
        }
    }

    async fn fetch_job(
        &self,
        folder: &mut ResultsFolder,
        job: &JobStatus,
        archives: Vec<Archive>,
        bar: &ProgressBar,
    ) -> Result<u64> {
        let batch = batch_of(self.status)?;
        let mut files = 0;
        if archives.is_empty() {
            folder.add_row(batch, job)?;
        } else {
            let downloader = Downloader { session: self.session, dir: &folder.dir, bar };
            let mut downloads = Vec::new();
            for archive in archives {
                let is_inherited =
                    matches!(archive, Archive::Outputs { attempt, .. } if attempt.job != job.id);
                match downloader.download(job.id, archive).await {
                    Ok(download) => downloads.push(download),
                    // An earlier batch's may have expired.
                    Err(error) if is_inherited => output::warn(format!(
                        "cannot fetch the results of the run that {} resumed from: {error:#}",
                        job.id
                    )),
                    Err(error) => return Err(error),
                }
            }
            let slot = folder.begin(batch, job)?;
            let limit = self.limit.unwrap_or(stado_content::DEFAULT_MAX_OUTPUTS);
            let last = AttemptId { job: job.id, number: job.attempts };
            let (root, dir) = (folder.dir.clone(), slot.path.clone());
            // On another thread, so that a signal is answered meanwhile.
            let unpack = move || layers::unpack(downloads, last, &root, &dir, limit);
            files = tokio::task::spawn_blocking(unpack).await??;
            folder.end(batch, job, slot)?;
        }
        self.checkpoint_problem(job).map_or(Ok(files), Err)
    }

    /// Why a checkpoint that belongs in the job's results cannot be fetched.
    fn checkpoint_problem(&self, job: &JobStatus) -> Option<anyhow::Error> {
        if job.checkpoint.is_some() || !archives::needs_checkpoint(job, self.content) {
            return None;
        }
        if let Some(cause) = &job.checkpoint_error {
            return Some(anyhow!("its checkpoint cannot be read: {cause}"));
        }
        let is_reported = job.history.last()?.summary.checkpoint_path.is_some();
        is_reported
            .then(|| anyhow!("its checkpoint is no longer in the store; see retention.outputs"))
    }

    /// `kept` has the jobs that are left out, each with the rerun whose results stay.
    fn explain_kept(&self, kept: &[(JobId, JobId)], dir: &Path) -> Result<()> {
        let Some((job, rerun)) = kept.first() else { return Ok(()) };
        let more = match kept.len() - 1 {
            0 => String::new(),
            count => format!(", and of {}", output::counted(count, "other rerun")),
        };
        let problem = format!(
            "{} holds the results of {rerun}, a later run of {job}{more}; those stay, so name \
             another folder to get the earlier ones",
            dir.display()
        );
        if kept.len() == self.status.jobs.len() {
            return Err(refused(problem));
        }
        output::note(problem);
        Ok(())
    }
}
