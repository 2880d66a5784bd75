//! `stado logs`: prints or follows the logs of a job or a batch.

use anyhow::Result;
use clap::Args;
use serde_json::json;
use stado_model::Target;
use tokio::io::AsyncWrite;

use crate::context::Context;
use crate::jobs::follow::Follower;
use crate::jobs::unattended;

#[derive(Args)]
pub struct Command {
    /// A batch, such as b7, or a job, such as b7.0
    id: Target,
    /// Keep printing until every job has ended
    #[arg(long, short)]
    follow: bool,
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let session = context.session()?;
        let mut log = Vec::new();
        let sink: &mut (dyn AsyncWrite + Unpin) =
            if context.json { &mut log } else { &mut tokio::io::stdout() };
        let mut follower = Follower::new(&session, self.id, sink);
        if self.follow {
            follower.follow().await?
        } else {
            follower.print_all().await?
        }
        context
            .report(&json!({"id": self.id, "log": String::from_utf8_lossy(&log)}), String::new)?;
        unattended::warn_of(&session, &session.summary(Some(self.id)).await?).await;
        Ok(())
    }
}
