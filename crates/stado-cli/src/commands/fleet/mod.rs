mod key;

use std::time::Duration;

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::json;
use stado_coordinator::Changes;
use stado_core::registry::LOCAL;
use stado_core::{format_duration, parse_duration};
use stado_ops::Host;
use stado_protocol::{ApiError, ErrorCode, FleetRequest};

use self::key::Destination;
use crate::context::Context;
use crate::output::{self, or_dash};

#[derive(Subcommand)]
pub enum Command {
    /// Register a host, or give it a new address or host key, and wait for its agent
    Add(Add),
    /// List the registered hosts
    Ls,
    /// Give a host no new jobs; those that it runs go on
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
        /// Stop the jobs that it runs, and put them back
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
        match self {
            Self::Add(add) => add.run(context).await,
            Self::Ls => list(context).await,
            Self::Drain { name, undo } => drain(context, &name, !undo).await,
            Self::Rm { name, force } => remove(context, &name, force).await,
            Self::Key(command) => command.run(context).await,
        }
    }
}

impl Add {
    async fn run(self, context: &Context) -> Result<()> {
        let (operator, Destination { name, address, .. }) =
            (context.operator()?, &self.destination);
        operator.key_for(name, address).await?;
        operator.admit(&self.destination.contact(&operator).await?).await?;
        let (address, owner_only) = (address.clone(), self.owner_only);
        change(context, name, FleetRequest::Add { address, owner_only }).await?;
        if let Err(refusal) = operator.profile.selection.check(LOCAL) {
            output::warn(format!(
                "{name} gets no agent and no job until local is enabled: {refusal}"
            ));
        } else {
            output::note(format!("Registered {name}; waiting for its agent."));
            tokio::time::timeout(self.timeout, await_agent(context, name)).await.map_err(|_| {
                let problem = format!(
                    "{name} is registered, but its agent has not called within {}; see boot.log \
                     under ~/.stado-agent on the host",
                    format_duration(self.timeout)
                );
                ApiError::new(ErrorCode::Timeout, problem)
            })??;
        }
        let mut hosts = hosts(context).await?;
        hosts.retain(|host| host.name == *name);
        context.output.report(&json!({"host": hosts.first()}), || table(&hosts))
    }
}

async fn await_agent(context: &Context, name: &str) -> Result<()> {
    let (session, mut changes) = (context.session()?, Changes::default());
    loop {
        session.next_change(&mut changes).await?;
        let host = context.operator()?.host(name).await?;
        if host.connected {
            return Ok(());
        }
        if let Some(trouble) = host.trouble {
            let problem = format!("{name} is registered, but did not come up: {trouble}");
            return Err(ApiError::new(ErrorCode::InfraDown, problem).into());
        }
    }
}

async fn list(context: &Context) -> Result<()> {
    let hosts = hosts(context).await?;
    context.output.report(&json!({"hosts": hosts}), || match hosts.is_empty() {
        true => "No registered hosts.".to_owned(),
        false => table(&hosts),
    })
}

async fn drain(context: &Context, name: &str, draining: bool) -> Result<()> {
    context.operator()?.host(name).await?;
    change(context, name, FleetRequest::Drain { draining }).await?;
    context.output.report(&json!({"name": name, "draining": draining}), || match draining {
        true => format!("{name} gets no new jobs; those that it runs go on."),
        false => format!("{name} takes jobs again."),
    })
}

async fn remove(context: &Context, name: &str, force: bool) -> Result<()> {
    let operator = context.operator()?;
    let host = operator.host(name).await?;
    change(context, name, FleetRequest::Remove { force }).await?;
    let left = operator.clear_out(&host).await?;
    if let Some(trouble) = &left.agent_trouble {
        output::warn(format!("the agent on {name} may run until the host reboots: {trouble}"));
    }
    context.output.report(&json!({"name": name, "removed": true, "left": left}), || {
        format!(
            "Removed {name}. Left on the host: the folder {}, and our line in \
             ~/.ssh/authorized_keys.\n`stado fleet key rm {name}` forgets its keys here.",
            left.folder
        )
    })
}

async fn change(context: &Context, name: &str, request: FleetRequest) -> Result<()> {
    Ok(context.session()?.write(async |api| api.change_fleet(name, &request).await).await?)
}

async fn hosts(context: &Context) -> Result<Vec<Host>> {
    Ok(context.operator()?.hosts(context.session()?.is_attended().await).await?)
}

fn table(hosts: &[Host]) -> String {
    let rows = hosts.iter().map(|host| {
        let state = if host.connected { "connected" } else { "not connected" };
        let draining = if host.draining { ", draining" } else { "" };
        let whose = if host.owner_only { ", owner only" } else { "" };
        let capacity = host.capacity.as_ref();
        let gpus = capacity.map(|capacity| &capacity.gpus).filter(|gpus| !gpus.is_empty());
        let kinds = gpus.map(|gpus| gpus.chunk_by(|a, b| a.name == b.name));
        let kinds = kinds
            .map(|kinds| Vec::from_iter(kinds.map(|k| format!("{} x {}", k.len(), k[0].name))));
        [
            host.name.clone(),
            host.address.clone(),
            format!("{state}{draining}{whose}"),
            or_dash(capacity.map(|capacity| capacity.cpus)),
            or_dash(capacity.map(|capacity| capacity.memory)),
            or_dash(kinds.map(|kinds| kinds.join(", "))),
            host.trouble.clone().unwrap_or_default(),
        ]
    });
    output::table(["HOST", "ADDRESS", "STATE", "CPUS", "MEMORY", "GPUS", "NOTE"], rows)
}
