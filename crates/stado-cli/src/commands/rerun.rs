use anyhow::Result;
use clap::Args;
use stado_api::RerunRequest;
use stado_coordinator::Session;
use stado_core::Money;
use stado_model::{Change, Target};

use super::{submit, update};
use crate::context::Context;
use crate::jobs::read;
use crate::output;

#[derive(Args)]
pub struct Command {
    /// A batch, such as b7, or a job, such as b7.0
    id: Target,
    /// Only the jobs that failed or were cancelled
    #[arg(long)]
    failed: bool,
    /// The new batch's budget, in place of one as large as the old batch's
    #[arg(long, value_name = "DOLLARS|none", value_parser = update::budget)]
    budget: Option<Change<Money>>,
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let session = context.session()?;
        // A mistyped id needs no coordinator to refuse it.
        read::brief(&session, Some(self.id)).await?;
        let request = RerunRequest {
            request_key: Session::random_key()?,
            target: self.id,
            failed: self.failed,
            budget: self.budget.unwrap_or_default(),
            profile: context.client_profile()?,
        };
        let submitted = session.write(async |api| api.rerun(&request).await).await?;
        submitted.warnings.iter().for_each(output::warn);
        submit::report(context, &submitted)
    }
}
