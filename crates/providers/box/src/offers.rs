//! The declared machine types and their estimated prices.

use stado_core::prelude::*;

const PRICE_DATE: &str = "November 2026";

/// Type, cores, GiB of memory, and thousandths of a dollar an hour.
const TYPES: [(&str, u32, u64, u64); 4] =
    [("small", 2, 4, 18), ("default", 4, 8, 36), ("large", 8, 16, 72), ("xlarge", 16, 32, 200)];

pub(crate) fn declared() -> Vec<Offer> {
    let offer = |(name, cpus, memory_gib, mills): (&str, u32, u64, u64)| {
        let price = Money::micros(mills * 1000);
        Offer::cpu(name).with_host(cpus, memory_gib).with_estimate(price, PRICE_DATE)
    };
    TYPES.map(offer).into()
}
