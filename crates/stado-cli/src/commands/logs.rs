use anyhow::Result;
use clap::Args;
use serde_json::json;
use stado_client::Session;
use stado_model::Target;
use tokio::io::AsyncWrite;

use crate::context::Context;
use crate::jobs::follow::Follower;
use crate::jobs::{read, unattended};
use crate::signals;

#[derive(Args)]
pub struct Command {
    /// A batch, such as b7, or a job, such as b7.0
    id: Target,
    /// Go on until every job has ended
    #[arg(long, short)]
    follow: bool,
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        signals::interruptible(self.show(context)).await
    }

    async fn show(self, context: &Context) -> Result<()> {
        let session = context.session()?;
        if context.output.json {
            let log = self.print(&session, Vec::new()).await?;
            let document = json!({"id": self.id, "log": String::from_utf8_lossy(&log)});
            context.output.report(&document, String::new)?;
        } else {
            self.print(&session, tokio::io::stdout()).await?;
        }
        unattended::warn_of(&session, &read::brief(&session, Some(self.id)).await?).await;
        Ok(())
    }

    async fn print<W: AsyncWrite + Unpin>(&self, session: &Session, sink: W) -> Result<W> {
        let mut follower = Follower::new(session, self.id, sink);
        if self.follow {
            follower.follow().await?
        } else {
            follower.print_all().await?
        }
        Ok(follower.sink)
    }
}
