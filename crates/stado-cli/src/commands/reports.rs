//! `stado overview`, `billing` and `resources`: reports on the deployment and the vendors'
//! accounts.

use anyhow::Result;
use clap::Subcommand;
use serde_json::json;
use stado_client::routes;
use stado_core::account::Reading;
use stado_protocol::{
    AssetRow, ComputeRow, Host, Overview, Partial, ProviderQuery, Resources, Statement,
};

use crate::context::Context;
use crate::jobs::unattended;
use crate::output::{self, dollars, or_dash, or_unknown};
use crate::{failure, tables};

pub async fn overview(context: &Context) -> Result<()> {
    let session = context.session()?;
    let Partial { report: overview, error, .. } = session.call(routes::OVERVIEW, &()).await?;
    context.report(&overview, || {
        let sections = [jobs, machines, hosts, quotas, spend].map(|section| section(&overview));
        Vec::from_iter(sections.into_iter().flatten()).join("\n\n")
    })?;
    overview.warnings.iter().for_each(output::warn);
    unattended::warn(&session).await?;
    failure::exit_after(error)
}

fn jobs(Overview { jobs, coordinator_running, .. }: &Overview) -> Option<String> {
    let mut lines = vec![
        format!("Coordinator: {}", if *coordinator_running { "running" } else { "not running" }),
        format!("Queue: {}", output::variant_name(&jobs.queue)),
        format!("Jobs: {}", jobs.counts),
    ];
    lines.extend(jobs.waiting.iter().map(|it| format!("{} is waiting: {}", it.batch, it.reason)));
    Some(lines.join("\n"))
}

fn machines(Overview { fleet, .. }: &Overview) -> Option<String> {
    let row = |row: &ComputeRow| {
        let busy = row.instances.iter().filter(|instance| !instance.held_by.is_empty()).count();
        let hourly: Option<f64> = row.instances.iter().map(|it| it.usd_per_hour).sum();
        [
            row.provider.clone(),
            or_unknown(row.instance_count),
            busy.to_string(),
            or_unknown(row.orphan_count),
            or_unknown(row.instance_count.and(hourly).map(dollars)),
            row.error.clone().unwrap_or_default(),
        ]
    };
    let header = ["PROVIDER", "MACHINES", "BUSY", "ORPHANS", "HOURLY", ""];
    (!fleet.providers.is_empty()).then(|| output::table(header, fleet.providers.iter().map(row)))
}

fn hosts(Overview { fleet, .. }: &Overview) -> Option<String> {
    let count = |is: fn(&Host) -> bool| fleet.hosts.iter().filter(|host| is(host)).count();
    let connected = count(|host| host.connected);
    let draining = count(|host| host.draining);
    let all = fleet.hosts.len();
    (all > 0)
        .then(|| format!("Hosts: {all} registered, {connected} connected, {draining} draining"))
}

fn spend(overview: &Overview) -> Option<String> {
    tables::spend(&overview.spend, |it| it.budget_usd.is_some() || it.usd > 0.0 || it.incomplete)
}

/// Omits empty rows, because a cloud lists every accelerator and most have no quota.
fn quotas(overview: &Overview) -> Option<String> {
    let Some(rows) = &overview.quota else { return Some("Quota: unknown".to_owned()) };
    let rows = Vec::from_iter(rows.iter().filter(|row| row.total != Some(0) || row.used > 0));
    (!rows.is_empty()).then(|| tables::quota(&rows))
}

pub async fn billing(context: &Context, provider: Option<String>) -> Result<()> {
    let billing = context.session()?.call(routes::BILLING, &ProviderQuery { provider }).await?;
    let tables = output::join(billing.providers.iter().map(statement_table), "\n\n");
    context.report(&billing, || tables.unwrap_or("No vendor is enabled.".into()))
}

fn statement_table(Statement { provider, figures }: &Statement) -> String {
    if figures.is_empty() {
        return format!("{provider}: Stado reads no billing from this vendor; see its console.");
    }
    let rows = figures.iter().map(|figure| {
        let value = match &figure.reading {
            Reading::Amount { amount, currency } => format!("{amount:.2} {currency}"),
            Reading::Text { text } => text.clone(),
            Reading::Unknown { reason } => format!("unknown: {reason}"),
            _ => "unknown".to_owned(),
        };
        [output::variant_name(&figure.subject), figure.label.clone(), value]
    });
    output::table([provider, "", ""], rows)
}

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
