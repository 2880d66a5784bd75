use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use stado_agent::{AgentError, Route};

use crate::context::Context;
use crate::daemon;

#[derive(Args)]
pub struct Command {
    /// Serve a rented machine, from the folder that its startup script made. Without this, the
    /// agent serves this host's coordinator, which otherwise starts one itself
    #[arg(long, value_name = "DIR")]
    enrolled: Option<PathBuf>,
    /// Leave the terminal, and exit quietly if an agent already runs
    #[arg(long, hide = true)]
    background: bool,
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        if self.background {
            daemon::detach();
        }
        daemon::start_logging();
        let (folder, route) = match self.enrolled {
            Some(folder) => (std::path::absolute(folder)?, Route::Enrolled),
            None => {
                let home = context.home()?;
                home.create()?;
                (home.agent(), Route::Socket(home.socket()))
            }
        };
        match stado_agent::run(folder, route).await {
            Err(AgentError::AlreadyRunning) if self.background => Ok(()),
            result => Ok(result?),
        }
    }
}
