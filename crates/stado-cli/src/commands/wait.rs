use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};
use stado_client::Session;
use stado_model::{Counts, Target};
use stado_protocol::{ApiError, ErrorCode, Status};

use crate::context::Context;
use crate::jobs::monitor::{Monitor, Notice};
use crate::jobs::{failed, notes, read};
use crate::progress::Progress;
use crate::{output, signals};

#[derive(Args)]
pub struct Command {
    /// A batch, such as b7, or a job, such as b7.0
    id: Target,
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<ExitCode> {
        signals::interruptible(self.wait(context)).await
    }

    async fn wait(self, context: &Context) -> Result<ExitCode> {
        let (session, id) = (context.session()?, self.id);
        let mut monitor = Monitor::new(&session, id);
        let counts = until_ended(&session, id, &mut monitor).await?;
        let notes = notes::read(&session, id, None).await;
        let largest = notes::largest(&notes).filter(|_| !monitor.has_shown_a_transfer());
        largest.into_iter().chain(notes::text(id, &notes)).for_each(output::note);
        check_queue_timeout(&read::brief(&session, Some(id)).await?)?;
        let mut hint = None;
        if counts.failed > 0 {
            let status = read::first_page(&session, id).await?;
            let failures = failed::report(&session, id, &status).await?;
            failures.text.into_iter().chain(failed::kept(&status)).for_each(output::note);
            hint = failures.hint;
        }
        let mut document = document(id, counts);
        notes::add_to(&mut document, &notes);
        context.output.report(&document, || format!("{id}: {counts}"))?;
        if let Some(hint) = hint {
            output::note(hint);
        }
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

/// Prints the notices of `monitor` meanwhile.
pub async fn until_ended(
    session: &Session,
    target: Target,
    monitor: &mut Monitor<'_>,
) -> Result<Counts> {
    let mut progress = Progress::new();
    let announce = |notices: Vec<Notice>, progress: &mut Progress| {
        for notice in notices {
            progress.clear();
            output::note(notice.into_line());
        }
    };
    loop {
        let status = read::brief(session, Some(target)).await?;
        if status.counts.unfinished() == 0 {
            announce(monitor.finish(), &mut progress);
            return Ok(status.counts);
        }
        announce(monitor.observe(&status), &mut progress);
        progress.show(status.counts);
        announce(monitor.next_change().await?, &mut progress);
    }
}

pub fn document(id: Target, counts: Counts) -> Value {
    json!({"id": id, "counts": counts})
}
