use std::io::{self, IsTerminal};

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::json;
use stado_client::Session;
use stado_core::gpu_cloud::SshAddress;
use stado_protocol::{
    HostKeyScanRequest, InitialLogin, KeyAction, KeyReport, KeySummary, ScannedHost,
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
    /// Log in with the host's key, and say what is wrong if that fails
    Check(Known),
    /// Replace the host's key; the old one is removed once the new one works
    Rotate(Known),
    /// List the fingerprints of our keys and of the hosts' own
    Ls,
    /// Forget the keys of a host that is not registered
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
    /// Accept the host key of a first contact without asking; never one that has changed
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
pub struct Known {
    /// The host's name
    name: String,
    /// Where to log in, if the host is not registered
    #[arg(value_name = "USER@HOST[:PORT]", value_parser = parse_address)]
    address: Option<SshAddress>,
}

impl Command {
    pub async fn run(self, context: &Context, session: &Session) -> Result<()> {
        let output = context.output;
        let (key, text) = match self {
            Self::Generate { name } => {
                let KeyReport { key, created, .. } =
                    run_action(session, &name, KeyAction::Generate).await?;
                if !created {
                    output::note(format!(
                        "{name} has this key already; `stado fleet key rotate {name}` replaces it."
                    ));
                }
                return output.report(&json!({"key": key, "created": created}), || {
                    or_dash(key.public_key.as_ref())
                });
            }
            Self::Install(install) => install.run(session).await?,
            Self::Check(Known { name, address }) => {
                let report = run_action(session, &name, KeyAction::Check { address }).await?;
                let address = or_dash(report.address.as_ref().map(format_address));
                (report.key, format!("The key of {name} logs in to {address}."))
            }
            Self::Rotate(Known { name, address }) => {
                let report = run_action(session, &name, KeyAction::Rotate { address }).await?;
                (report.key, format!("Replaced the key of {name}."))
            }
            Self::Ls => {
                let list = session.operate(async |api| api.host_keys().await).await?;
                let rows = list.keys.iter().map(|key| {
                    [
                        key.name.clone(),
                        or_dash(key.fingerprint.as_ref()),
                        or_dash(key.host_fingerprint.as_ref()),
                    ]
                });
                return output
                    .report(&list, || output::table(["HOST", "OUR KEY", "HOST KEY"], rows));
            }
            Self::Rm { name } => {
                session.operate(async |api| api.remove_host_keys(&name).await).await?;
                return output.report(&json!({"name": name, "removed": true}), || {
                    format!("Removed the keys of {name}.")
                });
            }
        };
        output.report(&json!({"key": key}), || text)
    }
}

pub async fn run_action(session: &Session, name: &str, action: KeyAction) -> Result<KeyReport> {
    Ok(session.operate(async |api| api.use_host_key(name, &action).await).await?)
}

impl Destination {
    /// Reads the host key, and asks the user about one that is not trusted yet.
    pub async fn trusted_host(
        &self,
        session: &Session,
        require_our_key: bool,
    ) -> Result<ScannedHost> {
        let request = HostKeyScanRequest {
            address: self.address.clone(),
            fingerprint: self.host_key.clone(),
            require_our_key,
        };
        let scan =
            session.operate(async |api| api.scan_host_key(&self.name, &request).await).await?;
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
    async fn run(self, session: &Session) -> Result<(KeySummary, String)> {
        let name = &self.destination.name;
        let address = format_address(&self.destination.address);
        let given = self.given_login()?;
        let host = self.destination.trusted_host(session, false).await?;
        run_action(session, name, KeyAction::GenerateAndPin { host: host.clone() }).await?;
        let login = match given {
            Some(login) => login,
            None => InitialLogin::Password(ask_password(&address).await?),
        };
        let report = run_action(session, name, KeyAction::Install { host, login }).await?;
        let next = format!("`stado fleet add {name} {address}` registers the host");
        Ok((report.key, format!("The key of {name} is installed; {next}.")))
    }

    /// None if the password is to be asked for.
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
        let input = String::from_utf8(input::read_credential("the private key")?);
        let input =
            input.map_err(|_| refused("standard input is not UTF-8 text; save it as that"))?;
        let input = input.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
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

async fn ask_password(address: &str) -> Result<String> {
    let line = input::read_unseen(&format!("Password of {address}:")).await?;
    line.ok_or_else(|| refused("no password was given"))
}
