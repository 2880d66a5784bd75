//! Stores, lists and removes credentials in the selected store.

use std::fmt::Display;
use std::io;
use std::process::Stdio;

use serde::Serialize;
use stado_core::Descriptor;
use stado_protocol::{ApiError, ErrorCode};
use stado_tunnel::Connection;
use stado_vault::{CommandOutput, Item, Role, Store, Summary, Vault};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::{Operator, Result};

/// The names that `--host` takes for this host, unless a registered host has one of them.
const THIS_HOST: [&str; 2] = ["localhost", "local"];

#[derive(Debug, Serialize)]
pub struct StoredCredential {
    pub item: Summary,
    pub replaced: bool,
    /// Skarbiec's id for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

impl Operator {
    /// Stores the fields of the JSON object under `role`, in place of any that it had. `host` is
    /// the vault host, which Skarbiec needs and the other stores refuse.
    pub async fn store_credential(
        &self,
        role: &str,
        kind: &str,
        json: &[u8],
        host: Option<&str>,
    ) -> Result<StoredCredential> {
        self.can_store_credential(role, host)?;
        let role = Role::parse(role, &self.registry)?;
        let item = Item::parse(&role, kind, json)?;
        let requested = item.summary();
        let (Store::Skarbiec(server), Some(host)) = (self.credential_store(), host) else {
            let replaced = Vault::new(&self.home).put(item)?;
            return Ok(StoredCredential { item: requested, replaced, id: None, notes: Vec::new() });
        };
        let connection = self.vault_host(&host.trim().to_lowercase()).await?;
        let run = async |line: &str, input: &[u8]| {
            let (succeeded, [stdout, stderr]) = match &connection {
                Some(ssh) => ssh.run_line(line, input).await.map_err(failed("the vault host"))?,
                None => run_locally(line, input).await.map_err(failed("cannot run sh"))?,
            };
            Ok(CommandOutput { succeeded, stdout, stderr })
        };
        let written = server.put(&role, &item, run).await?;
        let item = written.summary;
        let mut notes = Vec::new();
        if item.kind != requested.kind {
            let reason = format!("{} cannot hold these fields", requested.kind);
            notes.push(format!("Its type is {}, since {reason}.", item.kind));
        }
        if !written.replaced {
            notes.push(format!(
                "Storing grants nothing: {}. An older Skarbiec needs the id {} in place of \
                 role:{}.",
                server.grant_needed(&item.role, &item.fields),
                written.id,
                item.role
            ));
        }
        Ok(StoredCredential { item, replaced: written.replaced, id: Some(written.id), notes })
    }

    /// Makes the checks of [`store_credential`](Self::store_credential) that need no credential, so
    /// that they come before the user is asked for one.
    pub fn can_store_credential(&self, role: &str, host: Option<&str>) -> Result<()> {
        let role = Role::parse(role, &self.registry)?;
        match (self.credential_store(), host) {
            (Store::Skarbiec(_), Some(_)) => Ok(()),
            // A vault that cannot be read, such as one of a later format, is never written.
            (Store::Builtin(vault), None) => vault.list().map(|_| ()).map_err(ApiError::from),
            (Store::Skarbiec(_), None) => Err(ApiError::refused(format!(
                "Skarbiec takes an item only on its own host; run `stado credentials item put \
                 --host <vault host> --role {} --type api-key`, naming a host of `stado fleet ls` \
                 or localhost",
                role.name()
            ))),
            (_, Some(_)) => Err(ApiError::refused(
                "--host does not apply to this credential store, which is on this host; leave it \
                 out",
            )),
            (Store::Env, None) => Err(read_only_error(&role, "set")),
        }
    }

    /// Returns the role as the store spells it.
    pub async fn remove_credential(&self, role: &str) -> Result<Role> {
        let role = Role::stored(role, &self.registry);
        match self.credential_store() {
            Store::Builtin(vault) => vault.remove(&role)?,
            Store::Env => return Err(read_only_error(&role, "unset")),
            Store::Skarbiec(_) => {
                return Err(ApiError::refused(format!(
                    "Stado removes nothing from Skarbiec, which other programs share; on the vault \
                     host, move the item tagged stado:role:{} to the trash",
                    role.name()
                )));
            }
        }
        Ok(role)
    }

    /// What the store contains, as far as it can be seen without reading a value.
    pub async fn list_credentials(&self) -> Result<Vec<Summary>> {
        let is_set = |name: String| std::env::var(name).is_ok_and(|it| !it.trim().is_empty());
        let in_environment = |vendor: &'static Descriptor| {
            (vendor.platform_identity.is_none() && variables(vendor).all(is_set)).then(|| Summary {
                role: vendor.credential_role(),
                kind: "environment".to_owned(),
                fields: vendor.credential_fields.iter().map(ToString::to_string).collect(),
            })
        };
        match self.credential_store() {
            Store::Builtin(vault) => vault.list().map_err(ApiError::from),
            Store::Skarbiec(server) => server.list().await.map_err(ApiError::from),
            Store::Env => Ok(self.registry.descriptors().filter_map(in_environment).collect()),
        }
    }

    /// Describes the store, if it can be read. An error ends with its remedy.
    pub(crate) async fn check_credential_store(&self) -> Result<String> {
        let count = self.list_credentials().await?.len();
        let items = if count == 1 { "1 item".to_owned() } else { format!("{count} items") };
        let skarbiec = &self.profile.skarbiec;
        Ok(match self.credential_store() {
            Store::Builtin(_) => format!("the built-in vault holds {items}"),
            Store::Env => format!("the environment holds {items}"),
            Store::Skarbiec(_) => format!(
                "Skarbiec at {} grants the consumer {} {items}",
                skarbiec.endpoint().map_err(ApiError::misconfigured)?,
                skarbiec.consumer
            ),
        })
    }

    /// Logs in to the vault host. None if that is this host.
    async fn vault_host(&self, name: &str) -> Result<Option<Connection>> {
        match self.registered_host(name).await {
            Ok(Some(host)) => Ok(Some(self.log_in(name, &host.address).await?)),
            _ if THIS_HOST.contains(&name) => Ok(None),
            Err(error) if error.error_code != ErrorCode::Refused => Err(error),
            _ => Err(ApiError::refused(format!(
                "no host is registered as `{name}`; give --host a name from `stado fleet ls`, or \
                 localhost if the vault is on this host"
            ))),
        }
    }
}

fn read_only_error(role: &Role, verb: &str) -> ApiError {
    let vendor = role.vendor().filter(|vendor| vendor.platform_identity.is_none());
    let manual_step = vendor.map(|vendor| {
        let variables = variables(vendor).collect::<Vec<_>>().join(" and ");
        format!("{verb} {variables} in the environment that Stado starts in, or ")
    });
    ApiError::refused(format!(
        "credentials.store is env, which Stado only reads; {}set credentials.store to builtin",
        manual_step.unwrap_or_default()
    ))
}

fn variables(vendor: &Descriptor) -> impl Iterator<Item = String> {
    vendor.credential_fields.iter().map(|field| vendor.env_var(field))
}

fn failed<E: Display>(context: &str) -> impl Fn(E) -> io::Error {
    move |error| io::Error::other(format!("{context}: {error}"))
}

/// Returns whether the line succeeded, and its standard output and error.
async fn run_locally(line: &str, input: &[u8]) -> io::Result<(bool, [Vec<u8>; 2])> {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", line]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = shell.kill_on_drop(true).spawn()?;
    let stdin = child.stdin.take();
    let feed = async {
        // If the program exits without reading, its own output explains why.
        if let Some(mut stdin) = stdin {
            let _ = stdin.write_all(input).await;
        }
    };
    let output = tokio::join!(feed, child.wait_with_output()).1?;
    Ok((output.status.success(), [output.stdout, output.stderr]))
}
