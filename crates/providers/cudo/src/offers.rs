//! The declared machine types and their estimated prices.

use stado_core::gpus::{A40, A100_40, A100_80, Gpu, H100, H100_NVL, L40S, RTX_A6000, V100};
use stado_core::prelude::*;

use crate::wire::MachineType;
use crate::{Config, Shape, descriptor};

const RTX_A5000: Gpu = Gpu::new("nvidia-rtx-a5000-24gb", 24);

/// The declared prices cover a share of a host, and do not price its vCPUs and memory separately.
pub(crate) const SHARE_VCPUS: u32 = 2;
pub(crate) const SHARE_MEMORY_GIB: u32 = 4;

/// These types are in no known catalogue, so they have no price.
const UNVERIFIED: [(&str, Gpu); 2] =
    [("epyc-milan-rtx-a6000", RTX_A6000), ("epyc-milan-a100-pcie", A100_40)];

/// Type, its GPU, cents an hour for one, and millionths of a dollar an hour for a share.
const TYPES: &[(&str, Gpu, u64, u64)] = &[
    ("sapphire-rapids-h100", H100.sxm(), 179, 31_400),
    ("ice-lake-rtx-a6000", RTX_A6000, 45, 19_800),
    ("epyc-genoa-a100-pcie", A100_80, 150, 29_400),
    ("intel-ice-lake-a100-pci", A100_80, 135, 23_400),
    ("intel-broadwell-v100", V100, 39, 20_000),
    ("ice-lake-rtx-a5000", RTX_A5000, 29, 19_800),
    ("ice-lake-a40-compute", A40, 35, 19_800),
    ("epyc-genoa-l40s-compute", L40S, 87, 29_400),
    ("epyc-genoa-h100-nvl-pcie", H100_NVL, 247, 29_400),
];

pub(crate) fn declared(vcpus: u32, memory_gib: u32) -> Vec<Offer> {
    let shares = u64::from(vcpus.div_ceil(SHARE_VCPUS).max(memory_gib.div_ceil(SHARE_MEMORY_GIB)));
    let offers = TYPES.iter().map(|&(name, gpu, cents, share)| {
        let price = [Money::cents(cents), Money::micros(share * shares)].into_iter().sum();
        gpu.offer(name, 1).with_host(vcpus, memory_gib.into()).with_estimate(price, "undated")
    });
    let unverified =
        UNVERIFIED.map(|(name, gpu)| gpu.offer(name, 1).with_host(vcpus, memory_gib.into()));
    unverified.into_iter().chain(offers).collect()
}

/// Updates the declared and added offers from the data centre's catalogue. Fails if the settings
/// leave nothing on sale, since that would look like a permanent stock-out.
pub(crate) fn live(config: &Config, types: &[MachineType], disk_gib: u64) -> Result<Vec<Offer>> {
    let here: Vec<_> = types.iter().filter(|it| it.data_center_id == config.data_center).collect();
    let mut offers = declared(config.vcpus, config.memory_gib);
    offers.extend_from_slice(&config.common.offers);
    let mut any_sold = false;
    let mut violations = Vec::new();
    for offer in &mut offers {
        let shape = Shape::new(offer, disk_gib, config);
        *offer = offer.clone().with_host(shape.vcpus, shape.memory_gib);
        offer.stock = Stock::SoldOut;
        let Some(sold) = here.iter().find(|it| it.machine_type == offer.instance_type) else {
            continue;
        };
        offer.quote(sold.price(shape));
        match sold.violated_limit(shape) {
            Some(limit) => violations.push(format!("{} takes {limit}", sold.machine_type)),
            None => {
                any_sold = true;
                offer.stock = sold.stock(shape);
            }
        }
    }
    if any_sold || types.is_empty() {
        return Ok(offers);
    }
    let place = &config.data_center;
    let problem = if here.is_empty() {
        let places = listed(types.iter().map(|it| &*it.data_center_id));
        format!("`{place}` has no machine types; set cudo.data_center to one of {places}")
    } else if violations.is_empty() {
        let names = listed(here.iter().map(|it| &*it.machine_type));
        format!("{place} has only {names}; add one to cudo.offers, or change cudo.data_center")
    } else {
        format!("change cudo.vcpus or cudo.memory_gib: in {place}, {}", violations.join("; "))
    };
    Err(descriptor().invalid_config(problem))
}

fn listed<'a>(names: impl Iterator<Item = &'a str>) -> String {
    Vec::from_iter(std::collections::BTreeSet::from_iter(names)).join(", ")
}
