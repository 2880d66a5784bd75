//! Salad's offers: GPU classes, which it prices, and CPU sizes, which it builds to order.

use stado_core::Accelerator;
use stado_core::prelude::*;

use crate::config::{MEMORY_PRICE, VCPU_PRICE};
use crate::wire::GpuClass;
use crate::{Config, Priority};

const MAX_CPUS: u32 = 16;
const MAX_MEMORY_GIB: u64 = 32;

/// A class, and its thousandths of a dollar an hour at high, medium, low and batch priority.
const CLASSES: [(&str, [Option<u64>; 4]); 3] = [
    ("RTX 3090 (24 GB)", [Some(170), Some(143), Some(117), Some(90)]),
    ("RTX 4090 (24 GB)", [Some(330), Some(273), Some(217), Some(160)]),
    ("RTX 5090 (32 GB)", [Some(500), None, None, Some(250)]),
];

pub(crate) fn declared(config: &Config) -> Vec<Offer> {
    let offers = CLASSES.iter().filter_map(|&(name, [high, medium, low, batch])| {
        let mut offer = Offer::gpu(name, 1, accelerator(name)?);
        offer.cpus = Some(config.cpus);
        offer.memory = Some(config.memory);
        let price = match config.priority {
            Priority::High => high,
            Priority::Medium => medium,
            Priority::Low => low,
            Priority::Batch => batch,
        };
        offer.price = price.map(|thousandths| Money::micros(thousandths * 1000));
        offer.price_date = price.map(|_| "2026".to_owned());
        Some(offer)
    });
    offers.collect()
}

/// All CPU sizes, smallest first, so that the first to cover a job is exactly its size.
pub(crate) fn cpu_sizes(config: &Config) -> impl Iterator<Item = Offer> {
    let rates = (config.vcpu_price, config.memory_price);
    let date = if rates == (VCPU_PRICE, MEMORY_PRICE) { "September 2026" } else { "undated" };
    let sizes = (1..=MAX_CPUS).flat_map(|cpus| (1..=MAX_MEMORY_GIB).map(move |gib| (cpus, gib)));
    sizes.map(move |(cpus, gib)| {
        let times = |rate: Money, n| Money::micros(rate.as_micros().saturating_mul(n));
        let price = times(rates.0, cpus.into()).saturating_add(times(rates.1, gib));
        Offer::cpu(cpu_type(cpus, Size::gib(gib))).with_host(cpus, gib).with_estimate(price, date)
    })
}

pub(crate) fn cpu_type(cpus: u32, memory: Size) -> String {
    format!("cpu-{cpus}x{}gb", memory.as_mib() / 1024)
}

/// All offers in order: the declared and added classes, the account's other classes from the
/// cheapest, and the CPU sizes.
pub(crate) fn live(config: &Config, classes: &[GpuClass]) -> Vec<Offer> {
    let named: Vec<_> = declared(config).into_iter().chain(config.common.offers.clone()).collect();
    let mut others: Vec<_> = (classes.iter())
        .filter(|class| named.iter().all(|offer| offer.instance_type != class.name))
        .filter_map(|class| {
            quote(Offer::gpu(&class.name, 1, accelerator(&class.name)?), class, config)
        })
        .collect();
    others.sort_by_key(|offer| (offer.gpus, offer.price));
    let named = named.into_iter().filter_map(|mut offer| {
        match classes.iter().find(|class| class.name == offer.instance_type) {
            Some(class) => quote(offer, class, config),
            None => {
                offer.stock = Stock::SoldOut;
                Some(offer)
            }
        }
    });
    named.chain(others).chain(cpu_sizes(config)).collect()
}

/// Updates `offer` from `class`. Returns `None` if the offer is below the class's minimum size.
fn quote(mut offer: Offer, class: &GpuClass, config: &Config) -> Option<Offer> {
    let cpus = offer.cpus.unwrap_or(config.cpus);
    let memory = offer.memory.unwrap_or(config.memory);
    if class.min_vcpu > Some(cpus) || class.min_ram > Some(memory.as_mib()) {
        return None;
    }
    offer.cpus = Some(class.max_vcpu.map_or(cpus, |max| max.min(cpus)));
    offer.memory = Some(class.max_ram.map_or(memory, |max| Size::mib(max).min(memory)));
    offer.disk = class.max_storage.map(Size::bytes);
    offer.gpus = class.gpu_count.unwrap_or(offer.gpus);
    offer.price = class.price(config.priority);
    offer.price_date = None;
    if offer.price.is_none() {
        offer.stock = Stock::SoldOut;
    }
    Some(offer)
}

/// Parses a class's name, such as `RTX 3060 (12 GB)`, the only source of its card and memory.
fn accelerator(class: &str) -> Option<Accelerator> {
    let class = class.to_ascii_lowercase();
    let (model, memory) = class.split_once('(')?;
    let gib: u64 = memory.split_once("gb")?.0.trim().parse().ok()?;
    let is_count = |word: &str| word.strip_suffix('x').is_some_and(|n| n.parse::<u32>().is_ok());
    let words = model.split(|c: char| !c.is_ascii_alphanumeric());
    let mut words: Vec<_> = words.filter(|word| !word.is_empty() && !is_count(word)).collect();
    match *words.first()? {
        "nvidia" | "amd" => {}
        "rx" | "radeon" => words.insert(0, "amd"),
        _ => words.insert(0, "nvidia"),
    }
    Some(Accelerator::new(format!("{}-{gib}gb", words.join("-")), Size::gib(gib)))
}
