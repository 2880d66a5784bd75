//! The declared machine types, and how they map to the catalogue's plans.

use stado_core::gpus::{Gpu, H100, L40S};
use stado_core::prelude::*;

use crate::wire::Resource;

/// Type, its GPU, the catalogue's name for that GPU, and cents an hour.
const TYPES: &[(&str, Gpu, &str, u64)] =
    &[("g3.l40s.medium", L40S, "L40S", 74), ("g3.h100.large", H100, "H100", 166)];

pub(crate) fn declared() -> Vec<Offer> {
    let offers = TYPES.iter().map(|&(name, gpu, _, cents)| {
        gpu.offer(name, 1).with_estimate(Money::cents(cents), "undated")
    });
    offers.collect()
}

/// Finds the plan in `site` with the name, slug or id `wanted`. Failing that, a declared type maps
/// to the cheapest plan with its GPU, in stock or not, so that a stock-out never buys a more
/// expensive one.
pub(crate) fn resolve<'a>(
    plans: &'a [Resource<Plan>],
    wanted: &str,
    site: &str,
) -> Option<&'a Resource<Plan>> {
    let sold = || plans.iter().filter(|plan| plan.attributes.region(site).is_some());
    let named = sold().find(|plan| {
        [&plan.id, &plan.attributes.name, &plan.attributes.slug].iter().any(|it| *it == wanted)
    });
    named.or_else(|| {
        let (_, _, model, _) = TYPES.iter().find(|(name, ..)| *name == wanted)?;
        let alike = sold().filter(|plan| plan.attributes.has_gpu(model));
        alike.min_by_key(|plan| plan.attributes.price(site).map_or(u64::MAX, Money::as_micros))
    })
}

#[derive(Deserialize)]
pub(crate) struct Plan {
    name: Lenient<String>,
    slug: Lenient<String>,
    specs: Lenient<Specs>,
    regions: Lenient<Vec<Region>>,
}

#[derive(Deserialize, Default)]
struct Specs {
    gpu: Lenient<String>,
    vcpus: Lenient<Option<u32>>,
    memory: Lenient<Option<u64>>,
    disk: Lenient<Option<Disk>>,
}

#[derive(Deserialize)]
struct Disk {
    size: Amount,
}

#[derive(Deserialize)]
struct Amount {
    amount: Number,
    unit: String,
}

#[derive(Deserialize)]
struct Region {
    locations: Lenient<Locations>,
    pricing: Lenient<Option<Pricing>>,
}

#[derive(Deserialize, Default)]
struct Locations {
    available: Lenient<Vec<String>>,
    in_stock: Lenient<Vec<String>>,
}

#[derive(Deserialize)]
struct Pricing {
    #[serde(rename = "USD")]
    usd: Rates,
}

#[derive(Deserialize)]
struct Rates {
    hour: Number,
}

fn includes_site(sites: &[String], site: &str) -> bool {
    sites.iter().any(|it| it.eq_ignore_ascii_case(site))
}

impl Plan {
    pub(crate) fn sites(&self) -> impl Iterator<Item = &String> {
        self.regions.iter().flat_map(|region| region.locations.available.iter())
    }

    pub(crate) fn in_stock(&self, site: &str) -> bool {
        self.region(site).is_some_and(|region| includes_site(&region.locations.in_stock, site))
    }

    pub(crate) fn quote(&self, offer: &mut Offer, site: &str) {
        offer.stock = self.in_stock(site).into();
        offer.quote(self.price(site));
        offer.cpus = self.specs.vcpus.or(offer.cpus);
        offer.memory = self.specs.memory.map(Size::gib).or(offer.memory);
        let size = |Disk { size }: &Disk| format!("{}{}", size.amount.0, size.unit).parse().ok();
        offer.disk = self.specs.disk.as_ref().and_then(size).or(offer.disk);
    }

    fn region(&self, site: &str) -> Option<&Region> {
        self.regions.iter().find(|region| includes_site(&region.locations.available, site))
    }

    fn price(&self, site: &str) -> Option<Money> {
        nonzero_price(self.region(site)?.pricing.as_ref()?.usd.hour.0)
    }

    fn has_gpu(&self, model: &str) -> bool {
        let mut words = self.specs.gpu.split(|c: char| !c.is_ascii_alphanumeric());
        words.any(|word| word.eq_ignore_ascii_case(model))
    }
}
