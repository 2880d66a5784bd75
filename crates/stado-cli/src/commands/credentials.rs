//! `stado credentials`: stores, lists and removes credentials.

use anyhow::Result;
use clap::Subcommand;
use serde_json::json;
use stado_client::routes;
use stado_protocol::{Host, MachineStatus};
use stado_vault::{Role, host_role};

use crate::context::Context;
use crate::failure::refused;
use crate::{input, output};

#[derive(Subcommand)]
pub enum Command {
    /// Store, list and remove items; no value is ever printed
    Item {
        /// Where `put` runs Skarbiec's program: a registered host, or localhost
        #[arg(long, global = true)]
        host: Option<String>,
        #[command(subcommand)]
        action: Action,
    },
}

#[derive(Subcommand)]
pub enum Action {
    /// Store the JSON object on standard input, replacing any item of the same role
    Put {
        /// What the item is for; cloud-<provider> is a vendor's account
        #[arg(long)]
        role: String,
        /// What kind of credential it is, such as api-key
        #[arg(long = "type", value_name = "TYPE")]
        kind: String,
        /// Accepted only so that Stado can refuse it, because clap's own error would print it.
        #[arg(hide = true)]
        misplaced: Vec<String>,
    },
    /// List each item's role, type and field names
    Ls,
    /// Remove an item
    Rm {
        /// The item's role, such as cloud-lambda
        #[arg(long)]
        role: String,
    },
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let Self::Item { host, action } = self;
        match action {
            Action::Put { misplaced, .. } if !misplaced.is_empty() => Err(refused(
                "give the JSON object on standard input: the command line is visible to other \
                 users and stays in the shell's history",
            )),
            Action::Put { role, kind, .. } => put(context, &role, &kind, host.as_deref()).await,
            _ if host.is_some() => Err(refused("--host applies only to `put`; leave it out")),
            Action::Ls => list(context).await,
            Action::Rm { role } => remove(context, &role).await,
        }
    }
}

async fn put(context: &Context, role: &str, kind: &str, host: Option<&str>) -> Result<()> {
    let operator = context.operator()?;
    operator.can_store_credential(role, host)?;
    let json = input::read_credential("the JSON object")?;
    let stored = operator.store_credential(role, kind, &json, host).await?;
    stored.notes.iter().for_each(output::note);
    context.report(&stored, || {
        let verb = if stored.replaced { "Replaced" } else { "Stored" };
        format!("{verb} {} ({}).", stored.item.role, stored.item.fields.join(", "))
    })
}

async fn list(context: &Context) -> Result<()> {
    let items = context.operator()?.list_credentials().await?;
    context.report(&json!({"items": items}), || {
        let rows = items.iter().map(|i| [i.role.clone(), i.kind.clone(), i.fields.join(", ")]);
        output::table(["ROLE", "TYPE", "FIELDS"], rows)
    })
}

async fn remove(context: &Context, role: &str) -> Result<()> {
    let role = context.operator()?.remove_credential(role).await?;
    warn_about_dependants(context, &role).await;
    let document = json!({"role": role.name(), "removed": true});
    context.report(&document, || format!("Removed {}.", role.name()))
}

/// Warns about the machines and hosts that needed the credential. Read errors are ignored.
async fn warn_about_dependants(context: &Context, role: &Role) {
    let Ok(session) = context.session() else { return };
    let machines = session.summary(None).await.map(|status| status.machines);
    for MachineStatus { name, provider, .. } in machines.unwrap_or_default() {
        if role.vendor().is_some_and(|vendor| vendor.id == provider) {
            output::warn(format!(
                "{name} keeps billing, and cannot be released without the credential of \
                 {provider}; store it again and run `stado instances release {name}`"
            ));
        }
    }
    let hosts = session.call(routes::HOSTS, &()).await.map(|list| list.hosts);
    for Host { name, address, .. } in hosts.unwrap_or_default() {
        if host_role(&name) == role.name() {
            output::warn(format!(
                "{name} is registered, and cannot be reached without its keys; run `stado fleet \
                 key install {name} {address}`"
            ));
        }
    }
}
