//! Makes one manifest of the results of a job or a batch, laid out as `stado results` fetches them.

use std::path::PathBuf;
use std::time::Duration;

use stado_content::{Builder, Links, Manifest, Tree};
use stado_core::Size;
use stado_model::{Attempt, Batch, Bundle, Job, JobId, Target};
use stado_protocol::content::ContentId;
use stado_protocol::layers::{self, Content, Layer};
use stado_protocol::{ApiError, JobStatus};

use super::lookup_error;
use crate::Result;
use crate::storage::checkpoints::Checkpoints;
use crate::storage::job_status::job_status;
use crate::storage::lineage::{LatestJob, latest_jobs};
use crate::storage::{Records, store_error};

pub(super) async fn look_up(records: &Records, target: Target, linger: Duration) -> Result<Bundle> {
    let mut draft = records.content.draft();
    let mut builder = Builder::default();
    for latest in latest_jobs(&records.store, &records.objects, target).await? {
        let LatestJob { origin, batch, job, attempts } = latest;
        let id = job.id;
        let mut folder = PathBuf::new();
        if matches!(target, Target::Batch(_)) && batch.lineage().is_sweep {
            folder.push(origin.to_string());
        }
        let mut opened: Vec<(PathBuf, Manifest)> = Vec::new();
        for layer in layers_of(records, &batch, job, attempts).await? {
            let manifest = draft.open(&records.key_of(&layer.id)).await.map_err(lookup_error)?;
            let manifest = manifest.ok_or_else(|| expired(id))?;
            let is_checkpoint = matches!(layer.id, ContentId::Checkpoint(..));
            let links = if is_checkpoint { Links::Inner } else { Links::None };
            let unsafe_entry = |error| ApiError::refused(format!("the results of {id}: {error}"));
            manifest.check(links, Size::mib(u64::MAX)).map_err(unsafe_entry)?;
            opened.push((folder.iter().chain(&layer.inside).collect(), manifest));
        }
        let mut tree = Tree::default();
        for (folder, manifest) in &opened {
            tree.insert_all(folder, manifest);
        }
        tree.add_to(&mut builder);
    }
    draft.store(builder.finish(), linger).await.map_err(lookup_error)
}

async fn layers_of(
    records: &Records,
    batch: &Batch,
    job: Job,
    attempts: Vec<Attempt>,
) -> Result<Vec<Layer>> {
    let mut job = status_of(records, batch, job, attempts).await?;
    if layers::has_lost_checkpoint(&job) {
        return Err(expired(job.id));
    }
    let mut all = layers::for_job(batch.spec.checkpoint.as_deref(), &job, Content::Results);
    while let Some(id) = layers::resumed_from(&job)
        && let Some(earlier) = earlier_run(records, id).await?
    {
        all.splice(0..0, layers::earlier_outputs(&earlier, &earlier.history));
        job = earlier;
    }
    Ok(all)
}

async fn earlier_run(records: &Records, id: JobId) -> Result<Option<JobStatus>> {
    let Some(batch) = records.store.batch(id.batch).await.map_err(store_error)? else {
        return Ok(None);
    };
    match records.store.jobs(&batch, id.index..=id.index).await.map_err(store_error)?.pop() {
        Some((job, attempts)) => status_of(records, &batch, job, attempts).await.map(Some),
        None => Ok(None),
    }
}

async fn status_of(
    records: &Records,
    batch: &Batch,
    job: Job,
    attempts: Vec<Attempt>,
) -> Result<JobStatus> {
    let checkpoint = Checkpoints(records.clone()).last(job.id, &batch.spec).await;
    let status = job_status(batch, job, attempts, None, &records.activities);
    Ok(JobStatus { checkpoint: checkpoint.map_err(lookup_error)?, ..status })
}

fn expired(job: JobId) -> ApiError {
    ApiError::refused(format!(
        "the results of {job} are no longer in the store; see retention.outputs"
    ))
}
