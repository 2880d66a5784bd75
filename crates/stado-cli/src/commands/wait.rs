use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use serde_json::json;
use stado_api::{ApiError, ErrorCode, Status};
use stado_coordinator::{Changes, Session};
use stado_model::{Counts, Target};

use crate::context::Context;
use crate::jobs::{failed, read};
use crate::output;
use crate::progress::Progress;

#[derive(Args)]
pub struct Command {
    /// A batch, such as b7, or a job, such as b7.0
    id: Target,
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<ExitCode> {
        let session = context.session()?;
        let counts = until_ended(&session, self.id).await?;
        check_queue_timeout(&read::brief(&session, Some(self.id)).await?)?;
        if counts.failed > 0 {
            let status = read::first_page(&session, self.id).await?;
            let failures = failed::report(&session, self.id, &status).await?;
            failures.into_iter().chain(failed::kept(&status)).for_each(output::note);
        }
        report(context, self.id, counts)?;
        Ok(if counts.succeeded == counts.total() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

/// The error for jobs that `--queue-timeout` cancelled, which another try may get a machine for.
pub fn check_queue_timeout(Status { batches, counts, .. }: &Status) -> Result<(), ApiError> {
    let Some(batch) = batches.iter().find(|it| it.timed_out && counts.cancelled > 0) else {
        return Ok(());
    };
    let reason = batch.waiting.as_deref().unwrap_or("no machine became ready");
    let problem =
        format!("{} reached its --queue-timeout ({counts}) while waiting: {reason}", batch.id);
    Err(ApiError::new(ErrorCode::Timeout, problem))
}

/// Says why it waits for as long as nothing runs, or the batch is paused.
pub async fn until_ended(session: &Session, target: Target) -> Result<Counts> {
    let (mut changes, mut told, mut progress) = (Changes::default(), None, Progress::new());
    loop {
        let mut status = read::brief(session, Some(target)).await?;
        if status.counts.unfinished() == 0 {
            return Ok(status.counts);
        }
        let stalled = status.batches.pop().filter(|it| it.paused || status.counts.running == 0);
        let waiting = stalled.and_then(|batch| batch.waiting);
        if let Some(reason) = waiting.filter(|reason| told.as_ref() != Some(reason)) {
            progress.clear();
            output::note(format!("waiting: {}", told.insert(reason)));
        }
        progress.show(status.counts);
        session.next_change(&mut changes).await?;
    }
}

pub fn report(context: &Context, id: Target, counts: Counts) -> Result<()> {
    context.output.report(&json!({"id": id, "counts": counts}), || format!("{id}: {counts}"))
}
