//! `stado offers`: lists the offers for a job in the order in which they would be tried.

use anyhow::Result;
use clap::{Args, value_parser};
use serde_json::json;
use stado_client::routes;
use stado_core::{GpuNeed, Need, Size, Stock};
use stado_model::{IndexRange, Placement, Preview, RankedOffer};
use stado_options::ResourceOptions;
use stado_protocol::SubmitRequest;

use crate::context::Context;
use crate::output;
use crate::submission::{offers, request};

/// A longer reason for skipping an offer is printed once, as a footnote.
const MAX_INLINE_REASON_LENGTH: usize = 40;

#[derive(Args)]
pub struct Command {
    #[command(flatten)]
    need: ResourceOptions,
    /// How many such jobs there are, which `cheapest` uses to price a machine that runs several
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u32).range(1..=i64::from(IndexRange::MAX_JOBS)))]
    jobs: u32,
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let ResourceOptions { cpus, memory, disk, .. } = self.need;
        let mut spec =
            request::to_spec(self.need, context, stado_model::Command::Shell("true".into()))?;
        let is_unconstrained =
            spec.need.gpu.is_none() && (cpus, memory, disk) == (None, None, None);
        if is_unconstrained {
            spec.need.gpu = Some(GpuNeed::new(None, Size::ZERO, 1));
        }
        let mut request = SubmitRequest::new(spec, context.client_profile()?)?;
        request.range = format!("1-{}", self.jobs).parse()?;
        let session = context.session()?;
        let preview = session.query(routes::PREVIEW, &request).await?;
        if preview.offers.is_empty() && !is_unconstrained {
            // The check's error lists what each vendor has, and suggests a fix for a misspelt name.
            session.query(routes::CHECK, &request).await?;
        }
        let rows = Vec::from_iter(preview.offers.iter().map(offers::to_json));
        let document = json!({"placement": preview.placement, "offers": rows});
        context.report(&document, || text(&preview, &request.spec.need))
    }
}

fn text(Preview { offers, placement, .. }: &Preview, need: &Need) -> String {
    if offers.is_empty() {
        return format!("No enabled vendor has an offer for {need}. `stado setup` enables one.");
    }
    let mut notes = Vec::new();
    let rows = Vec::from_iter(offers.iter().map(|offer| row(offer, &mut notes)));
    let header = ["PROVIDER", "TYPE", "GPUS", "HOURLY", "PER JOB", "STOCK", "QUOTA", "SKIPPED"];
    let order = match placement {
        Placement::Ladder => "in the order of the ladder",
        Placement::Cheapest => "the cheapest for each job first",
    };
    let notes = (1..).zip(notes).map(|(number, note)| format!("[{number}] {note}"));
    let notes = Vec::from_iter(offers::legend(offers.iter()).into_iter().chain(notes));
    let parts = [format!("For {need}, {order}:"), output::table(header, rows), notes.join("\n")];
    parts.join("\n\n").trim_end().to_owned()
}

fn row(offer: &RankedOffer, notes: &mut Vec<String>) -> [String; 8] {
    // The summary lacks the details of this row, so that rows can share a footnote.
    let reason = offer.skip_summary.clone().or(offer.skip_reason.clone()).map(|reason| {
        if reason.len() <= MAX_INLINE_REASON_LENGTH {
            return reason;
        }
        let index = notes.iter().position(|note| *note == reason).unwrap_or_else(|| {
            notes.push(reason);
            notes.len() - 1
        });
        format!("see [{}]", index + 1)
    });
    let stock = match offer.offer.stock {
        Stock::Available => "yes",
        Stock::SoldOut => "no",
        Stock::Unknown => "unknown",
    };
    [
        offer.provider.clone(),
        offers::kind(offer),
        offers::gpus(offer),
        offers::hourly(offer),
        output::or_unknown(offer.cost_per_job),
        stock.to_owned(),
        output::or_dash(offer.quota_left),
        reason.unwrap_or_default(),
    ]
}
