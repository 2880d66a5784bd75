//! The [`GpuCloud`] implementation: offers, launches, reads and releases.

mod calls;
mod image;
mod instances;
mod order;
mod prices;
mod quota;
mod volumes;
mod zones;

use std::collections::BTreeSet;

use futures_util::future::{join, try_join};
use stado_core::account::{Asset, Assets};
use stado_core::prelude::*;

use self::calls::Form;
use self::image::Image;
use self::instances::Instance;
use self::prices::PriceCache;
use self::volumes::{Volume, is_volume};
use self::zones::Zone;
use crate::vendor_api::AwsApi;
use crate::{Config, descriptor};

/// The note that stores a machine's region. Any other region would report it as missing.
const REGION: &str = "region";

/// The machines of one AWS account in one region.
#[derive(Debug)]
pub struct Aws {
    client: Client,
    config: Config,
    offers: Vec<Offer>,
    zones: Cached<Vec<Zone>>,
    image: Cached<Image>,
    prices: PriceCache,
    /// The instances that failed to start and were then released. EC2 shows them unchanged for an
    /// hour, and a caller would keep releasing one that still read as failed.
    released_failures: Mutex<BTreeSet<String>>,
}

impl Aws {
    /// Builds the adapter. This makes no call and reads no credential.
    pub fn new(config: Config, credentials: SharedCredentials) -> Result<Self> {
        let config = config.validated()?;
        let offers = config.common.all_offers(descriptor());
        Ok(Self {
            client: Client::new(descriptor(), &config.common, credentials, AwsApi)?,
            zones: Cached::new(Duration::from_mins(15)),
            image: Cached::new(Duration::from_hours(1)),
            prices: PriceCache::new(&offers),
            released_failures: Mutex::default(),
            config,
            offers,
        })
    }

    pub(crate) fn reference(id: &str, region: &str) -> MachineRef {
        MachineRef::new(id).with_note(REGION, region)
    }

    pub(crate) fn region_of<'a>(&'a self, machine: &'a MachineRef) -> &'a str {
        machine.note(REGION).unwrap_or(&self.config.region)
    }

    async fn machines(&self, filters: Form) -> Result<Vec<Machine>> {
        let region = &self.config.region;
        let instances = self.instances(filters.clone()).await?;
        let mut volumes = self.stray_volumes(filters).await?;
        // A new instance's volume is detached for a moment.
        volumes.retain(|volume| {
            instances.iter().all(|it| it.is_terminated() || it.name() != volume.name())
        });
        let machines = instances.iter().map(|instance| self.machine(instance, region));
        Ok(machines.chain(volumes.iter().map(|volume| volume.leftover(region))).collect())
    }
}

#[async_trait]
impl GpuCloud for Aws {
    fn descriptor(&self) -> &'static Descriptor {
        descriptor()
    }

    async fn offers(&self, need: &Need) -> Result<Vec<Offer>> {
        let (zones, prices) = join(self.zones(), self.prices_for(need)).await;
        let zones = zones?;
        let mut offers = Vec::new();
        for mut offer in self.offers.iter().cloned() {
            let kind = offer.instance_type.clone();
            if need.spot {
                offer.price = None;
                offer.price_date = None;
            }
            offer.quote(prices.get(&(kind.clone(), None)).copied());
            let mut selling = zones.iter().filter(|zone| zone.types.contains(&kind)).peekable();
            if selling.peek().is_none() {
                offer.stock = Stock::SoldOut;
                offers.push(offer.clone());
            }
            offers.extend(selling.map(|zone| {
                let mut offer = offer.clone();
                offer.location = Some(zone.name.clone());
                offer.quote(prices.get(&(kind.clone(), offer.location.clone())).copied());
                offer
            }));
        }
        Ok(offers)
    }

    async fn launch(&self, request: &LaunchRequest, resume: Option<&MachineRef>) -> Result<Launch> {
        request.check_single_step(descriptor(), resume)?;
        Ok(Launch::Accepted(Box::new(self.run_instance(request).await?)))
    }

    async fn get(&self, machine: &MachineRef) -> Result<Option<Machine>> {
        let region = self.region_of(machine);
        if is_volume(machine) {
            return Ok(self.volume(machine).await?.map(|volume| volume.leftover(region)));
        }
        Ok(self.instance(machine).await?.map(|instance| self.machine(&instance, region)))
    }

    async fn list(&self) -> Result<Vec<Machine>> {
        self.machines(Form::default()).await
    }

    async fn start(&self, machine: &MachineRef) -> Result<()> {
        start_by(self, machine, self.change_state(&instances::START, machine)).await
    }

    async fn stop(&self, machine: &MachineRef) -> Result<()> {
        stop_by(self, machine, self.change_state(&instances::STOP, machine)).await
    }

    async fn release(&self, machine: &MachineRef) -> Result<Release> {
        if is_volume(machine) {
            self.release_volume(machine).await
        } else {
            self.release_instance(machine).await
        }
    }

    async fn find(&self, name: &str) -> Result<Vec<Machine>> {
        let found = self.machines(Form::default().filter("tag:Name", [name])).await?;
        Ok(found.into_iter().filter(|machine| machine.name == name).collect())
    }
}

#[async_trait]
impl Assets for Aws {
    async fn assets(&self) -> Result<Vec<Asset>> {
        let (instances, volumes) =
            try_join(self.instances(Form::default()), self.volumes(Form::default())).await?;
        let existing = instances.iter().filter(|instance| !instance.is_terminated());
        Ok(existing.map(Instance::asset).chain(volumes.iter().map(Volume::asset)).collect())
    }
}
