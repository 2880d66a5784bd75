//! `stado agent`: runs an agent in the foreground.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;

use anyhow::{Context as _, Result};
use clap::Args;
use stado_agent::{AgentError, Route};
use stado_coordinator::agent_command;

use crate::context::Context;

#[derive(Args)]
pub struct Command {
    /// Serve a rented machine, from the folder that its startup script made. Without this, the
    /// agent serves this host's coordinator, which otherwise starts one itself
    #[arg(long, value_name = "DIR")]
    enrolled: Option<PathBuf>,
    /// Detach from the terminal, and exit quietly if an agent is already running
    #[arg(long, hide = true)]
    background: bool,
    /// The environment holds nothing that a job may not see
    #[arg(long, hide = true)]
    keep_environment: bool,
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        if self.background {
            // Leave the terminal. This fails only if the process already leads its own group.
            let _ = rustix::process::setsid();
        }
        // This host's agent shares its coordinator's log.
        let is_json = self.background && context.profile().is_ok_and(|it| it.coordinator.logs_json);
        crate::logging::start(is_json);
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
