//! `stado logs`, `wait` and `cancel`: the commands that can follow a job or a batch to its end.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use stado_client::routes;
use stado_model::Target;

use crate::context::Context;
use crate::jobs::follow::{Follower, Sink};
use crate::jobs::monitor::Monitor;
use crate::jobs::{failed, result_notes, unattended};
use crate::{failure, output};

/// This is longer than the time that a job gets between SIGTERM and SIGKILL.
const STOP_TIMEOUT: Duration = Duration::from_secs(15);

pub async fn logs(context: &Context, id: Target, follow: bool) -> Result<()> {
    let session = context.session()?;
    let mut log = Vec::new();
    let sink: Sink = if context.json { &mut log } else { &mut tokio::io::stdout() };
    let mut follower = Follower::new(&session, id, sink);
    follower.print_logs(follow).await?;
    context.report(&json!({"id": id, "log": String::from_utf8_lossy(&log)}), String::new)?;
    unattended::warn_for_status(&session, &session.summary(Some(id)).await?).await;
    Ok(())
}

pub async fn wait(context: &Context, id: Target) -> Result<()> {
    let session = context.session()?;
    let mut monitor = Monitor::new(&session, id);
    let counts = monitor.wait_until_ended().await?;
    let notes = result_notes::read(&session, id, None).await;
    let largest = result_notes::largest(&notes).filter(|_| !monitor.has_shown_a_transfer());
    largest.into_iter().chain(result_notes::text(id, &notes)).for_each(output::note);
    failed::check_queue_timeout(&session.summary(Some(id)).await?)?;
    let mut hint = None;
    if counts.failed > 0 {
        let status = session.page(id, 0).await?;
        let failures = failed::report(&session, id, &status).await?;
        failures.text.into_iter().chain(failed::kept(&status)).for_each(output::note);
        hint = failures.hint;
    }
    let mut document = json!({"id": id, "counts": counts});
    result_notes::add_to(&mut document, &notes);
    context.report(&document, || format!("{id}: {counts}"))?;
    if let Some(hint) = hint {
        output::note(hint);
    }
    failure::exit_with((counts.succeeded < counts.total()).into())
}

pub async fn cancel(context: &Context, id: Target) -> Result<()> {
    let session = context.session()?;
    // Check the fence first, because the cancel ends the attempts that tie jobs to machines.
    let fenced = match context.is_remote() || context.profile().is_ok() {
        true => session.call(routes::FENCED.at(id), &()).await,
        false => Ok(None),
    };
    if session.summary(Some(id)).await?.counts.unfinished() > 0 {
        session.call(routes::CANCEL.at(id), &()).await?;
    }
    if let Some(refusal) = fenced? {
        return Err(refusal.into());
    }
    let mut monitor = Monitor::new(&session, id);
    let counts = match tokio::time::timeout(STOP_TIMEOUT, monitor.wait_until_ended()).await {
        Ok(counts) => counts?,
        Err(_) => {
            output::note(
                "The cancel is recorded. A job counts as running until its agent has stopped it.",
            );
            session.summary(Some(id)).await?.counts
        }
    };
    context.report(&json!({"id": id, "counts": counts}), || format!("{id}: {counts}"))
}
