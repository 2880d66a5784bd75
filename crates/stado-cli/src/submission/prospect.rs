//! An offer as `offers` and `--dry-run` show it.

use std::collections::BTreeSet;

use serde::Serialize;
use stado_core::{Money, Size, Stock};
use stado_model::RankedOffer;

use crate::output;

#[derive(Serialize)]
pub struct OfferRow<'a> {
    provider: &'a str,
    instance_type: &'a str,
    location: Option<&'a str>,
    /// The key of its quota.
    accel: &'a str,
    gpus: u32,
    vram_gb: Option<f64>,
    cpus: Option<u32>,
    memory_gb: Option<f64>,
    usd_per_hour: Option<f64>,
    /// The date of a price that the vendor has not just quoted.
    estimate_as_of: Option<&'a str>,
    beside_usd_per_hour: f64,
    jobs_at_once: u64,
    usd_per_job: Option<f64>,
    stock: Stock,
    quota_left: Option<u32>,
    passed_over: Option<&'a str>,
}

impl<'a> From<&'a RankedOffer> for OfferRow<'a> {
    fn from(prospect: &'a RankedOffer) -> Self {
        let (offer, gb) = (&prospect.offer, |size: Size| size.as_mib() as f64 / 1024.0);
        Self {
            provider: &prospect.provider,
            instance_type: &offer.instance_type,
            location: offer.location.as_deref(),
            accel: offer.quota_key(),
            gpus: offer.gpus,
            vram_gb: offer.accelerator.as_ref().map(|accelerator| gb(accelerator.memory)),
            cpus: offer.cpus,
            memory_gb: offer.memory.map(gb),
            usd_per_hour: offer.price.map(Money::as_dollars),
            estimate_as_of: offer.price_date.as_deref(),
            beside_usd_per_hour: prospect.beside.as_dollars(),
            jobs_at_once: prospect.jobs_at_once,
            usd_per_job: prospect.cost_per_job.map(Money::as_dollars),
            stock: offer.stock,
            quota_left: prospect.quota_left,
            passed_over: prospect.passed_over.as_deref(),
        }
    }
}

pub fn kind(RankedOffer { offer, .. }: &RankedOffer) -> String {
    let location = offer.location.as_ref().map(|it| format!(" in {it}")).unwrap_or_default();
    format!("{}{location}", offer.instance_type)
}

pub fn gpus(RankedOffer { offer, .. }: &RankedOffer) -> String {
    output::or_dash(offer.accelerator.as_ref().map(|it| format!("{} × {}", offer.gpus, it.id)))
}

/// The price of the machine, and what is billed beside it.
pub fn hourly(RankedOffer { offer, beside, .. }: &RankedOffer) -> String {
    let mark = if offer.price_date.is_some() { "~" } else { "" };
    let beside = if *beside > Money::ZERO { format!(" + {beside}") } else { String::new() };
    format!("{mark}{}{beside}", output::or_unknown(offer.price))
}

/// What the marks in the [`hourly`] prices of these offers mean.
pub fn legend<'a>(prospects: impl Iterator<Item = &'a RankedOffer> + Clone) -> Vec<String> {
    let date =
        |it: &RankedOffer| Some(format!("{} {}", it.provider, it.offer.price_date.as_ref()?));
    let dates = Vec::from_iter(BTreeSet::from_iter(prospects.clone().filter_map(date)));
    let estimates = (!dates.is_empty())
        .then(|| format!("~ an estimate, not a quote. Its date: {}", dates.join("; ")));
    let beside = prospects.into_iter().any(|it| it.beside > Money::ZERO);
    let beside = beside.then(|| "+ the disk and address, which are billed beside it".to_owned());
    estimates.into_iter().chain(beside).collect()
}

/// Why it is passed over, less what its own row says, so that one cause reads the same on all rows.
pub fn cause(offer: &RankedOffer) -> Option<String> {
    offer.skip_summary.clone().or_else(|| offer.passed_over.clone())
}
