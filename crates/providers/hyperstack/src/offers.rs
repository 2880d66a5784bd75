//! The declared machine types and their estimated prices.

use stado_core::gpus::{A100_80, B200, B300, Gpu, H100, H200, L40, RTX_A6000, RTX_PRO_6000};
use stado_core::prelude::*;

use crate::descriptor;

const RTX_A4000: Gpu = Gpu::new("nvidia-rtx-a4000-16gb", 16);

const PRICE_DATE: &str = "August 2026";
/// A launch cannot choose the size, and jobs do not use a flavor's ephemeral disk.
const ROOT_DISK: Size = Size::gib(100);

/// Flavor, GPUs, their kind, and cents an hour for each. Cores and memory differ by region.
const FLAVORS: &[(&str, u32, Gpu, u64)] = &[
    ("n3-RTX-A6000x1", 1, RTX_A6000, 50),
    ("n3-L40x1", 1, L40, 100),
    ("n3-A100x1", 1, A100_80.pcie(), 135),
    ("n3-H100x1", 1, H100.pcie(), 250),
    ("n3-H100-SXM5x8", 8, H100, 320),
    // From here on, fewer GPUs come first, since the ladder takes the first flavor that is enough.
    ("n3-RTX-A4000x1", 1, RTX_A4000, 15),
    ("n3-RTX-PRO6000-SEx1", 1, RTX_PRO_6000.server(), 185),
    ("n3-RTX-A6000x2", 2, RTX_A6000, 50),
    ("n3-L40x2", 2, L40, 100),
    ("n3-A100x2", 2, A100_80.pcie(), 135),
    ("n3-H100x2", 2, H100.pcie(), 250),
    ("n3-RTX-A6000x4", 4, RTX_A6000, 50),
    ("n3-L40x4", 4, L40, 100),
    ("n3-A100x4", 4, A100_80.pcie(), 135),
    ("n3-H100x4", 4, H100.pcie(), 250),
    ("n3-RTX-A6000x8", 8, RTX_A6000, 50),
    ("n3-L40x8", 8, L40, 100),
    ("n3-A100x8", 8, A100_80.pcie(), 135),
    ("n3-H100x8", 8, H100.pcie(), 250),
    ("n3-H200-SXM5x8", 8, H200, 399),
    ("n3-B200-SXM6x8", 8, B200, 600),
    ("n3-B300-SXM6x8", 8, B300, 740),
];

pub(crate) fn declared() -> Vec<Offer> {
    let offers = FLAVORS.iter().map(|&(name, gpus, gpu, cents)| {
        let mut offer = gpu.offer(name, gpus);
        offer.disk = Some(ROOT_DISK);
        offer.with_estimate(Money::cents(cents * u64::from(gpus)), PRICE_DATE)
    });
    offers.collect()
}

/// Refuses a flavor whose GPU is too new for the driver that `image` names, as in `R550`. Such a
/// machine would boot, bill and show no GPU.
pub(crate) fn check_driver(offer: &Offer, image: &str) -> Result<()> {
    let min = match offer.quota_key() {
        id if id == B300.id() => 580,
        id if id == B200.id() || id == RTX_PRO_6000.id() => 570,
        _ => return Ok(()),
    };
    let branch = |word: &str| word.strip_prefix('R')?.parse::<u32>().ok();
    match image.split_whitespace().find_map(branch) {
        Some(driver) if driver < min => {
            let problem = format!(
                "{} needs driver R{min} or later, and the image has R{driver}; set \
                 hyperstack.image to a newer one",
                offer.instance_type
            );
            Err(descriptor().error(ErrorKind::OfferUnusable, problem))
        }
        _ => Ok(()),
    }
}
