//! The declared machine types and their estimated prices.

use stado_core::gpus::{A100_80, Gpu, H100, H200, L40S};
use stado_core::prelude::*;

const PRICE_DATE: &str = "2026";
/// A launch cannot choose the size, and local data disks are not mounted.
const BOOT_DISK: Size = Size::gib(128);

/// Cores and GiB of memory, where they are known.
type Host = Option<(u32, u64)>;

/// Type, GPUs, their kind, the host, and cents an hour.
const TYPES: &[(&str, u32, Gpu, Host, u64)] = &[
    ("l40s-48gb.1x", 1, L40S, Some((8, 147)), 100),
    ("a100-80gb.1x", 1, A100_80.pcie(), Some((12, 120)), 165),
    ("h100-80gb-sxm-ib.8x", 8, H100, Some((176, 960)), 3120),
    ("h200-141gb-sxm-ib.8x", 8, H200, None, 3432),
    // From here on, fewer GPUs come first, since the ladder takes the first type that is enough.
    ("l40s-48gb.2x", 2, L40S, Some((16, 294)), 200),
    ("a100-80gb.2x", 2, A100_80.pcie(), Some((24, 240)), 330),
    ("l40s-48gb.4x", 4, L40S, Some((32, 588)), 400),
    ("a100-80gb.4x", 4, A100_80.pcie(), Some((48, 480)), 660),
    ("l40s-48gb.8x", 8, L40S, Some((64, 1176)), 800),
    ("a100-80gb.8x", 8, A100_80.pcie(), Some((96, 960)), 1320),
    ("l40s-48gb.10x", 10, L40S, Some((80, 1470)), 1000),
];

pub(crate) fn declared() -> Vec<Offer> {
    let offers = TYPES.iter().map(|&(name, gpus, gpu, host, cents)| {
        let mut offer = gpu.offer(name, gpus).with_estimate(Money::cents(cents), PRICE_DATE);
        if let Some((cpus, memory_gib)) = host {
            offer = offer.with_host(cpus, memory_gib);
        }
        offer.disk = Some(BOOT_DISK);
        offer
    });
    offers.collect()
}

/// Crusoe's own default is not documented, and may have no drivers.
pub(crate) fn default_image(offer: &Offer) -> &'static str {
    if offer.instance_type.contains("-sxm") {
        "ubuntu22.04-nvidia-sxm-docker:latest"
    } else {
        "ubuntu22.04-nvidia-pcie-docker:latest"
    }
}
