use std::process::ExitCode;

use anyhow::Result;
use stado_protocol::{ComputeRow, Host, Overview, Partial};

use super::{cost, quota};
use crate::context::Context;
use crate::failure;
use crate::jobs::unattended;
use crate::output::{self, dollars, or_unknown};

pub async fn run(context: &Context) -> Result<ExitCode> {
    let session = context.session()?;
    let Partial { report: overview, error, .. } =
        session.operate(async |api| api.overview().await).await?;
    context.output.report(&overview, || {
        let sections = [jobs, machines, hosts, quotas, spend].map(|section| section(&overview));
        Vec::from_iter(sections.into_iter().flatten()).join("\n\n")
    })?;
    overview.warnings.iter().for_each(output::warn);
    unattended::warn(&session).await?;
    Ok(failure::exit_after(error.as_ref()))
}

fn jobs(Overview { jobs, coordinator_running, .. }: &Overview) -> Option<String> {
    let mut lines = vec![
        format!("Coordinator: {}", if *coordinator_running { "running" } else { "not running" }),
        format!("Queue: {}", output::word(&jobs.queue)),
        format!("Jobs: {}", jobs.counts),
    ];
    lines.extend(jobs.waiting.iter().map(|it| format!("{} is waiting: {}", it.batch, it.reason)));
    Some(lines.join("\n"))
}

fn machines(Overview { fleet, .. }: &Overview) -> Option<String> {
    let row = |row: &ComputeRow| {
        let busy = row.instances.iter().filter(|instance| !instance.held_by.is_empty()).count();
        let hourly = row.instance_count.and(row.instances.iter().map(|it| it.usd_per_hour).sum());
        [
            row.provider.clone(),
            or_unknown(row.instance_count),
            busy.to_string(),
            or_unknown(row.orphan_count),
            or_unknown(hourly.map(|sum| dollars(Some(sum)))),
            row.error.clone().unwrap_or_default(),
        ]
    };
    let header = ["PROVIDER", "MACHINES", "BUSY", "ORPHANS", "HOURLY", ""];
    (!fleet.providers.is_empty()).then(|| output::table(header, fleet.providers.iter().map(row)))
}

fn hosts(Overview { fleet, .. }: &Overview) -> Option<String> {
    let count = |is: fn(&Host) -> bool| fleet.hosts.iter().filter(|host| is(host)).count();
    let (connected, draining) = (count(|host| host.connected), count(|host| host.draining));
    let all = fleet.hosts.len();
    (all > 0)
        .then(|| format!("Hosts: {all} registered, {connected} connected, {draining} draining"))
}

fn spend(overview: &Overview) -> Option<String> {
    cost::spend_table(&overview.spend, |it| {
        it.budget_usd.is_some() || it.usd > 0.0 || it.incomplete
    })
}

/// A cloud lists every accelerator that it has, most of them with no quota.
fn quotas(overview: &Overview) -> Option<String> {
    let Some(rows) = &overview.quota else { return Some("Quota: unknown".to_owned()) };
    let rows = Vec::from_iter(rows.iter().filter(|row| row.total != Some(0) || row.used > 0));
    (!rows.is_empty()).then(|| quota::table(&rows))
}
