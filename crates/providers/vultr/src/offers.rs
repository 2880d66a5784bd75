//! The declared machine types and their estimated prices.

use stado_core::Accelerator;
use stado_core::gpus::{A40, A100_80, Gpu, L40S};
use stado_core::prelude::*;

const A40_THIRD: Gpu = Gpu::new("nvidia-a40-16gb", 16);
const A40_HALF: Gpu = Gpu::new("nvidia-a40-24gb", 24);
const A16: Gpu = Gpu::new("nvidia-a16-16gb", 16);

const PRICE_DATE: &str = "autumn 2026";

/// Plan, its one GPU or slice, cores, GiB of memory, and thousandths of a dollar an hour.
const PLANS: &[(&str, Gpu, u32, u64, u64)] = &[
    ("vcg-a40-8c-40g-16vram", A40_THIRD, 8, 40, 575),
    ("vcg-a40-12c-60g-24vram", A40_HALF, 12, 60, 856),
    ("vcg-l40s-16c-180g-48vram", L40S, 16, 180, 1671),
    ("vcg-a16-6c-60g-16vram", A16, 6, 60, 470),
    ("vcg-a40-24c-120g-48vram", A40, 24, 120, 1710),
    ("vcg-a100-12c-120g-80vram", A100_80.pcie(), 12, 120, 2397),
];

pub(crate) fn declared() -> Vec<Offer> {
    let offers = PLANS.iter().map(|&(plan, gpu, cpus, memory_gib, mills)| {
        let offer = gpu.offer(plan, 1).with_host(cpus, memory_gib);
        offer.with_estimate(Money::micros(mills * 1000), PRICE_DATE)
    });
    offers.collect()
}

/// The offer that the id of a GPU plan describes, as in `vcg-a16-6c-60g-16vram`. Its last part is
/// the memory of all its GPUs, or of its slice of one.
pub(crate) fn of_plan(id: &str) -> Option<Offer> {
    let (model, rest) = id.strip_prefix("vcg-")?.split_once('-')?;
    let total =
        Size::gib(rest.rsplit('-').next()?.strip_suffix("vram")?.parse::<u16>().ok()?.into());
    let cards = [("a16", A16), ("a40", A40), ("a100", A100_80.pcie()), ("l40s", L40S)];
    let (_, card) = cards.into_iter().find(|(name, _)| *name == model)?;
    let mut offer = card.offer(id, 1);
    let whole = offer.accelerator.as_ref()?.memory;
    if total < whole {
        let gib = total.as_mib() / 1024;
        offer.accelerator = Some(Accelerator::new(format!("nvidia-{model}-{gib}gb"), total));
    } else {
        offer.gpus = (total.as_mib() / whole.as_mib()).try_into().ok()?;
    }
    Some(offer)
}
