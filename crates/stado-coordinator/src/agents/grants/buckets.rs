//! What an agent may write to buckets: below an attempt's open mounts, and its `--output-to` folder.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use stado_model::{AttemptId, Bundle, RemoteUrl, SignedRequest};
use stado_protocol::ApiError;
use stado_protocol::content::Target;
use stado_protocol::remote::{FinishRequest, NewObject, PartRequest, StoredResultsRequest, Upload};
use stado_remote::Remotes;

use super::remote::{CONCURRENT_CALLS, mounted_bucket, not_granted};
use super::{Given, Grant, Grants};
use crate::Result;
use crate::remote::Ledger;
use crate::storage::sources::remote::remote_error;
use crate::storage::sources::{lookup_error, stored_results};
use crate::storage::{store_error, sweep_rows};

/// An attempt's access to one folder.
pub(crate) struct BucketWriter {
    remotes: Remotes,
    ledger: Arc<Ledger>,
    max_bytes: u64,
}

impl Grants {
    pub async fn bucket_writer(&self, attempt: AttemptId, target: Target) -> Result<BucketWriter> {
        let granted = |Grant { spec, mounts, .. }: &mut Grant| {
            let url = match target {
                Target::Outputs => spec.output_to.as_ref()?,
                Target::Mount(at) if mounts.contains_key(&at) => mounted_bucket(spec, at)?.0,
                Target::Mount(_) | Target::Checkpoint | Target::Snapshot => return None,
            };
            Some((url.clone(), spec.user.clone()))
        };
        let (mut url, user) =
            self.with_grant(attempt, granted).flatten().ok_or_else(not_granted)?;
        let ledgers = &self.state.remote.ledgers;
        let ledger = match ledgers.get(attempt, target) {
            Some(ledger) => ledger,
            None => {
                if target == Target::Outputs {
                    url = self.job_folder(attempt, url).await?;
                }
                ledgers.add(attempt, target, Ledger::new(url, user))
            }
        };
        let max_bytes = self.limits().max_outputs;
        Ok(BucketWriter { remotes: self.state.remotes(), ledger, max_bytes })
    }

    /// Lets the attempt read the rest of its job's results, so that it can copy them too.
    pub async fn grant_stored_results(
        &self,
        attempt: AttemptId,
        StoredResultsRequest { checkpoint_path }: StoredResultsRequest,
    ) -> Result<Option<Bundle>> {
        let read = |it: &mut Grant| it.spec.output_to.is_some().then_some(it.checkpoint.is_some());
        let has_checkpoint = self.with_grant(attempt, read).flatten().ok_or_else(not_granted)?;
        if !has_checkpoint && checkpoint_path.is_none() {
            return Ok(None);
        }
        let root = stored_results(&self.records, attempt, checkpoint_path.as_deref()).await?;
        let given = Given::root(&self.records, &root);
        self.with_grant(attempt, |grant| grant.stored_results = Some(given));
        Ok(Some(root))
    }

    /// Aborts the uploads that an attempt has left unfinished.
    pub(super) fn close_buckets(&self, attempt: AttemptId) {
        for ledger in self.state.remote.ledgers.close(attempt) {
            let remotes = self.state.remotes();
            let abort = async move { ledger.abort_unfinished(&remotes).await };
            self.state.uploads.spawn_on(abort, &self.state.workers);
        }
    }

    /// A job of a sweep has the folder that `stado results` gives it.
    async fn job_folder(&self, attempt: AttemptId, url: RemoteUrl) -> Result<RemoteUrl> {
        let batch = self.records.store.batch(attempt.job.batch).await.map_err(store_error)?;
        let batch = batch.ok_or_else(not_granted)?;
        if !batch.lineage().is_sweep {
            return Ok(url);
        }
        let index = attempt.job.index;
        let origins =
            sweep_rows::combinations(&self.records.objects, &batch.spec.sweep, index..=index);
        let origin = origins.await.map_err(lookup_error)?.pop().ok_or_else(not_granted)?;
        url.join(&origin.to_string()).map_err(ApiError::refused)
    }
}

impl BucketWriter {
    /// One file that is refused does not keep the others from being written.
    pub async fn begin_all(&self, objects: Vec<NewObject>) -> Vec<Result<Upload>> {
        stream::iter(objects).map(|it| self.begin(it)).buffered(CONCURRENT_CALLS).collect().await
    }

    pub async fn sign_part(&self, request: PartRequest) -> Result<SignedRequest> {
        let PartRequest { path, upload, index } = request;
        let url = self.charge(&path, upload.bytes)?;
        self.ledger.track(&self.remotes, &url, &upload).await;
        self.remotes.sign_part(&url, self.user(), &upload, index).await.map_err(remote_error)
    }

    /// Returns the object's ETag, or an empty string if that cannot be read.
    pub async fn finish(&self, request: FinishRequest) -> Result<String> {
        let FinishRequest { path, upload, etags } = request;
        let url = self.charge(&path, upload.bytes)?;
        let completed = self.remotes.complete_upload(&url, self.user(), &upload, &etags).await;
        completed.map_err(remote_error)?;
        self.ledger.mark_finished(&upload);
        let listing = self.remotes.list(&url, self.user()).await;
        let file = listing.ok().and_then(|mut listing| listing.files.pop());
        let file = file.filter(|it| it.path.is_empty() && it.bytes == Some(upload.bytes));
        Ok(file.map(|file| file.version).unwrap_or_default())
    }

    pub async fn delete_all(&self, paths: Vec<String>) -> Result<()> {
        let deletions = stream::iter(paths).map(|path| self.delete(path));
        deletions.buffer_unordered(CONCURRENT_CALLS).try_collect().await
    }

    async fn begin(&self, NewObject { path, bytes }: NewObject) -> Result<Upload> {
        let url = self.charge(&path, bytes)?;
        match self.remotes.begin_upload(&url, self.user(), bytes).await.map_err(remote_error)? {
            stado_remote::Upload::Single(request) => Ok(Upload::Single(request)),
            stado_remote::Upload::Parts(upload) => {
                self.ledger.track(&self.remotes, &url, &upload).await;
                Ok(Upload::Parts(upload))
            }
        }
    }

    async fn delete(&self, path: String) -> Result<()> {
        let url = self.ledger.object(&path)?;
        self.remotes.delete(&url, self.user()).await.map_err(remote_error)?;
        self.ledger.refund(&path);
        Ok(())
    }

    fn charge(&self, path: &str, bytes: u64) -> Result<RemoteUrl> {
        let url = self.ledger.object(path)?;
        self.ledger.charge(path, bytes, self.max_bytes)?;
        Ok(url)
    }

    fn user(&self) -> Option<&str> {
        self.ledger.user.as_deref()
    }
}
