use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use serde_json::json;
use stado_api::{ApiError, ErrorCode, JobStatus, Status, archive};
use stado_coordinator::Session;
use stado_core::Size;
use stado_model::{AttemptId, IndexRange, Target};

use super::{index, status};
use crate::context::Context;
use crate::{output, progress};

#[derive(Args)]
pub struct Command {
    /// A batch, such as b7, or a job, such as b7.0
    id: Target,
    /// Where the files go; a sweep's jobs each get a folder in it, listed in index.csv
    dir: PathBuf,
    /// The most that one job's files may unpack to, in place of 200 GB
    #[arg(long, value_name = "SIZE")]
    max_size: Option<Size>,
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let (session, id) = (context.session()?, self.id);
        let status = status::started(&session, id).await?;
        status::warn_if_unattended(&session, &status).await;
        let unfinished = status.counts.unfinished();
        if unfinished == status.counts.total() {
            let problem = format!("{id} has not ended yet; wait for it with `stado wait {id}`");
            return Err(ApiError::new(ErrorCode::Refused, problem).into());
        } else if unfinished > 0 {
            output::warn(format!(
                "{unfinished} of the jobs have not ended, so their files are left out"
            ));
        }
        let Fetched { files, index } =
            fetch(&session, id, &status, &self.dir, self.max_size).await?;
        let mut document =
            json!({"id": id, "dir": self.dir, "files": files, "unfinished": unfinished});
        if let Some(index) = &index {
            document["index"] = json!(index);
        }
        context.output.report(&document, || {
            let fetched = match files as usize {
                0 => format!("{id} left no files in $STADO_OUTPUT_DIR."),
                n => format!("Fetched {} into {}.", output::counted(n, "file"), self.dir.display()),
            };
            let listed = index.map(|index| format!(" The jobs are listed in {}.", index.display()));
            fetched + &listed.unwrap_or_default()
        })
    }
}

pub struct Fetched {
    files: u64,
    index: Option<PathBuf>,
}

/// The attempt whose outputs are the job's, and the size of their archive.
pub fn outputs_of(job: &JobStatus) -> Option<(AttemptId, u64)> {
    let attempt = job.history.last().filter(|_| job.state.is_final())?;
    Some((attempt.id, attempt.output_bytes.filter(|bytes| *bytes > 0)?))
}

pub fn make_folder(dir: &Path) -> Result<(), ApiError> {
    fs::create_dir_all(dir).map_err(|error| {
        let problem = format!("cannot make the folder {}: {error}; name another", dir.display());
        ApiError::new(ErrorCode::Refused, problem)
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
    let total = status.jobs.iter().filter_map(outputs_of).map(|(_, bytes)| bytes).sum();
    let (mut files, bar) = (0, progress::of_bytes("Fetching the outputs".to_owned(), total));
    for job in &status.jobs {
        let Some((attempt, bytes)) = outputs_of(job) else { continue };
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
    let list = || index::write(status, dir, |job| outputs_of(job).map(|_| folder_of(job)));
    Ok(Fetched { files, index: is_sweep.then(list).transpose()? })
}
