use std::time::Duration;

use anyhow::Result;
use clap::{Args, ValueEnum};
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde::Serialize;
use stado_core::{format_duration, parse_duration};
use stado_model::Target;
use stado_protocol::{Cost, CostQuery, CostReport, Grouping, Spend, Tally};

use crate::context::Context;
use crate::jobs::unattended;
use crate::output::{self, dollars};

const UNPRICED: &str = "+ leaves out machines whose price was not known";

#[derive(Args)]
pub struct Command {
    /// A batch, such as b7, or a job, such as b7.0; the whole ledger unless given
    id: Option<Target>,
    /// Only the last stretch of time, such as 7d, or from a date in UTC, such as 2026-12-01
    #[arg(long, value_name = "DURATION|DATE", value_parser = moment)]
    since: Option<Timestamp>,
    /// What a row is
    #[arg(long, value_enum, ignore_case = true, default_value_t = Rows::Provider)]
    by: Rows,
}

#[derive(Clone, Copy, ValueEnum)]
enum Rows {
    Provider,
    Batch,
    Day,
    Job,
    Machine,
    User,
}

#[derive(Serialize)]
struct Document {
    #[serde(flatten)]
    ledger: CostReport,
    /// Only beside the whole ledger.
    #[serde(skip_serializing_if = "Option::is_none")]
    spend: Option<Spend>,
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let by = match self.by {
            Rows::Provider => Grouping::Provider,
            Rows::Batch => Grouping::Batch,
            Rows::Day => Grouping::Day,
            Rows::Job => Grouping::Job,
            Rows::Machine => Grouping::Machine,
            Rows::User => Grouping::User,
        };
        let (session, query) =
            (context.session()?, CostQuery { id: self.id, since: self.since, by });
        let ledger = session.read(async |api| api.cost(query).await).await?;
        let spend = match self.id {
            None => Some(session.read(async |api| api.spend().await).await?.now),
            Some(_) => None,
        };
        let document = Document { ledger, spend };
        context.output.report(&document, || self.text(&document))?;
        unattended::warn(&session).await
    }

    fn text(&self, Document { ledger, spend }: &Document) -> String {
        let mut parts = vec![if ledger.rows.is_empty() { self.nothing() } else { table(ledger) }];
        parts.extend(ledger.total.incomplete.then(|| UNPRICED.to_owned()));
        let budgets = spend.as_ref().and_then(|it| spend_table(it, |it| it.budget_usd.is_some()));
        parts.extend(budgets);
        if let (Some(batch), Some(budget)) = (self.id, ledger.total.budget_usd) {
            let cost = marked(ledger.total.cost_usd, ledger.total.incomplete);
            parts.push(format!(
                "{batch} has cost {cost} of its budget of {}.",
                dollars(Some(budget))
            ));
        }
        parts.join("\n\n")
    }

    fn nothing(&self) -> String {
        let whom = self.id.map(|id| format!(" for {id}")).unwrap_or_default();
        let when = self.since.map(|since| format!(" since {since:.0}")).unwrap_or_default();
        format!("No rented machine is billed{whom}{when}.")
    }
}

fn table(ledger: &CostReport) -> String {
    let by = output::word(&ledger.by);
    let has_budgets = ledger.rows.iter().any(|row| row.cost.budget_usd.is_some());
    let row = |name: String, cost: &Cost, budget: Option<f64>| {
        let (usd, seconds) = (cost.usd, cost.seconds);
        [
            name,
            cell(dollars(Some(usd.work)), seconds.work),
            cell(dollars(Some(usd.boot)), seconds.boot),
            cell(dollars(Some(usd.idle)), seconds.idle),
            cell(dollars(Some(usd.failed)), seconds.failed),
            cell(marked(cost.cost_usd, cost.incomplete), seconds.total()),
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

fn marked(usd: f64, incomplete: bool) -> String {
    dollars(Some(usd)) + if incomplete { "+" } else { "" }
}

/// What counts against each shared budget that `is_shown`, beside that budget.
pub fn spend_table(spend: &Spend, is_shown: fn(&Tally) -> bool) -> Option<String> {
    let periods = [
        ("an hour, for the machines held", "hourly", &spend.hourly),
        ("in the last 24 hours", "daily", &spend.daily),
        ("this month, in UTC", "monthly", &spend.monthly),
    ];
    let shown = Vec::from_iter(periods.into_iter().filter(|(.., tally)| is_shown(tally)));
    let rows = shown.iter().map(|(period, setting, tally)| {
        let budget =
            tally.budget_usd.map(|usd| format!("{} (budget.{setting})", dollars(Some(usd))));
        [marked(tally.usd, tally.incomplete), (*period).to_owned(), output::or_dash(budget)]
    });
    let mut lines = vec![output::table(["SPEND", "", "BUDGET"], rows)];
    lines.extend(shown.iter().any(|(.., tally)| tally.incomplete).then(|| UNPRICED.to_owned()));
    (!shown.is_empty()).then(|| lines.join("\n"))
}

fn moment(text: &str) -> Result<Timestamp, String> {
    let date = Date::strptime("%Y-%m-%d", text.trim()).ok();
    let midnight = date.and_then(|date| TimeZone::UTC.to_timestamp(date.into()).ok());
    midnight.or_else(|| Some(Timestamp::now() - parse_duration(text).ok()?)).ok_or_else(|| {
        format!("`{text}` is neither a duration nor a date; write it as 12h, 7d or 2026-12-01")
    })
}
