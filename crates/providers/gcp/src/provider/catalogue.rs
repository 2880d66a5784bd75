//! Which zones have which machine types. This does not show stock.

use stado_core::prelude::*;

use crate::wire::region_of;
use crate::{Gcp, descriptor, is_name, offers};

pub(crate) const CACHE_TTL: Duration = Duration::from_hours(1);

/// The types on sale, each with its zone, in order of preference.
pub(crate) struct Catalogue {
    machine_types: Vec<(String, MachineType)>,
    accelerator_types: Vec<(String, Named)>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct MachineType {
    name: String,
    pub(crate) guest_cpus: u32,
    pub(crate) memory_mb: u32,
    #[serde(default)]
    bundled_local_ssds: LocalSsds,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct LocalSsds {
    partition_count: u32,
}

impl MachineType {
    pub(crate) fn describe(&self, mut offer: Offer) -> Offer {
        offer.cpus = Some(self.guest_cpus);
        offer.memory = Some(Size::mib(self.memory_mb.into()));
        offer
    }

    pub(crate) fn local_ssd_gib(&self) -> f64 {
        f64::from(self.bundled_local_ssds.partition_count) * 375.0
    }
}

impl Catalogue {
    /// The zones that have the offer's type and its GPU.
    pub(crate) fn zones(&self, offer: &Offer) -> Vec<(&str, &MachineType)> {
        let has_gpu = |zone: &String| {
            offers::attachment(offer).is_none_or(|gpu| {
                self.accelerator_types.iter().any(|(at, kind)| at == zone && kind.name == gpu)
            })
        };
        (self.machine_types.iter())
            .filter(|(zone, kind)| kind.name == offer.instance_type && has_gpu(zone))
            .map(|(zone, kind)| (zone.as_str(), kind))
            .collect()
    }
}

impl Gcp {
    pub(crate) async fn catalogue(&self) -> Result<Arc<Catalogue>> {
        self.catalogue.get(self.read_catalogue()).await
    }

    async fn read_catalogue(&self) -> Result<Arc<Catalogue>> {
        let all = self.config.common.all_offers(descriptor());
        let list = |operation, collection, filter: String| {
            let request = self.api.compute(operation, Method::GET, &["aggregated", collection]);
            request.query("filter", &filter)
        };
        let names = filter(all.iter().map(|offer| &*offer.instance_type));
        let machines = list("list machine types", "machineTypes", names);
        let names = filter(all.iter().filter_map(offers::attachment));
        let accelerators = list("list accelerator types", "acceleratorTypes", names);
        let (machine_types, accelerator_types) = tokio::try_join!(
            self.types(machines.needing("compute.machineTypes.list")),
            self.types(accelerators.needing("compute.acceleratorTypes.list")),
        )?;
        if machine_types.is_empty() {
            let fix = "no zone there has a GPU machine type; name regions, such as us-central1";
            let regions = self.config.regions.join(",");
            return Err(descriptor().invalid_setting("regions", &regions, fix));
        }
        Ok(Arc::new(Catalogue { machine_types, accelerator_types }))
    }

    /// Lists types by zone. An unreadable zone is skipped, and does not hide the others.
    async fn types<T: DeserializeOwned>(&self, request: Request) -> Result<Vec<(String, T)>> {
        let rank = |zone: &str| self.config.regions.iter().position(|it| it == region_of(zone));
        let mut zones = self.api.by_zone::<T>(&request).await?;
        zones.retain(|zone| rank(&zone.name).is_some());
        if let Some(zone) = zones.first().filter(|_| zones.iter().all(|it| it.items.is_none())) {
            return Err(self.api.partial(&request, &zone.name));
        }
        zones.sort_by_key(|zone| (rank(&zone.name), zone.name.clone()));
        let entries = zones.into_iter().flat_map(|zone| {
            zone.items.into_iter().flatten().map(move |item| (zone.name.clone(), item))
        });
        Ok(entries.collect())
    }
}

/// Builds a filter for `names`. A profile can add any name, so invalid ones are left out.
fn filter<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let terms = names.filter(|name| is_name(name, "-")).map(|name| format!("(name = \"{name}\")"));
    terms.collect::<Vec<_>>().join(" OR ")
}
