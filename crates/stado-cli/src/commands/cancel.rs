use std::time::Duration;

use anyhow::Result;
use clap::Args;
use stado_model::Target;

use super::wait;
use crate::context::Context;
use crate::jobs::monitor::Monitor;
use crate::jobs::read;
use crate::output;

/// Longer than a job has between SIGTERM and SIGKILL.
const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Args)]
pub struct Command {
    /// A batch, such as b7, or a job, such as b7.0
    id: Target,
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let (session, id) = (context.session()?, self.id);
        // Read first: the cancel ends the attempts that tie the jobs to their machines.
        let fenced = match context.is_remote() || context.profile().is_ok() {
            true => session.operate(async |api| api.fenced(id).await).await,
            false => Ok(None),
        };
        if read::brief(&session, Some(id)).await?.counts.unfinished() > 0 {
            session.write(async |api| api.cancel(id).await).await?;
        }
        if let Some(refusal) = fenced? {
            return Err(refusal.into());
        }
        let mut monitor = Monitor::new(&session, id);
        let ended = wait::until_ended(&session, id, &mut monitor);
        let counts = match tokio::time::timeout(PATIENCE, ended).await {
            Ok(counts) => counts?,
            Err(_) => {
                output::note(
                    "The cancel is recorded. A job counts as running until its agent has stopped it.",
                );
                read::brief(&session, Some(id)).await?.counts
            }
        };
        context.output.report(&wait::document(id, counts), || format!("{id}: {counts}"))
    }
}
