//! Fetches the results of jobs into a folder.

mod claim;
mod folder;
mod index;
mod layers;
mod record;
mod report;
mod snapshot;
mod unpack;

use std::path::{Path, PathBuf};

use stado_content::Include;
use stado_core::Size;
use stado_model::{AttemptId, Target};
use stado_protocol::{BatchStatus, JobStatus, Status};

pub use self::claim::{DEFAULT_ROOT, NewFolders, check_free, has_results_of};
use self::folder::ResultsFolder;
use self::layers::Layer;
pub use self::layers::{Content, checkpoint_path};
use self::report::Result;
pub use self::report::{FetchError, FetchEvent, FolderRefusal, NewerResults, Notice};
use crate::session::Session;

/// A fetch continues after a job fails, but this many failures probably have a common cause.
const MAX_FAILURES: usize = 10;

pub struct Fetch<'a> {
    pub session: &'a Session,
    pub target: Target,
    pub status: &'a Status,
    pub content: Content,
    pub include: &'a Include,
    /// The maximum size of one attempt's outputs, and of a checkpoint.
    pub limit: Option<Size>,
    pub on_event: &'a (dyn Fn(FetchEvent) + Sync),
}

pub struct Fetched {
    pub dir: PathBuf,
    pub files: u64,
    pub index: Option<PathBuf>,
}

pub fn batch_of(status: &Status) -> Result<&BatchStatus> {
    status.batches.first().ok_or(FetchError::NoBatch)
}

/// Whether there is a file to fetch or an index to write.
pub fn has_results(status: &Status) -> Result<bool> {
    let batch = batch_of(status)?;
    let has_files = |job| {
        !layers::for_job(batch, job, Content::Results).is_empty()
            || layers::missing_checkpoint(job, Content::Results).is_some()
    };
    Ok(batch.lineage.is_sweep || status.jobs.iter().any(has_files))
}

impl Fetch<'_> {
    /// Unpacks the jobs' files into `dir` or the default folder, and lists a sweep's jobs there.
    pub async fn save_in(&self, dir: Option<&Path>) -> Result<Fetched> {
        let batch = batch_of(self.status)?;
        // The default folder is the batch's, so one job of a sweep goes to its own subfolder.
        let is_whole_batch = dir.is_none() || matches!(self.target, Target::Batch(_));
        let dir = match dir {
            Some(dir) => dir.to_owned(),
            None => claim::default_folder(batch)?,
        };
        let has_subfolders = is_whole_batch && batch.lineage.is_sweep;
        let (root, record) = self.claim(&dir, has_subfolders).await?;
        let mut folder =
            ResultsFolder { dir: root, record, batch, fetch: self, replaced: Vec::new() };
        let new_folders = NewFolders::create(&folder.dir)?;

        let mut skipped = Vec::new();
        let mut plan = Vec::new();
        for job in &self.status.jobs {
            let mut layers = layers::for_job(batch, job, self.content);
            let is_in_progress = self.content == Content::ResultsSoFar && job.attempts > 0;
            if is_in_progress || (self.content == Content::Results && folder::has_run(job)) {
                layers.splice(0..0, layers::for_earlier_runs(self.session, job).await?);
            }
            if is_in_progress {
                match self.snapshot(job).await {
                    Ok(snapshot) => layers.extend(snapshot),
                    Err(error) => {
                        (self.on_event)(FetchEvent::Warning(FetchError::Snapshot(job.id, error)));
                    }
                }
            }
            match folder.preferred_run(job, !layers.is_empty()) {
                Some(other) if other.batch > batch.id => skipped.push((job.id, other)),
                Some(_) => {}
                None => plan.push((job, layers)),
            }
        }
        if let [(job, rerun), others @ ..] = &skipped[..] {
            let newer =
                NewerResults { dir: dir.clone(), job: *job, rerun: *rerun, others: others.len() };
            if skipped.len() == self.status.jobs.len() {
                return Err(FolderRefusal::HoldsNewerResults(newer).into());
            }
            self.notify(Notice::Skipped(newer));
        }

        let bytes = plan.iter().flat_map(|(_, layers)| layers).map(|layer| layer.bytes).sum();
        (self.on_event)(FetchEvent::DownloadStarted(bytes));
        let mut files = 0;
        let mut failures = Vec::new();
        for (job, layers) in plan {
            match self.fetch_job(&mut folder, job, layers).await {
                Ok(count) => files += count,
                Err(error) => {
                    let is_outage = error.api_error().is_some_and(|it| it.retryable);
                    failures.push(FetchError::Job(job.id, error.into()));
                    if is_outage || failures.len() == MAX_FAILURES {
                        break;
                    }
                }
            }
        }
        (self.on_event)(FetchEvent::DownloadEnded);
        let last_failure = failures.pop();
        for failure in failures {
            (self.on_event)(FetchEvent::Warning(failure));
        }
        match last_failure {
            Some(failure) if files == 0 => Err(failure),
            Some(failure) => folder.close().and(Err(failure)),
            None => {
                let index = folder.close()?;
                new_folders.keep();
                Ok(Fetched { dir, files, index })
            }
        }
    }

    fn notify(&self, notice: Notice) {
        (self.on_event)(FetchEvent::Notice(notice));
    }

    /// Returns the number of files.
    async fn fetch_job(
        &self,
        folder: &mut ResultsFolder<'_>,
        job: &JobStatus,
        layers: Vec<Layer>,
    ) -> Result<u64> {
        let missing = layers::missing_checkpoint(job, self.content);
        if layers.is_empty() {
            folder.add_row(job)?;
            return missing.map_or(Ok(0), Err);
        }
        let mut opened = Vec::new();
        for layer in layers {
            let is_inherited = layer.job != job.id;
            match self.open(layer).await {
                Ok(layer) => opened.push(layer),
                // The outputs of an earlier batch may have expired.
                Err(error) if is_inherited => {
                    (self.on_event)(FetchEvent::Warning(FetchError::EarlierRun(
                        job.id,
                        error.into(),
                    )));
                }
                Err(error) => return Err(error),
            }
        }
        let job_folder = folder.begin(job)?;
        let last = AttemptId { job: job.id, number: job.attempts };
        let files = self.unpack(opened, last, &folder.dir, &job_folder.path).await?;
        folder.end(job, job_folder)?;
        missing.map_or(Ok(files), Err)
    }
}
