//! `stado cancel`: cancels a job, a batch or a pipeline, and waits briefly for it to stop.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use stado_client::{Session, routes};
use stado_model::{Pipeline, Target};
use stado_protocol::ApiError;

use crate::context::Context;
use crate::jobs::describe;
use crate::jobs::monitor::Monitor;
use crate::jobs::pipeline::pipeline_of;
use crate::output;

/// This is longer than the time that a job gets between SIGTERM and SIGKILL.
const STOP_TIMEOUT: Duration = Duration::from_secs(15);

pub async fn cancel(context: &Context, id: Target) -> Result<()> {
    let session = context.session()?;
    let fenced = fence_refusal(context, &session, id).await;
    if session.summary(Some(id)).await?.counts.unfinished() > 0 {
        session.call(routes::CANCEL.at(id), &()).await?;
    }
    if let Some(refusal) = fenced? {
        return Err(refusal.into());
    }
    wait_briefly(&session, [id]).await?;
    let status = session.summary(Some(id)).await?;
    let counts = status.counts;
    context.report(&json!({"id": id, "counts": counts}), || format!("{id}: {counts}"))?;
    let others = status.stages.iter().filter(|stage| stage.batch != id.batch());
    let continuing = others.filter(|stage| stage.counts.unfinished() > 0);
    if let Some(names) = output::join(continuing.map(|stage| stage.name.clone()), ", ") {
        output::note(format!(
            "These stages continue: {names}. `stado cancel {} --pipeline` cancels them all.",
            id.batch()
        ));
    }
    Ok(())
}

pub async fn cancel_pipeline(context: &Context, id: Target) -> Result<()> {
    let session = context.session()?;
    let pipeline = pipeline_of(&session, id).await?;
    let mut fenced = Vec::new();
    for stage in pipeline.ids() {
        fenced.push(fence_refusal(context, &session, Target::Batch(stage)).await);
    }
    cancel_stages(&session, pipeline).await?;
    if let Some(refusal) = fenced.into_iter().find_map(Result::transpose) {
        return Err(refusal?.into());
    }
    wait_briefly(&session, pipeline.ids().map(Target::Batch)).await?;
    let status = session.summary(Some(id)).await?;
    let document = json!({"id": id, "counts": status.counts, "stages": status.stages});
    context.report(&document, || describe::stages(&status).unwrap_or_default())
}

/// The last stage goes first, or the end of an earlier one could start it.
pub async fn cancel_stages(session: &Session, pipeline: Pipeline) -> Result<()> {
    for stage in pipeline.ids().rev() {
        session.call(routes::CANCEL.at(stage), &()).await?;
    }
    Ok(())
}

/// This must be read before the cancel, which ends the attempts that tie jobs to machines.
async fn fence_refusal(
    context: &Context,
    session: &Session,
    id: Target,
) -> Result<Option<ApiError>, ApiError> {
    match context.is_remote() || context.profile().is_ok() {
        true => session.call(routes::FENCED.at(id), &()).await,
        false => Ok(None),
    }
}

async fn wait_briefly(session: &Session, ids: impl IntoIterator<Item = Target>) -> Result<()> {
    let all_ended = async {
        for id in ids {
            Monitor::new(session, id).wait_until_ended().await?;
        }
        Ok(())
    };
    tokio::time::timeout(STOP_TIMEOUT, all_ended).await.unwrap_or_else(|_| {
        output::note(
            "The cancel is recorded. A job counts as running until its agent has stopped it.",
        );
        Ok(())
    })
}
