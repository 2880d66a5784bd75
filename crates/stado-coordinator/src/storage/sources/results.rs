//! Makes one manifest of the results of a job or a batch, laid out as `stado results` fetches them.

use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use stado_content::{Builder, Links, Manifest, Tree};
use stado_core::Size;
use stado_model::{Attempt, AttemptId, Batch, Bundle, Job, JobId, Target};
use stado_protocol::content::ContentId;
use stado_protocol::layers::{self, Content, Layer};
use stado_protocol::{ApiError, JobStatus};

use super::{LINGER, lookup_error};
use crate::Result;
use crate::storage::checkpoints::Checkpoints;
use crate::storage::content::Draft;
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
        let layers = layers_of(records, &batch, job, attempts).await?;
        add_layers(records, &mut draft, &mut builder, (id, &folder), layers).await?;
    }
    draft.store(builder.finish(), linger).await.map_err(lookup_error)
}

/// The results that a running attempt's job has besides that attempt's outputs.
pub(crate) async fn stored_results(
    records: &Records,
    attempt: AttemptId,
    checkpoint_path: Option<&str>,
) -> Result<Bundle> {
    let id = attempt.job;
    let mut job = earlier_run(records, id).await?.ok_or_else(|| expired(id))?;
    job.history.retain(|earlier| earlier.id != attempt);
    let mut all = Vec::from_iter(layers::earlier_outputs(&job, &job.history));
    if let Some(path) = checkpoint_path {
        let inside = Path::new(path).components().filter(|it| matches!(it, Component::Normal(_)));
        all.extend(Layer::checkpoint(&job, inside.collect()));
    }
    let all = with_earlier_runs(records, job, all).await?;
    let mut draft = records.content.draft();
    let mut builder = Builder::default();
    add_layers(records, &mut draft, &mut builder, (id, Path::new("")), all).await?;
    draft.store(builder.finish(), LINGER).await.map_err(lookup_error)
}

/// Adds the layers of one job below its folder.
async fn add_layers(
    records: &Records,
    draft: &mut Draft<'_>,
    builder: &mut Builder,
    (id, folder): (JobId, &Path),
    layers: Vec<Layer>,
) -> Result<()> {
    let mut opened: Vec<(PathBuf, Manifest)> = Vec::new();
    for layer in layers {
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
    tree.add_to(builder);
    Ok(())
}

async fn layers_of(
    records: &Records,
    batch: &Batch,
    job: Job,
    attempts: Vec<Attempt>,
) -> Result<Vec<Layer>> {
    let job = status_of(records, batch, job, attempts).await?;
    if layers::has_lost_checkpoint(&job) {
        return Err(expired(job.id));
    }
    let own = layers::for_job(batch.spec.checkpoint.as_deref(), &job, Content::Results);
    with_earlier_runs(records, job, own).await
}

/// Puts the outputs of the runs that `job` resumed from before `all`.
async fn with_earlier_runs(
    records: &Records,
    mut job: JobStatus,
    mut all: Vec<Layer>,
) -> Result<Vec<Layer>> {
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
