//! `stado cancel`: cancels a job or a batch, and waits briefly for it to stop.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use stado_client::routes;
use stado_model::Target;

use crate::context::Context;
use crate::jobs::monitor::Monitor;
use crate::output;

/// This is longer than the time that a job gets between SIGTERM and SIGKILL.
const STOP_TIMEOUT: Duration = Duration::from_secs(15);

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
