use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde_json::json;
use stado_core::Size;
use stado_model::Target;

use crate::context::Context;
use crate::failure::refused;
use crate::jobs::outputs::{Fetched, fetch};
use crate::jobs::{read, unattended};
use crate::output;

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
        let status = read::started(&session, id).await?;
        unattended::warn_of(&session, &status).await;
        let unfinished = status.counts.unfinished();
        if unfinished == status.counts.total() {
            let problem = format!("{id} has not ended yet; wait for it with `stado wait {id}`");
            return Err(refused(problem));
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
