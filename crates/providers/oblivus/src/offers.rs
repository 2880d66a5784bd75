//! The declared machine types and their estimated prices.

use stado_core::gpus::{A100_80, Gpu, H100, L40, RTX_4090, RTX_A6000};
use stado_core::prelude::*;

const PRICE_DATE: &str = "2026-11-03";
const ROOT_DISK: Size = Size::gib(100);

/// Flavor, the kind of its one GPU, and cents an hour.
const FLAVORS: &[(&str, Gpu, u64)] = &[
    ("RTX_4090_x1", RTX_4090, 64),
    ("RTX_A6000_x1", RTX_A6000, 55),
    ("L40_x1", L40, 105),
    ("A100_PCIE_80GB_x1", A100_80, 147),
    ("H100_PCIE_80GB_x1", H100, 350),
];

pub(crate) fn declared() -> Vec<Offer> {
    let offers = FLAVORS.iter().map(|&(name, gpu, cents)| {
        let mut offer = gpu.offer(name, 1);
        offer.disk = Some(ROOT_DISK);
        offer.with_estimate(Money::cents(cents), PRICE_DATE)
    });
    offers.collect()
}

/// The flavor without its `_xN`, which is the key for stock and prices.
pub(crate) fn family(offer: &Offer) -> &str {
    let flavor = offer.instance_type.as_str();
    flavor.rsplit_once("_x").map_or(flavor, |(family, _)| family)
}
