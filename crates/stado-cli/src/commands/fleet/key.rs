//! `stado fleet key`: manages the SSH keys of registered hosts.

use std::io::{self, IsTerminal};

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::json;
use stado_client::{Session, routes};
use stado_core::gpu_cloud::SshAddress;
use stado_options::TextFile;
use stado_protocol::{
    HostKeyScanRequest, InitialLogin, KeyAction, KeyReport, ScannedHost, check_host_name,
    format_address, parse_address,
};

use crate::context::Context;
use crate::failure::refused;
use crate::input;
use crate::output::{self, or_dash};

#[derive(Subcommand)]
pub enum Command {
    /// Make a key for a host unless it has one, and print its line for authorized_keys
    Generate {
        /// The host's name
        name: String,
    },
    /// Add the host's key to an account's authorized_keys, making the key if there is none
    Install(Install),
    /// Log in with the host's key, and report what is wrong if that fails
    Check(KnownHost),
    /// Replace the host's key; the old one is removed once the new one works
    Rotate(KnownHost),
    /// List the fingerprints of our keys and of the hosts' own
    Ls,
    /// Delete the keys of a host that is not registered
    Rm {
        /// The host's name
        name: String,
    },
}

#[derive(Args)]
pub struct Destination {
    /// What to call the host: lower-case letters, digits and hyphens
    pub name: String,
    /// Where to log in; an IPv6 address goes in brackets
    #[arg(value_name = "USER@HOST[:PORT]", value_parser = parse_address)]
    pub address: SshAddress,
    /// Accept only the host key with this fingerprint, replacing any that is pinned
    #[arg(long, value_name = "SHA256:...")]
    host_key: Option<String>,
    /// Accept a new host's key without asking; a changed key is never accepted
    #[arg(long, short)]
    yes: bool,
}

#[derive(Args)]
pub struct Install {
    #[command(flatten)]
    destination: Destination,
    /// Log in with the password on standard input, in place of asking for it
    #[arg(long, conflicts_with = "identity_stdin")]
    password_stdin: bool,
    /// Log in with the private key on standard input, which is not kept
    #[arg(long)]
    identity_stdin: bool,
}

#[derive(Args)]
pub struct KnownHost {
    /// The host's name
    name: String,
    /// Where to log in, if the host is not registered
    #[arg(value_name = "USER@HOST[:PORT]", value_parser = parse_address)]
    address: Option<SshAddress>,
}

impl Command {
    pub async fn run(self, context: &Context, session: &Session) -> Result<()> {
        match self {
            Self::Generate { name } => {
                let KeyReport { key, created, .. } =
                    run_action(session, &name, KeyAction::Generate).await?;
                if !created {
                    output::note(format!(
                        "{name} has this key already; `stado fleet key rotate {name}` replaces it."
                    ));
                }
                let document = json!({"key": key, "created": created});
                context.report(&document, || or_dash(key.public_key))
            }
            Self::Install(install) => install.run(context, session).await,
            Self::Check(KnownHost { name, address }) => {
                let report = run_action(session, &name, KeyAction::Check { address }).await?;
                let address = or_dash(report.address.as_ref().map(format_address));
                let text = || format!("The key of {name} logs in to {address}.");
                context.report(&json!({"key": report.key}), text)
            }
            Self::Rotate(KnownHost { name, address }) => {
                let key = run_action(session, &name, KeyAction::Rotate { address }).await?.key;
                context.report(&json!({"key": key}), || format!("Replaced the key of {name}."))
            }
            Self::Ls => {
                let list = session.call(routes::HOST_KEYS, &()).await?;
                let rows = list.keys.iter().map(|key| {
                    let fingerprints = [&key.fingerprint, &key.host_fingerprint];
                    let [ours, hosts] = fingerprints.map(|it| or_dash(it.as_ref()));
                    [key.name.clone(), ours, hosts]
                });
                context.report(&list, || output::table(["HOST", "OUR KEY", "HOST KEY"], rows))
            }
            Self::Rm { name } => {
                check_host_name(&name)?;
                session.call(routes::REMOVE_HOST_KEYS.at(&name), &()).await?;
                let document = json!({"name": name, "removed": true});
                context.report(&document, || format!("Removed the keys of {name}."))
            }
        }
    }
}

pub async fn run_action(session: &Session, name: &str, action: KeyAction) -> Result<KeyReport> {
    check_host_name(name)?;
    Ok(session.call(routes::USE_HOST_KEY.at(name), &action).await?)
}

impl Destination {
    /// Reads the host key, and asks the user about one that is not trusted yet.
    pub async fn trusted_host(
        &self,
        session: &Session,
        require_our_key: bool,
    ) -> Result<ScannedHost> {
        check_host_name(&self.name)?;
        let request = HostKeyScanRequest {
            address: self.address.clone(),
            fingerprint: self.host_key.clone(),
            require_our_key,
        };
        let scan = session.call(routes::SCAN_HOST.at(&self.name), &request).await?;
        if scan.is_trusted {
            return Ok(scan.host);
        }
        let shown = format!("{} shows the host key {}", self.address.host, scan.fingerprint);
        if self.yes {
            output::note(format!("{shown}."));
            return Ok(scan.host);
        }
        let compare = "`cat /etc/ssh/ssh_host_*.pub | ssh-keygen -lf -` on the host";
        match input::ask(&format!("{shown}. Is it among those of {compare}? [y/N]")).await {
            Some(answer) if answer.starts_with('y') => Ok(scan.host),
            Some(_) => Err(refused("the host key was not accepted, and nothing was sent")),
            None => Err(refused(format!(
                "{shown}; compare it with {compare} and give it to --host-key, or add --yes"
            ))),
        }
    }
}

impl Install {
    async fn run(self, context: &Context, session: &Session) -> Result<()> {
        let name = &self.destination.name;
        let address = format_address(&self.destination.address);
        let given = self.given_login()?;
        let host = self.destination.trusted_host(session, false).await?;
        run_action(session, name, KeyAction::GenerateAndPin { host: host.clone() }).await?;
        let login = match given {
            Some(login) => login,
            None => {
                let line = input::read_hidden(&format!("Password of {address}:")).await?;
                InitialLogin::Password(line.ok_or_else(|| refused("no password was given"))?)
            }
        };
        let report = run_action(session, name, KeyAction::Install { host, login }).await?;
        let next = format!("`stado fleet add {name} {address}` registers the host");
        let text = || format!("The key of {name} is installed; {next}.");
        context.report(&json!({"key": report.key}), text)
    }

    /// The login from standard input, or None if the user must be asked for a password.
    fn given_login(&self) -> Result<Option<InitialLogin>> {
        if !self.identity_stdin && io::stdin().is_terminal() {
            return Ok(None);
        }
        if !self.identity_stdin && !self.password_stdin {
            return Err(refused(
                "there is no terminal to ask for the password on; add --password-stdin or \
                 --identity-stdin",
            ));
        }
        let input = input::read_credential("the private key")?;
        let input = TextFile::decode("standard input".to_owned(), &input).map_err(refused)?.text;
        let input = input.trim_end_matches('\n');
        if self.identity_stdin {
            let parsed = input.parse::<stado_tunnel::Key>();
            parsed.map_err(|error| refused(format!("standard input: {error}")))?;
            return Ok(Some(InitialLogin::PrivateKey(input.to_owned())));
        }
        if input.is_empty() || input.contains('\n') {
            return Err(refused("give the password alone, as one line on standard input"));
        }
        Ok(Some(InitialLogin::Password(input.to_owned())))
    }
}
