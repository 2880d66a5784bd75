//! The declared machine types and their estimated prices.

use stado_core::gpus::{A100_80, Gpu, H100_NVL, H200, T4};
use stado_core::prelude::*;

const PRICE_DATE: &str = "2026-06-18";

/// Size, GPUs, their kind, cores, GiB of memory, quota family, and thousandths of a dollar an hour.
const SIZES: &[(&str, u32, Gpu, u32, u64, &str, u64)] = &[
    ("Standard_NC4as_T4_v3", 1, T4, 4, 28, "Standard NCASv3_T4 Family", 526),
    ("Standard_NC24ads_A100_v4", 1, A100_80.pcie(), 24, 220, "StandardNCADSA100v4Family", 3673),
    ("Standard_NC40ads_H100_v5", 1, H100_NVL, 40, 320, "StandardNCadsH100v5Family", 6980),
    ("Standard_ND96isr_H200_v5", 8, H200, 96, 1850, "standardNDISRH200V5Family", 84_800),
];

pub(crate) fn declared() -> Vec<Offer> {
    let offers = SIZES.iter().map(|&(size, gpus, gpu, cpus, memory_gib, _, mills)| {
        let offer = gpu.offer(size, gpus).with_host(cpus, memory_gib);
        offer.with_estimate(Money::micros(mills * 1000), PRICE_DATE)
    });
    offers.collect()
}

/// The quota family of a declared size, and the cores that one machine takes of it.
pub(crate) fn family(size: &str) -> Option<(&'static str, u32)> {
    let row = SIZES.iter().find(|(name, ..)| name.eq_ignore_ascii_case(size));
    row.map(|&(_, _, _, cpus, _, family, _)| (family, cpus))
}
