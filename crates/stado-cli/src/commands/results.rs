//! `stado results`: fetches the files that a job or a batch wrote.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use serde_json::json;
use stado_client::results::{self, Content, Fetched};
use stado_content::Include;
use stado_core::Size;
use stado_model::Target;
use stado_protocol::Status;

use crate::context::Context;
use crate::failure::refused;
use crate::jobs::{fetch, result_notes, unattended};
use crate::output;

#[derive(Args)]
pub struct Command {
    /// A batch, such as b7, or a job, such as b7.0
    id: Target,
    /// Where the files go, in place of stado-results/<batch>; a sweep's jobs each get a folder in
    /// it, listed in index.csv
    dir: Option<PathBuf>,
    /// Fetch only each job's last checkpoint
    #[arg(long)]
    checkpoint: bool,
    /// Fetch only the files that match, written as in a .gitignore file; may be repeated
    #[arg(long, value_name = "PATTERN")]
    include: Vec<String>,
    /// The maximum unpacked size of one job's files, in place of 200 GB
    #[arg(long, value_name = "SIZE")]
    max_size: Option<Size>,
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let include = Include::new(&self.include).map_err(refused)?;
        let session = context.session()?;
        let id = self.id;
        let status = session.started_jobs(id).await?;
        unattended::warn_for_status(&session, &status).await;
        let content = if self.checkpoint {
            check_for_checkpoints(id, &status)?;
            Content::CheckpointOnly
        } else {
            check_for_started_jobs(id, &status)?;
            Content::ResultsSoFar
        };
        let selection = fetch::Selection { content, include, limit: self.max_size };
        let Fetched { dir, files, index } =
            fetch::save(&session, id, &status, &selection, self.dir.as_deref()).await?;
        let unfinished = status.counts.unfinished();
        let mut document = json!({
            "id": id, "dir": dir.to_string_lossy(), "files": files, "unfinished": unfinished,
        });
        if let Some(index) = &index {
            document["index"] = json!(index.to_string_lossy());
        }
        let mut place = dir;
        if !self.checkpoint {
            let notes = result_notes::read(&session, id, None).await;
            result_notes::add_to(&mut document, &notes);
            if let Some(text) = result_notes::text(id, &notes) {
                output::note(text);
            }
        } else if let ([job], None) = (&status.jobs[..], &index) {
            place.push(results::checkpoint_path(results::batch_of(&status)?, job));
            document["checkpoint"] = json!(place.to_string_lossy());
        }
        context.report(&document, || summary(id, files, &place, index.as_deref()))
    }
}

fn summary(id: Target, files: u64, place: &Path, index: Option<&Path>) -> String {
    let fetched = match files as usize {
        0 => format!("{id} returned no files."),
        count => format!("Fetched {} into {}.", output::counted(count, "file"), place.display()),
    };
    let listed = index.map(|index| format!(" The jobs are listed in {}.", index.display()));
    fetched + &listed.unwrap_or_default()
}

fn check_for_started_jobs(id: Target, status: &Status) -> Result<()> {
    let unfinished = status.counts.unfinished();
    let total = status.counts.total();
    if unfinished == total && status.jobs.iter().all(|job| job.attempts == 0) {
        return Err(refused(format!(
            "{id} has not started yet; wait for it with `stado wait {id}`"
        )));
    }
    match (unfinished, total) {
        (0, _) => {}
        (_, 1) => output::warn(format!("{id} has not ended, so its files may be incomplete")),
        _ => output::warn(format!(
            "{unfinished} of the jobs have not ended, so their files may be missing or incomplete"
        )),
    }
    Ok(())
}

fn check_for_checkpoints(id: Target, status: &Status) -> Result<()> {
    let jobs = status.jobs.iter();
    let saved = jobs.filter(|job| job.checkpoint.is_some() || job.checkpoint_error.is_some());
    let saved = saved.count() as u64;
    let total = status.counts.total();
    if saved == 0 {
        return Err(refused(format!(
            "{id} has no checkpoint in the store; a job saves one by writing to \
             $STADO_CHECKPOINT_DIR, or to the folder that `run --checkpoint DIR` names"
        )));
    }
    if saved < total {
        output::warn(format!("only {saved} of the {total} jobs have a checkpoint"));
    }
    Ok(())
}
