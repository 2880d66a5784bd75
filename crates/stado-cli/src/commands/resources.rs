use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;
use serde_json::json;
use stado_ops::{AssetRow, Census};

use crate::context::Context;
use crate::failure;
use crate::output::{self, or_unknown};

#[derive(Subcommand)]
pub enum Command {
    /// Count each vendor's agent machines and list a cloud's assets; exits non-zero if any is unread
    Show {
        /// Only this provider
        #[arg(long)]
        provider: Option<String>,
    },
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<ExitCode> {
        let Self::Show { provider } = self;
        let census = context.operator()?.census(provider.as_deref()).await?;
        // A refusal is the usual error document, with the blocked row beside it.
        let mut document = census.refusal.as_ref().map_or(Ok(json!({})), serde_json::to_value)?;
        document["compute"] = json!({"providers": census.compute});
        document["assets"] = json!({"providers": census.assets});
        context.output.report(&document, || text(&census))?;
        Ok(failure::exit_after(census.first_error.as_ref()))
    }
}

fn text(census: &Census) -> String {
    if census.compute.is_empty() && census.assets.is_empty() {
        return "No vendors.".to_owned();
    }
    let rows = census.compute.iter().map(|row| {
        [
            row.provider.clone(),
            output::word(&row.state),
            or_unknown(row.instance_count),
            or_unknown(row.orphan_count),
            row.error.clone().unwrap_or_default(),
        ]
    });
    let compute = output::table(["PROVIDER", "STATE", "MACHINES", "ORPHANS", ""], rows);
    census.assets.iter().map(assets).fold(compute, |text, section| text + "\n\n" + &section)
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
