use std::time::Duration;

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::{Value, json};
use stado_core::{Money, format_duration, parse_duration};
use stado_model::{Ask, AutoList, MarketOrder};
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
        #[arg(long, value_name = "DOLLARS", value_parser = price)]
        price: Money,
        #[command(flatten)]
        term: Term,
        /// Go ahead although it can lengthen the rentals under way
        #[arg(long, short)]
        yes: bool,
    },
    /// Take no new renter, and end auto-listing; rentals under way go on
    Unlist,
    /// Show whether the host is listed or rented, and what it has earned
    Status {
        /// The earnings of this long before now
        #[arg(long, value_name = "DURATION", default_value = "30d", value_parser = parse_duration)]
        since: Duration,
    },
    /// List the host whenever it has been idle for a while
    AutoList {
        /// Dollars for one GPU for an hour
        #[arg(long, value_name = "DOLLARS", value_parser = price, required_unless_present = "off")]
        price: Option<Money>,
        #[command(flatten)]
        term: Term,
        /// How long the host must have been idle
        #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = parse_duration)]
        idle: Duration,
        /// Stop auto-listing; a listing that stands is left
        #[arg(long, conflicts_with_all = ["price", "idle", "lasts"])]
        off: bool,
    },
}

#[derive(Args)]
struct Term {
    /// How long a listing stands, which is also the longest that a renter can keep the host
    #[arg(long = "for", value_name = "DURATION", default_value = "24h", value_parser = term)]
    lasts: Duration,
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let session = context.session()?;
        let provider = context.registry.canonical(&self.provider)?;
        let read = async |standing, earnings_seconds| {
            let query = MarketQuery { standing, earnings_seconds };
            session.operate(async |api| api.market(provider, query).await).await
        };
        let (order, outcome) = match self.action {
            Action::Status { since } => {
                return show(
                    context,
                    provider,
                    read(true, Some(since.as_secs().try_into()?)).await?,
                );
            }
            Action::List { price, term: Term { lasts }, yes } => {
                let standing = read(true, None).await?.standing.unwrap_or_default();
                if let held @ 1.. = standing.rentals.saturating_add(standing.stopped_rentals) {
                    let deed = format!("let {} go on for longer", counted(held as usize, "rental"));
                    input::confirm(yes, &format!("This can {deed}. List it?"), &deed).await?;
                }
                let ask = Ask { price, lasts };
                (MarketOrder::List(ask), format!("The host is listed {}.", describe(ask)))
            }
            Action::Unlist => {
                read(false, None).await?;
                (MarketOrder::Unlist, "The host is unlisted. Rentals under way go on.".to_owned())
            }
            Action::AutoList { price, term: Term { lasts }, idle, .. } => {
                // A wrong key or machine id is found now, and not after the idle window.
                read(price.is_some(), None).await?;
                let auto = price.map(|price| AutoList { ask: Ask { price, lasts }, after: idle });
                (MarketOrder::AutoList(auto), auto_listing(auto))
            }
        };
        session.write(async |api| api.order_market(provider, order).await).await?;
        let document = match order {
            MarketOrder::List(ask) => {
                json!({"provider": provider, "listed": true, "terms": ask_json(ask)})
            }
            MarketOrder::Unlist => json!({"provider": provider, "listed": false}),
            MarketOrder::AutoList(auto) => {
                json!({"provider": provider, "auto_list": auto.map(auto_json)})
            }
        };
        context.output.report(&document, || outcome)
    }
}

fn show(context: &Context, provider: &str, report: MarketReport) -> Result<()> {
    let MarketReport { standing: Some(standing), auto_list, earnings: Some(earnings) } = report
    else {
        anyhow::bail!("the coordinator's report is incomplete");
    };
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
    context.output.report(&document, || {
        let mut listing = if standing.listed { "listed" } else { "not listed" }.to_owned();
        listing.extend(standing.price.map(|price| format!(" at {price} a GPU-hour")));
        listing.extend(standing.until.map(|until| format!(" until {until:.0}")));
        listing.extend(standing.offline.then_some(", and offline"));
        [
            format!("{}: {listing}.", standing.machine),
            format!("Rentals: {} running, {} stopped.", standing.rentals, standing.stopped_rentals),
            auto_listing(auto_list),
            earned(&earnings),
        ]
        .join("\n")
    })
}

fn earned(EarningsReport { since, sums, error }: &EarningsReport) -> String {
    let Some(sums) = sums else {
        return format!("Its earnings are unknown: {}", error.as_deref().unwrap_or_default());
    };
    let balance = sums.balance_usd.map(|owed| format!(" The account's balance is ${owed:.2}."));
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

fn describe(ask: Ask) -> String {
    format!("at {} a GPU-hour for {}", ask.price, format_duration(ask.lasts))
}

fn ask_json(ask: Ask) -> Value {
    json!({"usd_per_gpu_hour": ask.price.as_dollars(), "for_seconds": ask.lasts.as_secs()})
}

fn auto_json(auto_list: AutoList) -> Value {
    json!({"idle_seconds": auto_list.after.as_secs(), "terms": ask_json(auto_list.ask)})
}

fn price(text: &str) -> Result<Money, String> {
    let price = text.parse::<Money>().map_err(|error| error.to_string())?;
    (price > Money::ZERO).then_some(price).ok_or_else(|| "the price must be above zero".to_owned())
}

/// Auto-listing renews a listing that has lapsed, so a very short one would flood the marketplace.
fn term(text: &str) -> Result<Duration, String> {
    let lasts = parse_duration(text).map_err(|error| error.to_string())?;
    let problem = || "a listing stands for at least 10m; write the unit too, as in 24h".to_owned();
    (lasts >= Duration::from_mins(10)).then_some(lasts).ok_or_else(problem)
}
