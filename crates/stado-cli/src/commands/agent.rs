//! `stado agent`: runs an agent in the foreground.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;

use anyhow::{Context as _, Result};
use clap::Args;
use stado_agent::{AgentError, Route};
use stado_coordinator::agent_command;

use crate::context::Context;
use crate::daemon::{logs_json, start_daemon};

#[derive(Args)]
pub struct AgentCommand {
    /// Serve a rented machine, from the folder that its startup script made. Without this, the
    /// agent serves this host's coordinator, which otherwise starts one itself
    #[arg(long, value_name = "DIR")]
    enrolled: Option<PathBuf>,
    /// Detach from the terminal, and exit quietly if an agent is already running
    #[arg(long, hide = true)]
    background: bool,
    /// The environment contains nothing that a job may not see
    #[arg(long, hide = true)]
    keep_environment: bool,
}

impl AgentCommand {
    pub async fn run(self, context: &Context) -> Result<()> {
        // This host's agent shares its coordinator's log.
        start_daemon(self.background, self.background && logs_json(context));
        let (folder, route) = match self.enrolled {
            Some(folder) => (std::path::absolute(folder)?, Route::Enrolled),
            None => {
                let home = context.home()?;
                home.create_for_coordinator()?;
                if !self.keep_environment {
                    return Err(agent_command(home).exec()).context("cannot start the agent");
                }
                (home.agent(), Route::Socket(home.socket()))
            }
        };
        match stado_agent::run(folder, route).await {
            Err(AgentError::AlreadyRunning) if self.background => Ok(()),
            result => Ok(result?),
        }
    }
}
