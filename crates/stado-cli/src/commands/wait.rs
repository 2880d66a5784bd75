//! `stado wait`: waits for a job or a batch to end.

use anyhow::Result;
use serde_json::json;
use stado_model::Target;

use crate::context::Context;
use crate::jobs::monitor::Monitor;
use crate::jobs::{failed, result_notes};
use crate::{failure, output};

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
