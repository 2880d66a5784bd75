//! `stado coordinator` and `stado agent`: the long-running processes.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;

use anyhow::{Context as _, Result};
use clap::{Args, Subcommand};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit, setsid};
use serde_json::json;
use stado_agent::{AgentError, Route};
use stado_client::routes;
use stado_coordinator::{Coordinator, Lifetime, agent_command};

use crate::context::Context;
use crate::jobs::unattended;
use crate::signals::Signals;

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct CoordinatorCommand {
    /// Do one tick and exit
    #[arg(long)]
    once: bool,
    /// Take over a shared database although this host lacks its object store or a vendor's credential
    #[arg(long)]
    force: bool,
    /// Detach from the terminal, and exit once idle
    #[arg(long, hide = true, conflicts_with = "once")]
    background: bool,
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// Stop the coordinator; running jobs continue, and rented machines keep billing
    Stop,
    /// Print the certificate that its port presents, in PEM, for curl or Prometheus
    Certificate,
}

impl CoordinatorCommand {
    pub fn is_host_only(&self) -> bool {
        !matches!(self.action, Some(Action::Certificate))
    }

    pub async fn run(self, context: &Context) -> Result<()> {
        match self.action {
            Some(Action::Certificate) => {
                let pem = context.session()?.call(routes::CERTIFICATE, &()).await?;
                return context.report(&json!({"certificate": pem}), || pem.clone());
            }
            Some(Action::Stop) => {
                let stopped = context.session()?.stop_coordinator().await?;
                let text =
                    if stopped { "Stopped the coordinator." } else { "No coordinator is running." };
                context.report(&json!({"stopped": stopped}), || text.to_owned())?;
            }
            None => self.serve(context).await?,
        }
        if !self.background {
            // The stop has succeeded even if the records cannot be read.
            let _ = unattended::warn(&context.session()?).await;
        }
        Ok(())
    }

    async fn serve(&self, context: &Context) -> Result<()> {
        let lifetime = match (self.once, self.background) {
            (true, _) => Lifetime::OneTick,
            (_, true) => Lifetime::UntilIdle,
            _ => Lifetime::UntilStopped,
        };
        start_daemon(self.background, logs_json(context));
        raise_open_file_limit();
        let mut signals = Signals::catch()?;
        let home = context.home()?.clone();
        let environment = context.environment.clone();
        let coordinator =
            Coordinator::start(home, environment, context.registry.clone(), self.force).await?;
        coordinator.run(lifetime, async { _ = signals.next().await }).await?;
        context.report(&json!({"stopped": true}), String::new)
    }
}

/// Each agent needs a connection, and the usual limit is 1,024 open files. The hard limit can be a
/// billion, which local jobs would inherit, and some programs loop over every descriptor.
fn raise_open_file_limit() {
    const WANTED: u64 = 1 << 16;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let current = current.map(|current| current.max(maximum.unwrap_or(WANTED).min(WANTED)));
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current, maximum }) {
        tracing::debug!("cannot raise the limit on open files: {error}");
    }
}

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

fn start_daemon(background: bool, logs_json: bool) {
    if background {
        // Leave the terminal. This fails only if the process already leads its own group.
        let _ = setsid();
    }
    crate::logging::start(logs_json);
}

fn logs_json(context: &Context) -> bool {
    context.profile().is_ok_and(|profile| profile.coordinator.log_format == "json")
}
