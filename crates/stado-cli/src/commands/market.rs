//! `stado market`: offers this host for rent on a marketplace.

use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use clap::{Args, Subcommand};
use serde_json::{Value, json};
use stado_client::routes;
use stado_core::{Money, format_duration, parse_duration};
use stado_model::{AutoList, ListingTerms, MarketOrder};
use stado_protocol::{EarningsReport, MarketQuery, MarketReport};

use crate::context::Context;
use crate::input;
use crate::output::counted;

#[derive(Args)]
pub struct Command {
    /// The marketplace, which must be enabled
    #[arg(long, global = true, default_value = "vast")]
    provider: String,
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Offer the host for rent now, or change its price
    List {
        /// Dollars for one GPU for an hour
        #[arg(long, value_name = "DOLLARS", value_parser = parse_price)]
        price: Money,
        #[command(flatten)]
        duration: ListingDuration,
        /// Do not ask, even though this can extend current rentals
        #[arg(long, short)]
        yes: bool,
    },
    /// Accept no new renters, and end auto-listing; current rentals continue
    Unlist,
    /// Show whether the host is listed or rented, and what it has earned
    Status {
        /// Show the earnings of this recent period
        #[arg(long, value_name = "DURATION", default_value = "30d", value_parser = parse_duration)]
        since: Duration,
    },
    /// List the host whenever it has been idle for a while
    AutoList {
        /// Dollars for one GPU for an hour
        #[arg(long, value_name = "DOLLARS", value_parser = parse_price, required_unless_present = "off")]
        price: Option<Money>,
        #[command(flatten)]
        duration: ListingDuration,
        /// How long the host must have been idle
        #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = parse_duration)]
        idle: Duration,
        /// Stop auto-listing; an existing listing stays
        #[arg(long, conflicts_with_all = ["price", "idle", "duration"])]
        off: bool,
    },
}

#[derive(Args)]
struct ListingDuration {
    /// How long a listing lasts, which is also the longest that a renter can keep the host
    #[arg(long = "for", value_name = "DURATION", default_value = "24h", value_parser = parse_listing_duration)]
    duration: Duration,
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let session = context.session()?;
        let provider = context.registry.canonical(&self.provider)?;
        let read = async |standing, earnings_seconds| {
            let query = MarketQuery { standing, earnings_seconds };
            session.call(routes::MARKET.at(provider), &query).await
        };
        let (order, mut document, outcome) = match self.action {
            Action::Status { since } => {
                let report = read(true, Some(since.as_secs().try_into()?)).await?;
                return show(context, provider, report);
            }
            Action::List { price, duration: ListingDuration { duration }, yes } => {
                let standing = read(true, None).await?.standing.unwrap_or_default();
                if let rentals @ 1.. = standing.rentals.saturating_add(standing.stopped_rentals) {
                    let action =
                        format!("let {} run for longer", counted(rentals as usize, "rental"));
                    input::confirm(yes, &format!("This can {action}. List it?"), &action).await?;
                }
                let ask = ListingTerms { price, duration };
                let document = json!({"listed": true, "terms": ask_json(ask)});
                (MarketOrder::List(ask), document, format!("The host is listed {}.", describe(ask)))
            }
            Action::Unlist => {
                read(false, None).await?;
                let outcome = "The host is unlisted. Current rentals continue.".to_owned();
                (MarketOrder::Unlist, json!({"listed": false}), outcome)
            }
            Action::AutoList { price, duration: ListingDuration { duration }, idle, .. } => {
                // Find a wrong key or machine id now, rather than after the idle period.
                read(price.is_some(), None).await?;
                let auto = price
                    .map(|price| AutoList { ask: ListingTerms { price, duration }, after: idle });
                let document = json!({"auto_list": auto.map(auto_json)});
                (MarketOrder::AutoList(auto), document, auto_listing(auto))
            }
        };
        session.call(routes::ORDER_MARKET.at(provider), &order).await?;
        document["provider"] = provider.into();
        context.report(&document, || outcome)
    }
}

fn show(context: &Context, provider: &str, report: MarketReport) -> Result<()> {
    let MarketReport { standing, auto_list, earnings } = report;
    let (standing, earnings) =
        standing.zip(earnings).context("the coordinator's report is incomplete")?;
    let document = json!({
        "provider": provider,
        "machine": standing.machine,
        "listed": standing.listed,
        "offline": standing.offline,
        "usd_per_gpu_hour": standing.price.map(Money::as_dollars),
        "listed_until": standing.until,
        "rentals": standing.rentals,
        "stopped_rentals": standing.stopped_rentals,
        "auto_list": auto_list.map(auto_json),
        "earnings": earnings,
    });
    context.report(&document, || {
        let mut listing = if standing.listed { "listed" } else { "not listed" }.to_owned();
        listing.extend(standing.price.map(|price| format!(" at {price} a GPU-hour")));
        listing.extend(standing.until.map(|until| format!(" until {until:.0}")));
        listing.extend(standing.offline.then_some(", and offline"));
        [
            format!("{}: {listing}.", standing.machine),
            format!("Rentals: {} running, {} stopped.", standing.rentals, standing.stopped_rentals),
            auto_listing(auto_list),
            describe_earnings(&earnings),
        ]
        .join("\n")
    })
}

fn describe_earnings(EarningsReport { since, sums, error }: &EarningsReport) -> String {
    let Some(sums) = sums else {
        return format!("Its earnings are unknown: {}", error.as_deref().unwrap_or_default());
    };
    let balance =
        sums.balance_usd.map(|balance| format!(" The account's balance is ${balance:.2}."));
    format!(
        "Earned since {}: ${:.2} for GPUs, ${:.2} for storage, ${:.2} for traffic.{}",
        since.strftime("%F"),
        sums.gpu_usd,
        sums.storage_usd,
        sums.bandwidth_usd,
        balance.unwrap_or_default()
    )
}

fn auto_listing(auto_list: Option<AutoList>) -> String {
    auto_list.map_or("Auto-listing is off.".to_owned(), |AutoList { ask, after }| {
        format!("Once idle for {}, the host is listed {}.", format_duration(after), describe(ask))
    })
}

fn describe(ask: ListingTerms) -> String {
    format!("at {} a GPU-hour for {}", ask.price, format_duration(ask.duration))
}

fn ask_json(ask: ListingTerms) -> Value {
    json!({"usd_per_gpu_hour": ask.price.as_dollars(), "for_seconds": ask.duration.as_secs()})
}

fn auto_json(auto_list: AutoList) -> Value {
    json!({"idle_seconds": auto_list.after.as_secs(), "terms": ask_json(auto_list.ask)})
}

fn parse_price(text: &str) -> Result<Money> {
    let price = text.parse()?;
    ensure!(price > Money::ZERO, "the price must be above zero");
    Ok(price)
}

/// Auto-listing renews an expired listing, so a very short one would flood the marketplace.
fn parse_listing_duration(text: &str) -> Result<Duration> {
    let duration = parse_duration(text)?;
    let is_long_enough = duration >= Duration::from_mins(10);
    ensure!(is_long_enough, "a listing lasts for at least 10m; write the unit too, as in 24h");
    Ok(duration)
}
