use std::io::{self, IsTerminal};

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::json;
use stado_core::gpu_cloud::SshAddress;
use stado_ops::{Contact, Operator, parse_address, show_address};
use stado_tunnel::Login;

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
    pub async fn run(self, context: &Context) -> Result<()> {
        let (operator, output) = (context.operator()?, context.output);
        match self {
            Self::Generate { name } => {
                let created = operator.ensure_key(&name).await?;
                if !created {
                    output::note(format!(
                        "{name} has this key already; `stado fleet key rotate {name}` replaces it."
                    ));
                }
                let key = operator.key_summary(&name).await?;
                output.report(&json!({"key": key, "created": created}), || {
                    or_dash(key.public_key.as_ref())
                })
            }
            Self::Install(install) => install.run(context).await,
            Self::Check(Known { name, address }) => {
                let address = show_address(&operator.check_key(&name, address).await?);
                report(context, &name, format!("The key of {name} logs in to {address}.")).await
            }
            Self::Rotate(Known { name, address }) => {
                operator.rotate_key(&name, address).await?;
                report(context, &name, format!("Replaced the key of {name}.")).await
            }
            Self::Ls => {
                let keys = operator.key_summaries().await?;
                let rows = keys.iter().map(|key| {
                    [
                        key.name.clone(),
                        or_dash(key.fingerprint.as_ref()),
                        or_dash(key.host_fingerprint.as_ref()),
                    ]
                });
                output.report(&json!({"keys": keys}), || {
                    output::table(["HOST", "OUR KEY", "HOST KEY"], rows)
                })
            }
            Self::Rm { name } => {
                operator.remove_keys(&name).await?;
                output.report(&json!({"name": name, "removed": true}), || {
                    format!("Removed the keys of {name}.")
                })
            }
        }
    }
}

async fn report(context: &Context, name: &str, text: String) -> Result<()> {
    let key = context.operator()?.key_summary(name).await?;
    context.output.report(&json!({"key": key}), || text)
}

impl Destination {
    /// The host, once its key is one that the user trusts.
    pub async fn contact(&self, operator: &Operator<'_>) -> Result<Contact> {
        let contact = operator.contact(&self.name, &self.address, self.host_key.as_deref()).await?;
        if contact.is_trusted {
            return Ok(contact);
        }
        let shown =
            format!("{} shows the host key {}", self.address.host, contact.host_key.fingerprint());
        if self.yes {
            output::note(format!("{shown}."));
            return Ok(contact);
        }
        let compare = "`cat /etc/ssh/ssh_host_*.pub | ssh-keygen -lf -` on the host";
        match input::ask(&format!("{shown}. Is it among those of {compare}? [y/N]")).await {
            Some(answer) if answer.starts_with('y') => Ok(contact),
            Some(_) => Err(refused("the host key was not accepted, and nothing was sent")),
            None => Err(refused(format!(
                "{shown}; compare it with {compare} and give it to --host-key, or add --yes"
            ))),
        }
    }
}

impl Install {
    async fn run(self, context: &Context) -> Result<()> {
        let (operator, Destination { name, address, .. }) =
            (context.operator()?, &self.destination);
        let (given, address) = (self.given_login()?, show_address(address));
        let contact = self.destination.contact(&operator).await?;
        operator.ensure_key(name).await?;
        operator.pin(&contact).await?;
        let login = match given {
            Some(login) => login,
            None => Login::Password(ask_password(&address).await?),
        };
        operator.install_key(&contact, &login).await?;
        let next = format!("`stado fleet add {name} {address}` registers the host");
        report(context, name, format!("The key of {name} is installed; {next}.")).await
    }

    /// None if the password is to be asked for.
    fn given_login(&self) -> Result<Option<Login>> {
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
            let key = input.parse().map_err(|error| refused(format!("standard input: {error}")))?;
            return Ok(Some(Login::Key(key)));
        }
        if input.is_empty() || input.contains('\n') {
            return Err(refused("give the password alone, as one line on standard input"));
        }
        Ok(Some(Login::Password(input.to_owned())))
    }
}

async fn ask_password(address: &str) -> Result<String> {
    let line = input::read_unseen(&format!("Password of {address}:")).await?;
    line.ok_or_else(|| refused("no password was given"))
}
