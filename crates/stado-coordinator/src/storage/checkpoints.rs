//! Jobs' checkpoints in the object store. Each job that has saved one has an index, which points
//! to an archive only once that archive is durable and matches its hash.
//!
//! A job of a resumed rerun starts with an index that points to an earlier job's archive. That
//! archive is never changed or deleted through the later job.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stado_content::table::{self, NUMBER_BYTES};
use stado_model::{AttemptId, Batch, BatchId, BatchSpec, Bundle, JobId, Resume};
use stado_protocol::CheckpointStatus;
use stado_store::{Key, ObjectKind};
use tokio::time::timeout;

use crate::storage::{Records, content, sweep_rows};

const MAX_INDEX_BYTES: usize = 4 << 20;
const MAX_CONCURRENT_READS: usize = 16;
/// `status` must answer even while the store does not.
const LISTING_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Checkpoints(pub Records);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct SavedCheckpoint {
    pub attempt: AttemptId,
    pub archive: Bundle,
}

#[derive(Default, Clone, PartialEq, Serialize, Deserialize)]
struct Index {
    /// The number of the latest attempt that has used the index. Earlier ones cannot change it.
    holder: u32,
    /// The checkpoint to restore.
    #[serde(rename = "whole")]
    complete: Option<SavedCheckpoint>,
    #[serde(rename = "arriving")]
    uploading: Option<SavedCheckpoint>,
    #[serde(default)]
    saved_at: Option<Timestamp>,
    /// The number of the first attempt that saved; 0 if the job started with a checkpoint.
    #[serde(default)]
    first_saver: u32,
}

impl Index {
    fn into_status(self) -> Option<CheckpointStatus> {
        let SavedCheckpoint { attempt, archive } = self.complete?;
        let age = |saved_at| Timestamp::now().duration_since(saved_at).as_secs().max(0) as u64;
        Some(CheckpointStatus {
            attempt,
            archive,
            saved_at: self.saved_at,
            age_seconds: self.saved_at.map(age),
            resumed_after: self.first_saver,
            resumed_from: None,
        })
    }

    fn saves(&self) -> impl Iterator<Item = &SavedCheckpoint> {
        self.complete.iter().chain(&self.uploading)
    }
}

impl Checkpoints {
    pub fn key(&self, save: &SavedCheckpoint) -> Key {
        Key::checkpoint(&self.0.namespace, save.attempt, &save.archive)
    }

    /// Makes `attempt` the index's holder, and returns the checkpoint that it starts from.
    pub async fn claim(
        &self,
        attempt: AttemptId,
        spec: &BatchSpec,
    ) -> io::Result<Option<SavedCheckpoint>> {
        let own = if attempt.number == 1 { None } else { self.index(attempt.job).await? };
        let inherited = match &own {
            Some(Index { complete: Some(_), .. }) => None,
            _ => self.inherited(attempt.job, spec).await?,
        };
        if own.is_none() && inherited.is_none() {
            return Ok(None);
        }
        let take_over = move |index: &mut Index| {
            index.uploading = None;
            if let (None, Some(inherited)) = (&index.complete, &inherited) {
                index.complete.clone_from(&inherited.complete);
                index.saved_at = inherited.saved_at;
            }
        };
        let index = self.change(attempt, take_over).await?;
        Ok(index.ok_or_else(|| io::Error::other("a later attempt owns it"))?.complete)
    }

    /// The index of the job that `job` resumes. Its loss is an error, not a restart from scratch.
    async fn inherited(&self, job: JobId, spec: &BatchSpec) -> io::Result<Option<Index>> {
        let Some(source) = self.source_of(job, spec).await? else { return Ok(None) };
        let index = self.index(source).await?.filter(|index| index.complete.is_some());
        let problem =
            format!("the checkpoint of {source} is no longer in the store; rerun without --resume");
        index.map(Some).ok_or_else(|| io::Error::new(ErrorKind::InvalidData, problem))
    }

    /// The job's last complete checkpoint, and the stored size of `attempt`'s latest upload.
    pub async fn progress(
        &self,
        attempt: AttemptId,
    ) -> (Option<SavedCheckpoint>, Option<(Bundle, u64)>) {
        let Ok(Some(Index { complete, uploading, .. })) = self.index(attempt.job).await else {
            return (None, None);
        };
        let is_own = |save: &SavedCheckpoint| save.attempt == attempt;
        let received = if let Some(save) = uploading.filter(is_own) {
            let size = self.0.objects.size(&self.key(&save)).await.unwrap_or_default();
            // The last byte is always sent again, since its arrival completes the upload.
            let size = size.min(save.archive.bytes.saturating_sub(1));
            Some((save.archive, size))
        } else {
            complete.clone().filter(is_own).map(|save| (save.archive.clone(), save.archive.bytes))
        };
        (complete, received)
    }

    /// Records that an archive is being uploaded, and returns whether its bytes must be stored.
    pub async fn begin_upload(&self, save: &SavedCheckpoint) -> io::Result<bool> {
        let new = Some(save.clone());
        let index = self.change(save.attempt, move |index| {
            index.uploading = new.clone().filter(|new| index.complete.as_ref() != Some(new));
        });
        Ok(index.await?.is_some_and(|index| index.uploading.is_some()))
    }

    /// Makes an uploaded archive the job's checkpoint, unless it is damaged. Returns whether the
    /// checkpoint's content has changed.
    pub async fn finish_upload(&self, save: &SavedCheckpoint) -> io::Result<bool> {
        let (objects, key) = (&self.0.objects, self.key(save));
        objects.sync(&key).await?;
        let is_intact = content::sha256_of(objects, &key).await? == save.archive.sha256;
        if !is_intact {
            tracing::warn!("a checkpoint of {} does not match its hash; dropped", save.attempt);
        }
        let before = self.index(save.attempt.job).await.ok().flatten().and_then(|it| it.complete);
        let new = save.clone();
        let replace = move |index: &mut Index| {
            if index.uploading.take_if(|uploading| *uploading == new).is_some() && is_intact {
                if index.complete.is_none() {
                    index.first_saver = new.attempt.number;
                }
                index.saved_at = Some(Timestamp::now());
                index.complete = Some(new.clone());
            }
        };
        let after = self.change(save.attempt, replace).await?.and_then(|index| index.complete);
        Ok(after.as_ref() == Some(save) && before.is_none_or(|it| it.archive != save.archive))
    }

    /// The checkpoint that the job's next attempt would start from.
    pub async fn last(&self, job: JobId, spec: &BatchSpec) -> io::Result<Option<CheckpointStatus>> {
        let resumed_from = self.source_of(job, spec).await?;
        if let Some(own) = self.index(job).await?.and_then(Index::into_status) {
            return Ok(Some(CheckpointStatus { resumed_from, ..own }));
        }
        let Some(source) = resumed_from else { return Ok(None) };
        let inherited = self.index(source).await?.and_then(Index::into_status);
        Ok(inherited.map(|status| CheckpointStatus { resumed_after: 0, resumed_from, ..status }))
    }

    /// The [last](Self::last) checkpoint of each job, which is given with its number of attempts.
    /// A batch that has none costs one listing.
    pub async fn last_of_each(
        &self,
        batch: &Batch,
        jobs: Vec<(JobId, u32)>,
    ) -> io::Result<Vec<io::Result<Option<CheckpointStatus>>>> {
        let is_resumed = resume_of(&batch.spec).is_some();
        let has_started = jobs.iter().any(|(_, attempts)| *attempts > 0);
        let Records { objects, namespace, .. } = &self.0;
        let has_saved = (is_resumed || has_started) && {
            let listing = objects.batches_with(ObjectKind::Checkpoints, namespace);
            let timed_out = |_| io::Error::new(ErrorKind::TimedOut, "the store does not answer");
            timeout(LISTING_TIMEOUT, listing).await.map_err(timed_out)??.contains(&batch.id)
        };
        let read = |(job, attempts)| async move {
            let may_have_one = is_resumed || (has_saved && attempts > 0);
            if may_have_one { self.last(job, &batch.spec).await } else { Ok(None) }
        };
        Ok(stream::iter(jobs).map(read).buffered(MAX_CONCURRENT_READS).collect().await)
    }

    /// Stores which job's checkpoint each job of a rerun starts from, in the order of its jobs.
    pub async fn store_sources(
        &self,
        first_index: u32,
        sources: &[Option<JobId>],
    ) -> io::Result<Resume> {
        let row = |source: &Option<JobId>| source.map_or([0, 0], |job| [job.batch.0, job.index]);
        let numbers: Vec<_> = sources.iter().flat_map(row).collect();
        let table = sweep_rows::store_numbers(&self.0.objects, &numbers).await?;
        let batches: BTreeSet<_> = sources.iter().flatten().map(|job| job.batch).collect();
        Ok(Resume { sources: table, first_index, batches: batches.into_iter().collect() })
    }

    async fn source_of(&self, job: JobId, spec: &BatchSpec) -> io::Result<Option<JobId>> {
        const ROW_BYTES: usize = 2 * NUMBER_BYTES;
        let Some(resume) = resume_of(spec) else { return Ok(None) };
        let key = Key::table(&resume.sources.object);
        let offset = u64::from(job.index.saturating_sub(resume.first_index)) * ROW_BYTES as u64;
        match table::numbers(&self.0.objects.read(&key, offset, ROW_BYTES).await?)[..] {
            [0, _] => Ok(None),
            [batch, index] => Ok(Some(JobId { batch: BatchId(batch), index })),
            _ => {
                let problem = format!("{} is missing or damaged", self.0.objects.location(&key));
                Err(io::Error::new(ErrorKind::InvalidData, problem))
            }
        }
    }

    async fn index(&self, job: JobId) -> io::Result<Option<Index>> {
        let (objects, key) = (&self.0.objects, Key::checkpoint_index(&self.0.namespace, job));
        let bytes = objects.read(&key, 0, MAX_INDEX_BYTES).await?;
        let damaged = |error| {
            let problem = format!("{} is damaged: {error}", objects.location(&key));
            io::Error::new(ErrorKind::InvalidData, problem)
        };
        (!bytes.is_empty()).then(|| serde_json::from_slice(&bytes).map_err(damaged)).transpose()
    }

    /// Edits the index, and deletes the archives that it no longer names. Returns `None` if a later
    /// attempt has claimed the index.
    async fn change<F>(&self, attempt: AttemptId, edit: F) -> io::Result<Option<Index>>
    where
        F: Fn(&mut Index) + Send + Sync + 'static,
    {
        let this = self.clone();
        // In its own task, so that a link that ends does not release the lock during a write.
        let changed = tokio::spawn(async move {
            let (objects, job) = (&this.0.objects, attempt.job);
            let key = Key::checkpoint_index(&this.0.namespace, job);
            let change = |stored: &[u8]| {
                // A new save replaces an index that is damaged.
                let before: Index = serde_json::from_slice(stored).unwrap_or_default();
                if before.holder > attempt.number {
                    return (None, None);
                }
                let mut after = Index { holder: attempt.number, ..before.clone() };
                edit(&mut after);
                (serde_json::to_vec(&after).ok().filter(|_| after != before), Some((before, after)))
            };
            let Some((before, after)) = objects.edit(&key, change).await? else { return Ok(None) };
            for old in Vec::from_iter(before.saves()) {
                if old.attempt.job == job && !after.saves().any(|kept| kept == old) {
                    objects.delete(&this.key(old)).await?;
                }
            }
            Ok(Some(after))
        });
        changed.await?
    }
}

pub(crate) fn resume_of(spec: &BatchSpec) -> Option<&Resume> {
    spec.rerun.as_ref()?.resume.as_ref()
}

#[cfg(test)]
mod tests;
