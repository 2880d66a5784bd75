//! `stado cost`: shows what rented machines have cost.

use std::time::Duration;

use anyhow::{Context as _, Result};
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde::Serialize;
use stado_client::{Session, routes};
use stado_core::{format_duration, parse_duration};
use stado_model::{Pipeline, Target};
use stado_protocol::{Cost, CostQuery, CostReport, Grouping, Spend};

use crate::context::Context;
use crate::jobs::unattended;
use crate::output::{self, dollars};
use crate::tables::{self, UNPRICED_NOTE, amount};

#[derive(Args)]
pub struct Command {
    /// A batch, such as b7, or a job, such as b7.0; the whole ledger unless given
    id: Option<Target>,
    /// Only a recent period, such as 7d, or from a date in UTC, such as 2026-12-01
    #[arg(long, value_name = "DURATION|DATE", value_parser = parse_since)]
    since: Option<Timestamp>,
    /// What to group the rows by
    #[arg(long, ignore_case = true, default_value = "provider", value_parser = grouping())]
    by: Grouping,
}

#[derive(Serialize)]
struct Document {
    #[serde(flatten)]
    ledger: CostReport,
    /// Present only in a report of the whole ledger.
    #[serde(skip_serializing_if = "Option::is_none")]
    spend: Option<Spend>,
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let session = context.session()?;
        let query = CostQuery { id: self.id, since: self.since, by: self.by };
        let ledger = session.call(routes::COST, &query).await?;
        let spend = match self.id {
            None => Some(session.call(routes::SPEND, &()).await?.now),
            Some(_) => None,
        };
        let document = Document { ledger, spend };
        let mut pipeline = None;
        if let (Some(id @ Target::Batch(_)), None, false) = (self.id, self.since, context.json) {
            pipeline = pipeline_total(&session, id).await?;
        }
        let text = || [self.text(&document)].into_iter().chain(pipeline);
        context.report(&document, || output::join(text(), "\n\n").unwrap_or_default())?;
        unattended::warn(&session).await
    }

    fn text(&self, Document { ledger, spend }: &Document) -> String {
        let mut parts =
            vec![if ledger.rows.is_empty() { self.empty_message() } else { table(ledger) }];
        parts.extend(ledger.total.incomplete.then(|| UNPRICED_NOTE.to_owned()));
        let budgets = spend.as_ref().and_then(|it| tables::spend(it, |it| it.budget_usd.is_some()));
        parts.extend(budgets);
        if let (Some(batch), Some(budget)) = (self.id, ledger.total.budget_usd) {
            let cost = amount(ledger.total.cost_usd, ledger.total.incomplete);
            parts.push(format!("{batch} has cost {cost} of its budget of {}.", dollars(budget)));
        }
        parts.join("\n\n")
    }

    fn empty_message(&self) -> String {
        let subject = self.id.map(|id| format!(" for {id}")).unwrap_or_default();
        let when = self.since.map(|since| format!(" since {since:.0}")).unwrap_or_default();
        format!("No rented machine is billed{subject}{when}.")
    }
}

/// What the pipeline has cost, if `id` is a stage of one.
async fn pipeline_total(session: &Session, id: Target) -> Result<Option<String>> {
    let Some(batch) = session.summary(Some(id)).await?.batches.pop() else { return Ok(None) };
    let Some(pipeline) = batch.pipeline else { return Ok(None) };
    let mut costs = Vec::new();
    for stage in pipeline.ids() {
        costs.push(session.cost(Target::Batch(stage)).await?);
    }
    let is_incomplete = costs.iter().any(|cost| cost.incomplete);
    let cost = amount(costs.iter().map(|cost| cost.cost_usd).sum(), is_incomplete);
    let budget = batch.budget_usd.map(|budget| format!(" of its budget of {}", dollars(budget)));
    let Pipeline { first, last } = pipeline;
    Ok(Some(format!(
        "The pipeline {first} to {last} has cost {cost}{}.",
        budget.unwrap_or_default()
    )))
}

fn table(ledger: &CostReport) -> String {
    let by = output::variant_name(&ledger.by);
    let has_budgets = ledger.rows.iter().any(|row| row.cost.budget_usd.is_some());
    let row = |name: String, cost: &Cost, budget: Option<f64>| {
        let Cost { usd, seconds, .. } = cost;
        [
            name,
            cell(dollars(usd.work), seconds.work),
            cell(dollars(usd.boot), seconds.boot),
            cell(dollars(usd.idle), seconds.idle),
            cell(dollars(usd.failed), seconds.failed),
            cell(amount(cost.cost_usd, cost.incomplete), seconds.total()),
            if has_budgets { dollars(budget) } else { String::new() },
        ]
    };
    let rows = ledger.rows.iter().map(|it| {
        row(it.key.clone().unwrap_or_else(|| format!("no {by}")), &it.cost, it.cost.budget_usd)
    });
    let total = row("total".to_owned(), &ledger.total, None);
    let budget = if has_budgets { "BUDGET" } else { "" };
    let header = [&*by.to_uppercase(), "WORK", "BOOT", "IDLE", "FAILED", "TOTAL", budget];
    output::table(header, rows.chain([total]))
}

fn cell(amount: String, seconds: f64) -> String {
    if seconds <= 0.0 {
        return "-".to_owned();
    }
    format!("{amount} ({})", format_duration(Duration::from_secs(seconds.round() as u64)))
}

fn grouping() -> impl TypedValueParser<Value = Grouping> {
    PossibleValuesParser::new(["provider", "batch", "day", "job", "machine", "user"])
        .try_map(|name| serde_json::from_value(name.to_lowercase().into()))
}

fn parse_since(text: &str) -> Result<Timestamp> {
    let date = Date::strptime("%Y-%m-%d", text.trim()).ok();
    let midnight = date.and_then(|date| TimeZone::UTC.to_timestamp(date.into()).ok());
    midnight.or_else(|| Some(Timestamp::now() - parse_duration(text).ok()?)).with_context(|| {
        format!("`{text}` is neither a duration nor a date; write it as 12h, 7d or 2026-12-01")
    })
}
