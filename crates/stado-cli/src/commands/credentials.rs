use std::io::{self, IsTerminal, Read};

use anyhow::{Context as _, Result};
use clap::{Args, Subcommand};
use serde_json::json;
use stado_api::{ApiError, ErrorCode, MachineStatus};
use stado_config::CredentialStore;
use stado_core::{Descriptor, Size};
use stado_ops::Host;
use stado_vault::{Item, Role, Summary, Vault, host_role};

use super::status;
use crate::context::Context;
use crate::output;

const LARGEST_ITEM_BYTES: u64 = 1 << 20;

#[derive(Subcommand)]
pub enum Command {
    /// Store, list and remove items; no value is ever printed
    Item(ItemCommand),
}

#[derive(Args)]
pub struct ItemCommand {
    /// The host of a vault server; refused by the builtin and env stores
    #[arg(long, global = true)]
    host: Option<String>,
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Store the JSON object on standard input, replacing any item of the same role
    Put {
        /// What the item is for; cloud-<provider> is a vendor's account
        #[arg(long)]
        role: String,
        /// What kind of credential it is, such as api-key
        #[arg(long = "type", value_name = "TYPE")]
        kind: String,
        /// Taken only to be refused, since clap's own refusal would print it.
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
        let Self::Item(ItemCommand { host, action }) = self;
        if host.is_some() {
            return Err(refused(
                "--host does not apply to this credential store, which is on this host; leave it \
                 out",
            ));
        }
        match action {
            Action::Put { misplaced, .. } if !misplaced.is_empty() => Err(refused(
                "give the JSON object on standard input: the command line is visible to other \
                 users and stays in the shell's history",
            )),
            Action::Put { role, kind, .. } => put(context, &role, &kind),
            Action::Ls => list(context),
            Action::Rm { role } => remove(context, &role).await,
        }
    }
}

fn put(context: &Context, role: &str, kind: &str) -> Result<()> {
    let role = Role::parse(role, &context.registry)?;
    let vault = vault_to_change(context, &role, "set")?;
    let item = Item::parse(&role, kind, &read_input("the JSON object")?)?;
    let summary = item.summary();
    let replaced = vault.put(item)?;
    context.output.report(&json!({"item": summary, "replaced": replaced}), || {
        let verb = if replaced { "Replaced" } else { "Stored" };
        format!("{verb} {} ({}).", summary.role, summary.fields.join(", "))
    })
}

fn list(context: &Context) -> Result<()> {
    let items = match context.profile()?.credential_store {
        CredentialStore::Builtin => Vault::new(context.home()?).list()?,
        CredentialStore::Env => in_environment(context),
    };
    context.output.report(&json!({"items": items}), || {
        let rows = items.iter().map(|i| [i.role.clone(), i.kind.clone(), i.fields.join(", ")]);
        output::table(["ROLE", "TYPE", "FIELDS"], rows)
    })
}

async fn remove(context: &Context, role: &str) -> Result<()> {
    let role = Role::stored(role, &context.registry);
    vault_to_change(context, &role, "unset")?.remove(&role)?;
    warn_of_what_needs(context, &role).await;
    let document = json!({"role": role.name(), "removed": true});
    context.output.report(&document, || format!("Removed {}.", role.name()))
}

/// The removal stands even if the records cannot be read.
async fn warn_of_what_needs(context: &Context, role: &Role) {
    let (Ok(session), Ok(operator)) = (context.session(), context.operator()) else { return };
    let machines = status::brief(&session, None).await.map(|status| status.machines);
    for MachineStatus { name, provider, .. } in machines.unwrap_or_default() {
        if role.vendor().is_some_and(|vendor| vendor.id == provider) {
            output::warn(format!(
                "{name} goes on billing, and cannot be released without the credential of \
                 {provider}; store it again and run `stado instances release {name}`"
            ));
        }
    }
    for Host { name, address, .. } in operator.hosts(false).await.unwrap_or_default() {
        if host_role(&name) == role.name() {
            output::warn(format!(
                "{name} is registered, and cannot be reached without its keys; run `stado fleet \
                 key install {name} {address}`"
            ));
        }
    }
}

/// The vault, or what to do by hand when the selected store is the environment.
fn vault_to_change(context: &Context, role: &Role, verb: &str) -> Result<Vault> {
    if context.profile()?.credential_store == CredentialStore::Builtin {
        return Ok(Vault::new(context.home()?));
    }
    let by_hand = role.vendor().filter(|vendor| vendor.platform_identity.is_none()).map(|vendor| {
        let variables = variables(vendor).collect::<Vec<_>>().join(" and ");
        format!("{verb} {variables} in the environment that Stado starts in, or ")
    });
    Err(refused(format!(
        "credentials.store is env, which Stado only reads; {}set credentials.store to builtin",
        by_hand.unwrap_or_default()
    )))
}

/// The vendors whose every field has its variable set.
fn in_environment(context: &Context) -> Vec<Summary> {
    let is_set = |vendor: &&Descriptor| {
        vendor.platform_identity.is_none()
            && variables(vendor).all(|v| context.environment.is_set(&v))
    };
    let summary = |vendor: &Descriptor| Summary {
        role: vendor.credential_role(),
        kind: "environment".to_owned(),
        fields: vendor.credential_fields.iter().map(ToString::to_string).collect(),
    };
    context.registry.descriptors().filter(is_set).map(summary).collect()
}

fn variables(vendor: &Descriptor) -> impl Iterator<Item = String> {
    vendor.credential_fields.iter().map(|field| vendor.env_var(field))
}

pub fn read_input(what: &str) -> Result<Vec<u8>> {
    let stdin = io::stdin().lock();
    if stdin.is_terminal() {
        output::note(format!("Paste {what}, then press Enter and Ctrl-D. It will be visible."));
    }
    let mut input = Vec::new();
    let length = stdin.take(LARGEST_ITEM_BYTES + 1).read_to_end(&mut input);
    if length.context("cannot read standard input")? as u64 > LARGEST_ITEM_BYTES {
        let limit = Size::bytes(LARGEST_ITEM_BYTES);
        return Err(refused(format!("standard input is over {limit}; give the credential alone")));
    }
    Ok(input)
}

pub fn refused(message: impl ToString) -> anyhow::Error {
    ApiError::new(ErrorCode::Refused, message).into()
}
