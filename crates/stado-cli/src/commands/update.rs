//! `stado update`: changes a batch's limits, or resumes it.

use anyhow::Result;
use clap::{ArgGroup, Args};
use stado_client::routes;
use stado_core::Money;
use stado_model::{Change, Target, Update};
use stado_options::values;

use crate::arguments::{budget, job_count, pattern};
use crate::context::Context;
use crate::failure::refused;
use crate::jobs::describe;

#[derive(Args)]
#[command(group = ArgGroup::new("change").required(true).multiple(true))]
pub struct Command {
    /// A batch, such as b7
    id: Target,
    /// The most that the batch, or its whole pipeline, may cost, counting what it has spent
    #[arg(long, group = "change", value_name = "DOLLARS|none", value_parser = budget)]
    budget: Option<Change<Money>>,
    /// Batches with a higher priority run first
    #[arg(long, group = "change", value_name = "N", value_parser = values::priority)]
    #[arg(allow_negative_numbers = true)]
    priority: Option<i32>,
    /// Run at most this many jobs concurrently; running jobs are not stopped
    #[arg(long, group = "change", value_name = "N|none", value_parser = job_count)]
    parallel: Option<Change<u32>>,
    /// Resume a batch that paused because its first jobs all failed
    #[arg(long, group = "change")]
    resume: bool,
    /// Exclude the files that match this .gitignore pattern from the results, including uploads in
    /// progress; can be repeated
    #[arg(long, group = "change", value_name = "PATTERN", value_parser = pattern)]
    discard: Vec<String>,
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let session = context.session()?;
        let id = self.id.batch();
        let before = session.summary(Some(self.id)).await?;
        if self.id != Target::Batch(id) && before.batches.iter().any(|it| it.counts.total() > 1) {
            let problem = format!("limits belong to a whole batch; run `stado update {id}`");
            return Err(refused(problem));
        }
        let update = Update {
            budget: self.budget.unwrap_or_default(),
            priority: self.priority,
            parallel: self.parallel.unwrap_or_default(),
            resume: self.resume,
            discard: self.discard,
        };
        session.call(routes::UPDATE.at(id), &update).await?;
        let batch = session.summary(Some(Target::Batch(id))).await?.batches.pop();
        context.report(&batch, || {
            let limits = batch.as_ref().and_then(describe::limits);
            let resumed = if self.resume { " is resumed" } else { "" };
            format!("{id}{resumed}: {}", limits.as_deref().unwrap_or("no limits"))
        })
    }
}
