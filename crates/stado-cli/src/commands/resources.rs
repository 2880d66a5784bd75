//! `stado resources`: lists what the vendors' accounts hold.

use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;
use serde_json::json;
use stado_protocol::{AssetRow, Partial, Resources};

use crate::context::Context;
use crate::failure;
use crate::output::{self, or_unknown};

#[derive(Subcommand)]
pub enum Command {
    /// Count each vendor's agent machines and list a cloud's assets; exits non-zero if any cannot be read
    Show {
        /// Only this provider
        #[arg(long)]
        provider: Option<String>,
    },
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<ExitCode> {
        let Self::Show { provider } = self;
        let session = context.session()?;
        let Partial { report: resources, error, .. } =
            session.operate(async |api| api.resources(provider.as_deref()).await).await?;
        // A refusal is printed as the usual error document, with the blocked provider's row added.
        let mut document =
            resources.refusal.as_ref().map_or(Ok(json!({})), serde_json::to_value)?;
        document["compute"] = json!({"providers": resources.compute});
        document["assets"] = json!({"providers": resources.assets});
        context.report(&document, || text(&resources))?;
        Ok(failure::exit_after(error.as_ref()))
    }
}

fn text(resources: &Resources) -> String {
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
        None => {
            format!("{provider}'s assets are unknown: {}", error.as_deref().unwrap_or_default())
        }
        Some([]) => format!("{provider} lists no assets."),
        Some(assets) => {
            let rows = assets
                .iter()
                .map(|it| [&it.kind, &it.name, &it.location, &it.state].map(String::clone));
            output::table([provider, "NAME", "LOCATION", "STATE"], rows)
        }
    }
}
