//! Fetching the files that jobs have left.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use stado_api::{JobStatus, Status, archive};
use stado_coordinator::Session;
use stado_core::Size;
use stado_model::{AttemptId, IndexRange, Target};

use super::index;
use crate::failure::refused;
use crate::progress;

pub struct Fetched {
    pub files: u64,
    pub index: Option<PathBuf>,
}

/// The attempt whose outputs are the job's, and the size of their archive.
pub fn of_job(job: &JobStatus) -> Option<(AttemptId, u64)> {
    let attempt = job.history.last().filter(|_| job.state.is_final())?;
    Some((attempt.id, attempt.output_bytes.filter(|bytes| *bytes > 0)?))
}

pub fn make_folder(dir: &Path) -> Result<()> {
    fs::create_dir_all(dir).map_err(|error| {
        refused(format!("cannot make the folder {}: {error}; name another", dir.display()))
    })
}

pub fn is_sweep(target: Target, status: &Status) -> bool {
    matches!(target, Target::Batch(_))
        && status.batches.iter().any(|batch| batch.indexes != IndexRange::default())
}

/// Unpacks the outputs of the jobs in `status`, and lists a sweep's jobs beside them.
pub async fn fetch(
    session: &Session,
    target: Target,
    status: &Status,
    dir: &Path,
    limit: Option<Size>,
) -> Result<Fetched> {
    let is_sweep = is_sweep(target, status);
    // So that the results of a rerun go where those of the same jobs went before.
    let folder_of = |job: &JobStatus| job.origin.to_string();
    let cannot_write = || format!("cannot write in {}", dir.display());
    make_folder(dir)?;
    let total = status.jobs.iter().filter_map(of_job).map(|(_, bytes)| bytes).sum();
    let (mut files, bar) = (0, progress::of_bytes("Fetching the outputs".to_owned(), total));
    for job in &status.jobs {
        let Some((attempt, bytes)) = of_job(job) else { continue };
        // Beside its destination, since the temporary folder may be far smaller.
        let mut download = tempfile::NamedTempFile::new_in(dir).with_context(cannot_write)?;
        let mut offset = 0;
        while offset < bytes {
            let part = session.read(async |api| api.outputs(attempt, offset).await).await?;
            ensure!(
                !part.is_empty(),
                "the outputs of {} are no longer in the store; see retention.outputs",
                attempt.job
            );
            download.write_all(&part).with_context(cannot_write)?;
            offset += part.len() as u64;
            bar.inc(part.len() as u64);
        }
        let folder = if is_sweep { dir.join(folder_of(job)) } else { dir.to_owned() };
        files += archive::unpack_outputs(
            download.path(),
            &folder,
            limit.unwrap_or(archive::USUAL_OUTPUTS),
        )
        .with_context(|| format!("cannot fetch the outputs of {}", job.id))?;
    }
    let list = || index::write(status, dir, |job| of_job(job).map(|_| folder_of(job)));
    Ok(Fetched { files, index: is_sweep.then(list).transpose()? })
}
