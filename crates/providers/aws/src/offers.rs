//! The declared machine types and their estimated prices.

use stado_core::gpus::{A10, A100_80, Gpu, H100, H200, L4, L40S, RTX_PRO_6000, T4};
use stado_core::prelude::*;

const PRICE_DATE: &str = "2026-07-20";

/// Type, GPUs, their kind, vCPUs, GiB of memory, and millionths of a dollar an hour on demand in
/// us-east-1.
const TYPES: &[(&str, u32, Gpu, u32, u64, u64)] = &[
    ("g4dn.xlarge", 1, T4, 4, 16, 526_000),
    ("g6.xlarge", 1, L4, 4, 16, 804_800),
    ("g5.xlarge", 1, A10, 4, 16, 1_006_000),
    ("g6e.xlarge", 1, L40S, 4, 32, 1_861_000),
    ("p5.4xlarge", 1, H100.sxm(), 16, 256, 6_880_000),
    ("p4de.24xlarge", 8, A100_80.sxm(), 96, 1152, 27_447_000),
    ("g7e.2xlarge", 1, RTX_PRO_6000.server(), 8, 64, 3_363_000),
    ("p5en.48xlarge", 8, H200, 192, 2048, 63_296_000),
];

pub(crate) fn declared() -> Vec<Offer> {
    let offers = TYPES.iter().map(|&(name, gpus, gpu, cpus, memory_gib, micros)| {
        let offer = gpu.offer(name, gpus).with_host(cpus, memory_gib);
        offer.with_estimate(Money::micros(micros), PRICE_DATE)
    });
    offers.collect()
}
