//! The declared machine types and their estimated prices.

use stado_core::gpus::{A10, A100_40, A100_80, Gpu, H100, H200, L40S, V100};
use stado_core::prelude::*;

const PRICE_DATE: &str = "2026";

/// Shape, GPUs, their kind, and cents an hour where a price is known.
const SHAPES: &[(&str, u32, Gpu, Option<u64>)] = &[
    ("VM.GPU.A10.1", 1, A10, Some(200)),
    ("VM.GPU3.1", 1, V100.sxm(), Some(295)),
    ("VM.GPU.L40S.1", 1, L40S, None),
    ("BM.GPU.A100-v2.8", 8, A100_80.sxm(), Some(3200)),
    ("BM.GPU.H100.8", 8, H100.sxm(), Some(8000)),
    ("VM.GPU.A10.2", 2, A10, Some(400)),
    ("BM.GPU.L40S.4", 4, L40S, Some(1400)),
    ("BM.GPU4.8", 8, A100_40.sxm(), Some(2440)),
    ("BM.GPU.H200.8", 8, H200, Some(8000)),
];

pub(crate) fn declared() -> Vec<Offer> {
    let offers = SHAPES.iter().map(|&(name, gpus, gpu, cents)| match cents {
        Some(cents) => gpu.offer(name, gpus).with_estimate(Money::cents(cents), PRICE_DATE),
        None => gpu.offer(name, gpus),
    });
    offers.collect()
}
