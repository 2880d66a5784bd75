use stado_core::gpus::{A40, A100_40, A100_80, Gpu, H100, H100_NVL, L40S, RTX_A6000, V100};
use stado_core::{ErrorKind, Money, Offer, Result, Stock};

use crate::wire::MachineType;
use crate::{Config, descriptor};

const RTX_A5000: Gpu = Gpu::new("nvidia-rtx-a5000-24gb", 24);

/// The declared prices tell what this much of a host costs, but not its vCPUs and memory apart.
pub(crate) const SHARE_VCPUS: u32 = 2;
pub(crate) const SHARE_MEMORY_GIB: u32 = 4;

/// No catalogue that we know has these, so they have no price.
const DOUBTFUL: [(&str, Gpu); 2] =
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
    let doubtful =
        DOUBTFUL.map(|(name, gpu)| gpu.offer(name, 1).with_host(vcpus, memory_gib.into()));
    doubtful.into_iter().chain(offers).collect()
}

/// The quantities that a machine is ordered and billed by.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub(crate) gpus: u32,
    pub(crate) vcpus: u32,
    pub(crate) memory_gib: u64,
    pub(crate) disk_gib: u64,
}

impl Shape {
    /// What `offer` says, and the settings where it is silent.
    pub(crate) fn of(offer: &Offer, disk_gib: u64, config: &Config) -> Self {
        let memory_gib = offer.memory.map(|memory| memory.as_mib().div_ceil(1024));
        Self {
            gpus: offer.gpus,
            vcpus: offer.cpus.unwrap_or(config.vcpus),
            memory_gib: memory_gib.unwrap_or(config.memory_gib.into()),
            disk_gib,
        }
    }
}

/// The declared and the added offers as the data centre sells them. Settings under which it sells
/// none are an error, since they would pass for a stock-out that never ends.
pub(crate) fn live(config: &Config, types: &[MachineType], disk_gib: u64) -> Result<Vec<Offer>> {
    let here: Vec<_> = types.iter().filter(|it| it.data_center_id == config.data_center).collect();
    let mut offers = declared(config.vcpus, config.memory_gib);
    offers.extend_from_slice(&config.common.offers);
    let (mut any_sold, mut misfits) = (false, Vec::new());
    for offer in &mut offers {
        let shape = Shape::of(offer, disk_gib, config);
        *offer = offer.clone().with_host(shape.vcpus, shape.memory_gib);
        offer.stock = Stock::SoldOut;
        let Some(sold) = here.iter().find(|it| it.machine_type == offer.instance_type) else {
            continue;
        };
        offer.quote(sold.price(shape));
        match sold.broken_limit(shape) {
            Some(limit) => misfits.push(format!("{} takes {limit}", sold.machine_type)),
            None => (any_sold, offer.stock) = (true, sold.stock(shape)),
        }
    }
    if any_sold || types.is_empty() {
        return Ok(offers);
    }
    let place = &config.data_center;
    let problem = if here.is_empty() {
        let places = listed(types.iter().map(|it| &*it.data_center_id));
        format!("`{place}` has no machine types; set cudo.data_center to one of {places}")
    } else if misfits.is_empty() {
        let names = listed(here.iter().map(|it| &*it.machine_type));
        format!("{place} has only {names}; add one to cudo.offers, or change cudo.data_center")
    } else {
        format!("change cudo.vcpus or cudo.memory_gib: in {place}, {}", misfits.join("; "))
    };
    Err(descriptor().error(ErrorKind::InvalidConfig, problem))
}

fn listed<'a>(names: impl Iterator<Item = &'a str>) -> String {
    Vec::from_iter(std::collections::BTreeSet::from_iter(names)).join(", ")
}
