//! `stado logs`: prints or follows the logs of a job or a batch.

use anyhow::Result;
use serde_json::json;
use stado_model::Target;

use crate::context::Context;
use crate::jobs::follow::{Follower, Sink};
use crate::jobs::unattended;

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
