//! `stado resources`: lists what the vendors' accounts hold.

use anyhow::Result;
use clap::Subcommand;
use serde_json::json;
use stado_client::routes;
use stado_protocol::{AssetRow, Partial, ProviderQuery, Resources};

use crate::context::Context;
use crate::failure;
use crate::output::{self, or_dash, or_unknown};

#[derive(Subcommand)]
pub enum ResourcesCommand {
    /// Count each vendor's agent machines and list a cloud's assets; exits non-zero if any cannot be read
    Show {
        /// Only this provider
        #[arg(long)]
        provider: Option<String>,
    },
}

pub async fn resources(context: &Context, command: ResourcesCommand) -> Result<()> {
    let ResourcesCommand::Show { provider } = command;
    let Partial { report: resources, error, .. } =
        context.session()?.call(routes::RESOURCES, &ProviderQuery { provider }).await?;
    // A refusal is printed as the usual error document, with the blocked provider's row added.
    let mut document = resources.refusal.as_ref().map_or(Ok(json!({})), serde_json::to_value)?;
    document["compute"] = json!({"providers": resources.compute});
    document["assets"] = json!({"providers": resources.assets});
    context.report(&document, || resource_tables(&resources))?;
    failure::exit_after(error)
}

fn resource_tables(resources: &Resources) -> String {
    if resources.compute.is_empty() && resources.assets.is_empty() {
        return "No vendors.".to_owned();
    }
    let rows = resources.compute.iter().map(|row| {
        [
            row.provider.clone(),
            output::variant_name(&row.state),
            or_unknown(row.instance_count),
            or_unknown(row.orphan_count),
            row.error.clone().unwrap_or_default(),
        ]
    });
    let compute = output::table(["PROVIDER", "STATE", "MACHINES", "ORPHANS", ""], rows);
    resources.assets.iter().map(assets).fold(compute, |text, section| text + "\n\n" + &section)
}

fn assets(AssetRow { provider, assets, error, .. }: &AssetRow) -> String {
    match assets.as_deref() {
        None => format!("{provider}'s assets are unknown: {}", or_dash(error.as_ref())),
        Some([]) => format!("{provider} lists no assets."),
        Some(assets) => {
            let rows = assets.iter().map(|it| [&it.kind, &it.name, &it.location, &it.state]);
            let rows = rows.map(|row| row.map(String::clone));
            output::table([provider, "NAME", "LOCATION", "STATE"], rows)
        }
    }
}
