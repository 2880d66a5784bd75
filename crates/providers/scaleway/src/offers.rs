//! The declared machine types and their estimated prices.

use stado_core::gpus::{B300, Gpu, H100, L4, L40S};
use stado_core::prelude::*;

const PRICE_DATE: &str = "2026-07-30";

/// Type, GPUs, their kind, cores, GiB of memory, and euros an hour.
const TYPES: &[(&str, u32, Gpu, u32, u64, f64)] = &[
    ("L4-1-24G", 1, L4, 8, 48, 0.7875),
    ("L40S-1-48G", 1, L40S, 8, 96, 1.469916),
    ("H100-1-80G", 1, H100.pcie(), 24, 240, 2.8665),
    // Fewer GPUs come first, since the ladder takes the first type that is enough.
    ("L4-2-24G", 2, L4, 16, 96, 1.575),
    ("L40S-2-48G", 2, L40S, 16, 192, 2.939832),
    ("H100-2-80G", 2, H100.pcie(), 48, 480, 5.733),
    ("H100-SXM-2-80G", 2, H100, 32, 240, 6.6198),
    ("B300-SXM-2-288G", 2, B300, 56, 960, 18.96),
    ("L4-4-24G", 4, L4, 32, 192, 3.15),
    ("L40S-4-48G", 4, L40S, 32, 384, 5.879664),
    ("H100-SXM-4-80G", 4, H100, 64, 480, 12.771),
    ("B300-SXM-4-288G", 4, B300, 112, 1920, 34.08),
    ("L4-8-24G", 8, L4, 64, 384, 6.3),
    ("L40S-8-48G", 8, L40S, 64, 768, 11.759328),
    ("H100-SXM-8-80G", 8, H100, 128, 960, 25.3308),
    ("B300-SXM-8-288G", 8, B300, 224, 3840, 60.0),
];

pub(crate) fn declared(usd_per_eur: f64) -> Vec<Offer> {
    let offers = TYPES.iter().map(|&(name, gpus, gpu, cpus, memory_gib, euros)| {
        let mut offer = gpu.offer(name, gpus).with_host(cpus, memory_gib);
        convert(&mut offer, euros, PRICE_DATE, usd_per_eur);
        offer
    });
    offers.collect()
}

/// Prices `offer` in dollars. It stays an estimate, since the bill is in euros.
pub(crate) fn convert(offer: &mut Offer, euros: f64, date: &str, usd_per_eur: f64) {
    if let Some(price) = Money::dollars(euros * usd_per_eur) {
        offer.price = Some(price);
        offer.price_date = Some(format!("{date}, converted from EUR {euros} at {usd_per_eur}"));
    }
}
