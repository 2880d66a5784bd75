//! `stado fleet`: registers, lists, drains and removes the user's own hosts.

mod key;

use std::time::Duration;

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::json;
use stado_client::{Session, routes};
use stado_core::{format_duration, parse_duration};
use stado_protocol::{ApiError, ErrorCode, FleetRequest, Host, KeyAction};

use self::key::Destination;
use crate::context::Context;
use crate::output::{self, or_dash};

#[derive(Subcommand)]
pub enum Command {
    /// Register a host, or give it a new address or host key, and wait for its agent
    Add(Add),
    /// List the registered hosts
    Ls,
    /// Give a host no new jobs; its running jobs continue
    Drain {
        /// The host's name
        name: String,
        /// Give it jobs again
        #[arg(long)]
        undo: bool,
    },
    /// Remove a host, and stop its agent
    Rm {
        /// The host's name
        name: String,
        /// Stop the jobs that it runs, and requeue them
        #[arg(long)]
        force: bool,
    },
    /// Manage the SSH keys of hosts, in the credential store
    #[command(subcommand)]
    Key(key::Command),
}

#[derive(Args)]
pub struct Add {
    #[command(flatten)]
    destination: Destination,
    /// Give it no job that came with a token; jobs on one host can read each other's secrets
    #[arg(long)]
    owner_only: bool,
    /// Stop waiting for its agent after this long; the host stays registered
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_duration)]
    timeout: Duration,
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let session = &context.session()?;
        match self {
            Self::Add(add) => add.run(context, session).await,
            Self::Ls => {
                let hosts = session.call(routes::HOSTS, &()).await?.hosts;
                context.report(&json!({"hosts": hosts}), || {
                    if hosts.is_empty() { "No registered hosts.".to_owned() } else { table(&hosts) }
                })
            }
            Self::Drain { name, undo } => drain(context, session, &name, !undo).await,
            Self::Rm { name, force } => remove(context, session, &name, force).await,
            Self::Key(command) => command.run(context, session).await,
        }
    }
}

impl Add {
    async fn run(self, context: &Context, session: &Session) -> Result<()> {
        let name = &self.destination.name;
        let host = self.destination.trusted_host(session, true).await?;
        let address = host.address.clone();
        key::run_action(session, name, KeyAction::CheckAndPin { host }).await?;
        let request = FleetRequest::Add { address, owner_only: self.owner_only };
        session.call(routes::CHANGE_HOST.at(name), &request).await?;
        if let Some(refusal) = session.call(routes::HOSTS, &()).await?.refusal {
            output::warn(format!(
                "{name} gets no agent and no job until local is enabled: {refusal}"
            ));
        } else {
            output::note(format!("Registered {name}; waiting for its agent."));
            tokio::time::timeout(self.timeout, session.wait_for_agent(name)).await.map_err(|_| {
                let problem = format!(
                    "{name} is registered, but its agent has not connected within {}; see boot.log \
                     under ~/.stado-agent on the host",
                    format_duration(self.timeout)
                );
                ApiError::new(ErrorCode::Timeout, problem)
            })??;
        }
        let host = session.host(name).await?;
        context.report(&json!({"host": host}), || table(std::slice::from_ref(&host)))
    }
}

async fn drain(context: &Context, session: &Session, name: &str, draining: bool) -> Result<()> {
    session.host(name).await?;
    session.call(routes::CHANGE_HOST.at(name), &FleetRequest::Drain { draining }).await?;
    context.report(&json!({"name": name, "draining": draining}), || match draining {
        true => format!("{name} gets no new jobs; its running jobs continue."),
        false => format!("{name} takes jobs again."),
    })
}

async fn remove(context: &Context, session: &Session, name: &str, force: bool) -> Result<()> {
    session.host(name).await?;
    session.call(routes::CHANGE_HOST.at(name), &FleetRequest::Remove { force }).await?;
    let left = session.call(routes::CLEAN_UP_HOST.at(name), &()).await?;
    if let Some(error) = &left.agent_error {
        output::warn(format!("the agent on {name} may run until the host reboots: {error}"));
    }
    context.report(&json!({"name": name, "removed": true, "left": left}), || {
        format!(
            "Removed {name}. Left on the host: the folder {}, and our line in \
             ~/.ssh/authorized_keys.\n`stado fleet key rm {name}` deletes its keys here.",
            left.folder
        )
    })
}

fn table(hosts: &[Host]) -> String {
    let rows = hosts.iter().map(|host| {
        let state = if host.connected { "connected" } else { "not connected" };
        let draining = if host.draining { ", draining" } else { "" };
        let access = if host.owner_only { ", owner only" } else { "" };
        let capacity = host.capacity.as_ref();
        let models = capacity.into_iter().flat_map(|it| it.gpus.chunk_by(|a, b| a.name == b.name));
        let gpus = models.map(|gpus| format!("{} x {}", gpus.len(), gpus[0].name));
        [
            host.name.clone(),
            host.address.clone(),
            format!("{state}{draining}{access}"),
            or_dash(capacity.map(|capacity| capacity.cpus)),
            or_dash(capacity.map(|capacity| capacity.memory)),
            or_dash(output::join(gpus, ", ")),
            host.error.clone().unwrap_or_default(),
        ]
    });
    output::table(["HOST", "ADDRESS", "STATE", "CPUS", "MEMORY", "GPUS", "NOTE"], rows)
}
