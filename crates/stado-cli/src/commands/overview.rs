//! `stado overview`: shows the jobs, machines, hosts, quota and spend together.

use anyhow::Result;
use stado_client::routes;
use stado_protocol::{ComputeRow, Host, Overview, Partial};

use crate::context::Context;
use crate::jobs::unattended;
use crate::output::{self, dollars, or_unknown};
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
