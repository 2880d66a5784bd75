use anyhow::Result;
use clap::Subcommand;
use serde_json::json;
use stado_client::{ChangeWatcher, Session};
use stado_model::QueueState;

use crate::context::Context;
use crate::jobs::read;
use crate::output::{self, counted};

#[derive(Subcommand)]
pub enum Command {
    /// Start no job and rent no machine; running jobs go on, and submits are accepted
    Pause,
    /// Start jobs again
    Resume,
    /// Pause, release each machine as soon as it is idle, and wait until none is left
    Drain {
        /// Return at once; the coordinator goes on draining
        #[arg(long)]
        no_wait: bool,
    },
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let session = context.session()?;
        let state = match self {
            Self::Pause => QueueState::Paused,
            Self::Resume => QueueState::Open,
            Self::Drain { .. } => QueueState::Draining,
        };
        session.write(async |api| api.set_queue(state).await).await?;
        if matches!(self, Self::Drain { no_wait: false }) {
            until_drained(&session).await?;
        }
        let status = read::brief(&session, None).await?;
        let (counts, machines) = (status.counts, status.machines.len());
        let document = json!({"queue": status.queue, "counts": counts, "machines": machines});
        context.output.report(&document, || {
            format!(
                "The queue is {}: {} queued, {} running, {} held.",
                output::word(&status.queue),
                counts.queued,
                counts.running,
                counted(machines, "machine")
            )
        })
    }
}

async fn until_drained(session: &Session) -> Result<()> {
    let (mut changes, mut told) = (ChangeWatcher::default(), String::new());
    loop {
        let status = read::brief(session, None).await?;
        if status.counts.running == 0 && status.machines.is_empty() {
            return Ok(());
        }
        anyhow::ensure!(status.queue == QueueState::Draining, "another command ended the drain");
        let jobs = counted(status.counts.running as usize, "running job");
        let mut left =
            format!("waiting for {jobs} and {}", counted(status.machines.len(), "machine"));
        left.extend(
            status.machines.iter().find_map(|it| Some(format!(": {}", it.trouble.as_ref()?))),
        );
        if left != told {
            output::note(&left);
            told = left;
        }
        session.next_change(&mut changes).await?;
    }
}
