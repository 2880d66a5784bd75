use stado_core::gpus::{A40, A100_80, Gpu, L40S};
use stado_core::{Money, Offer};

const A40_THIRD: Gpu = Gpu::new("nvidia-a40-16gb", 16);
const A40_HALF: Gpu = Gpu::new("nvidia-a40-24gb", 24);
const A16: Gpu = Gpu::new("nvidia-a16-16gb", 16);

const PRICE_DATE: &str = "autumn 2026";

/// Plan, its one GPU or slice, cores, GiB of memory, and thousandths of a dollar an hour.
const PLANS: &[(&str, Gpu, u32, u64, u64)] = &[
    ("vcg-a40-8c-40g-16vram", A40_THIRD, 8, 40, 575),
    ("vcg-a40-12c-60g-24vram", A40_HALF, 12, 60, 856),
    ("vcg-l40s-16c-180g-48vram", L40S, 16, 180, 1671),
    ("vcg-a16-6c-64g-16vram", A16, 6, 64, 470),
    ("vcg-a40-24c-120g-48vram", A40, 24, 120, 1710),
    ("vcg-a100-12c-120g-80vram", A100_80, 12, 120, 2397),
];

pub(crate) fn declared() -> Vec<Offer> {
    let offers = PLANS.iter().map(|&(plan, gpu, cpus, memory_gib, mills)| {
        let offer = gpu.offer(plan, 1).with_host(cpus, memory_gib);
        offer.with_estimate(Money::micros(mills * 1000), PRICE_DATE)
    });
    offers.collect()
}
