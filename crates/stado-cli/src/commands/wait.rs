use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use serde_json::json;
use stado_coordinator::{Changes, Session};
use stado_model::{Counts, Target};

use super::status;
use crate::context::Context;
use crate::output;

#[derive(Args)]
pub struct Command {
    /// A batch, such as b7, or a job, such as b7.0
    id: Target,
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<ExitCode> {
        let counts = until_ended(&context.session()?, self.id).await?;
        report(context, self.id, counts)?;
        Ok(if counts.succeeded == counts.total() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

/// Says why it waits for as long as nothing runs.
pub async fn until_ended(session: &Session, target: Target) -> Result<Counts> {
    let (mut changes, mut told) = (Changes::default(), None);
    loop {
        let mut status = status::brief(session, Some(target)).await?;
        if status.counts.unfinished() == 0 {
            return Ok(status.counts);
        }
        let waiting = status.batches.pop().and_then(|batch| batch.waiting);
        if let Some(reason) =
            waiting.filter(|r| status.counts.running == 0 && told.as_ref() != Some(r))
        {
            output::note(format!("waiting: {}", told.insert(reason)));
        }
        session.next_change(&mut changes).await?;
    }
}

pub fn report(context: &Context, id: Target, counts: Counts) -> Result<()> {
    context.output.report(&json!({"id": id, "counts": counts}), || format!("{id}: {counts}"))
}
