//! `stado ssh`: a shell on the machine of a job, and forwarded ports.

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::os::unix::process::CommandExt;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use clap::Args;
use futures_util::future::try_join_all;
use stado_client::{Session, routes};
use stado_model::MachineId;
use stado_protocol::exec::{ExecInfo, ExecRequest, PortQuery};
use tokio::io::copy_bidirectional;
use tokio::net::TcpListener;

use crate::context::Context;
use crate::failure::{exit_with, refused};
use crate::{output, terminal};

const USE_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Args)]
pub struct Command {
    /// A job, such as b7.0, for its folder and variables; or the name of a machine or registered host
    id: String,
    /// Serve the machine's port on this host's loopback; can be repeated
    #[arg(short = 'L', value_name = "[LOCAL:[HOST:]]PORT", value_parser = parse_forward)]
    forward: Vec<Forward>,
    /// Only forward ports, and open no shell
    #[arg(short = 'N', requires = "forward", conflicts_with = "command")]
    no_shell: bool,
    /// What to run in place of a shell. One argument is a shell line
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<String>,
}

#[derive(Debug, Clone, PartialEq)]
struct Forward {
    /// Zero picks a free port.
    local_port: u16,
    host: String,
    port: u16,
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let session = context.session()?;
        let command = (!self.command.is_empty())
            .then(|| stado_model::Command::from_arguments(self.command).to_string());
        let request = ExecRequest { id: self.id, command };
        let ExecInfo { name, machine, secrets, local_line } =
            session.call(routes::EXEC_INFO, &request).await?;
        let ExecRequest { id, command } = request;
        if !secrets.is_empty() && !self.no_shell {
            let secrets = secrets.join(", ");
            output::note(format!("Not set here, since no secret is written to disk: {secrets}."));
        }
        if let Some(line) = local_line {
            if !self.forward.is_empty() {
                return Err(refused(format!("{id} is on this host, so its ports need no -L")));
            }
            let mut shell = std::process::Command::new("/bin/sh");
            return Err(shell.arg("-c").arg(line).exec()).context("cannot start a shell");
        }
        let mut shell = session.open_shell(&id).await?;
        let mut forwards = Vec::new();
        for Forward { local_port, host, port } in self.forward {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, local_port)).await;
            let listener = listener.with_context(|| {
                format!("cannot listen on port {local_port}; pick another with -L LOCAL:{port}")
            })?;
            let address = listener.local_addr()?;
            output::note(format!("Forwarding {address} to {host}:{port} on {name}."));
            let to = PortQuery { id: id.clone(), host, port };
            forwards.push(forward_port(&session, listener, to));
        }
        let run = async {
            if !self.no_shell {
                return terminal::run(shell, command).await;
            }
            // The only frame that can come is the error that ends the login.
            loop {
                shell.output.next().await?;
            }
        };
        tokio::select! {
            code = run => exit_with(code?),
            Err(error) = try_join_all(forwards) => Err(error),
            never = report_use(&session, machine) => match never {},
        }
    }
}

/// Keeps a rented machine from being released as idle. Without a coordinator nothing would release
/// it, so none is started.
async fn report_use(session: &Session, machine: Option<MachineId>) -> Infallible {
    let Some(machine) = machine else { return std::future::pending().await };
    loop {
        if session.has_leader().await {
            // The next report makes up for one that fails.
            let _ = session.call(routes::REPORT_LOGIN.at(machine.0), &()).await;
        }
        tokio::time::sleep(USE_INTERVAL).await;
    }
}

async fn forward_port(session: &Session, listener: TcpListener, to: PortQuery) -> Result<()> {
    loop {
        let (mut local, _) = listener.accept().await.context("cannot accept a connection")?;
        let _ = local.set_nodelay(true);
        match session.open_port(&to).await {
            Ok(mut remote) => {
                tokio::spawn(async move { copy_bidirectional(&mut local, &mut remote).await });
            }
            Err(error) => output::warn(error),
        }
    }
}

fn parse_forward(text: &str) -> Result<Forward> {
    let (local_port, host, port) = match *text.split(':').collect::<Vec<_>>() {
        [port] => (port, "127.0.0.1", port),
        [local_port, port] => (local_port, "127.0.0.1", port),
        [local_port, host, port] => (local_port, host, port),
        _ => ("", "", ""),
    };
    match (local_port.parse(), port.parse()) {
        (Ok(local_port), Ok(port @ 1..)) => Ok(Forward { local_port, host: host.to_owned(), port }),
        _ => bail!("write a port, as in -L 8888, or -L 9000:8888 to serve it on another"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forward_parses_in_the_short_and_openssh_forms() {
        let read = |text| parse_forward(text).map(|f| (f.local_port, f.host, f.port)).ok();
        assert_eq!(read("8888"), Some((8888, "127.0.0.1".into(), 8888)));
        assert_eq!(read("0:6006"), Some((0, "127.0.0.1".into(), 6006)));
        assert_eq!(read("9000:localhost:80"), Some((9000, "localhost".into(), 80)));
        assert!(["", "0", "web", "70000", "1:2:3:4"].iter().all(|text| read(text).is_none()));
    }
}
