use anyhow::Result;
use clap::{Args, value_parser};
use serde_json::json;
use stado_core::{GpuNeed, Need, Size, Stock};
use stado_model::{IndexRange, Placement, Preview, RankedOffer};
use stado_protocol::SubmitRequest;

use crate::context::Context;
use crate::output;
use crate::submission::prospect::{self, OfferRow};
use crate::submission::resources;
use stado_options::ResourceOptions;

/// A longer cause is told once, under the table.
const LONGEST_CAUSE: usize = 40;

#[derive(Args)]
pub struct Command {
    #[command(flatten)]
    need: ResourceOptions,
    /// How many such jobs wait, by which `cheapest` weighs a machine that holds several
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u32).range(1..=i64::from(IndexRange::MAX_JOBS)))]
    jobs: u32,
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let ResourceOptions { cpus, memory, disk, .. } = self.need;
        let mut spec =
            resources::to_spec(self.need, context, stado_model::Command::Shell("true".into()))?;
        let names_no_need = spec.need.gpu.is_none() && (cpus, memory, disk) == (None, None, None);
        if names_no_need {
            spec.need.gpu = Some(GpuNeed::new(None, Size::ZERO, 1));
        }
        let request = SubmitRequest {
            request_key: stado_protocol::random_key()?,
            spec,
            secrets: Default::default(),
            range: format!("1-{}", self.jobs).parse().map_err(anyhow::Error::msg)?,
            steering: Default::default(),
            profile: context.client_profile()?,
        };
        let session = context.session()?;
        let preview = session.query(async |api| api.preview(&request).await).await?;
        if preview.offers.is_empty() && !names_no_need {
            // Its refusal says what each vendor has, and suggests a name for a misspelt one.
            session.query(async |api| api.check(&request).await).await?;
        }
        let offers = Vec::from_iter(preview.offers.iter().map(OfferRow::from));
        let document = json!({"placement": preview.placement, "offers": offers});
        context.output.report(&document, || text(&preview, &request.spec.need))
    }
}

fn text(Preview { offers, placement, .. }: &Preview, need: &Need) -> String {
    if offers.is_empty() {
        return format!("No enabled vendor has an offer for {need}. `stado setup` enables one.");
    }
    let mut notes = Vec::new();
    let rows = Vec::from_iter(offers.iter().map(|offer| row(offer, &mut notes)));
    let header = ["PROVIDER", "TYPE", "GPUS", "HOURLY", "PER JOB", "STOCK", "QUOTA", "PASSED OVER"];
    let order = match placement {
        Placement::Ladder => "in the order of the ladder",
        Placement::Cheapest => "the cheapest for each job first",
    };
    let notes = (1..).zip(notes).map(|(number, note)| format!("[{number}] {note}"));
    let notes = Vec::from_iter(prospect::legend(offers.iter()).into_iter().chain(notes));
    let parts = [format!("For {need}, {order}:"), output::table(header, rows), notes.join("\n")];
    parts.join("\n\n").trim_end().to_owned()
}

fn row(offer: &RankedOffer, notes: &mut Vec<String>) -> [String; 8] {
    let cause = prospect::cause(offer).map(|cause| {
        if cause.len() <= LONGEST_CAUSE {
            return cause;
        }
        let index = notes.iter().position(|note| *note == cause).unwrap_or_else(|| {
            notes.push(cause);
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
        prospect::kind(offer),
        prospect::gpus(offer),
        prospect::hourly(offer),
        output::or_unknown(offer.cost_per_job),
        stock.to_owned(),
        output::or_dash(offer.quota_left),
        cause.unwrap_or_default(),
    ]
}
