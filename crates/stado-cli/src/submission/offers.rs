//! Formats an offer for `offers`, `--dry-run` and `doctor --launch`.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use stado_core::{Money, Size};
use stado_model::RankedOffer;

use crate::output;

pub fn to_json(ranked: &RankedOffer) -> Value {
    let offer = &ranked.offer;
    let gb = |size: Size| size.as_mib() as f64 / 1024.0;
    json!({
        "provider": ranked.provider,
        "instance_type": offer.instance_type,
        "location": offer.location,
        "accel": offer.quota_key(),
        "gpus": offer.gpus,
        "vram_gb": offer.accelerator.as_ref().map(|accelerator| gb(accelerator.memory)),
        "cpus": offer.cpus,
        "memory_gb": offer.memory.map(gb),
        "usd_per_hour": offer.price.map(Money::as_dollars),
        "estimate_as_of": offer.price_date,
        "beside_usd_per_hour": ranked.extra_price.as_dollars(),
        "jobs_at_once": ranked.jobs_at_once,
        "usd_per_job": ranked.cost_per_job.map(Money::as_dollars),
        "stock": offer.stock,
        "quota_left": ranked.quota_left,
        "passed_over": ranked.skip_reason,
    })
}

pub fn kind(RankedOffer { offer, .. }: &RankedOffer) -> String {
    let location = offer.location.as_ref().map(|it| format!(" in {it}")).unwrap_or_default();
    format!("{}{location}", offer.instance_type)
}

pub fn gpus(RankedOffer { offer, .. }: &RankedOffer) -> String {
    output::or_dash(offer.accelerator.as_ref().map(|it| format!("{} × {}", offer.gpus, it.id)))
}

/// The machine's price, plus that of its disk and address.
pub fn hourly(RankedOffer { offer, extra_price, .. }: &RankedOffer) -> String {
    let mark = if offer.price_date.is_some() { "~" } else { "" };
    let extra_price =
        if *extra_price > Money::ZERO { format!(" + {extra_price}") } else { String::new() };
    format!("{mark}{}{extra_price}", output::or_unknown(offer.price))
}

/// What the marks in the [`hourly`] prices of these offers mean.
pub fn legend<'a>(offers: impl Iterator<Item = &'a RankedOffer> + Clone) -> Vec<String> {
    let date =
        |it: &RankedOffer| Some(format!("{} {}", it.provider, it.offer.price_date.as_ref()?));
    let dates = Vec::from_iter(BTreeSet::from_iter(offers.clone().filter_map(date)));
    let estimates = (!dates.is_empty())
        .then(|| format!("~ an estimate, not a quote. Its date: {}", dates.join("; ")));
    let extra_price = offers.into_iter().any(|it| it.extra_price > Money::ZERO);
    let extra_price =
        extra_price.then(|| "+ the disk and address, which are billed beside it".to_owned());
    estimates.into_iter().chain(extra_price).collect()
}
