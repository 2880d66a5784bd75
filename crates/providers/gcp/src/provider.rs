//! The [`GpuCloud`] implementation: offers, launches, reads and releases.

mod catalogue;
mod prices;
pub(crate) mod quota;

use stado_core::prelude::*;
use stado_core::signing;

use self::catalogue::Catalogue;
use self::prices::PriceList;
use self::quota::Quotas;
use crate::api::Api;
use crate::wire::{self, Instance, Operation, region_of};
use crate::{Config, descriptor, offers, order};

/// The notes of a reference that name its operations.
const CREATION: &str = "creation";
const DELETION: &str = "deletion";

/// The machines, quota and billing of one Google Cloud project.
#[derive(Debug)]
pub struct Gcp {
    pub(crate) api: Arc<Api>,
    pub(crate) config: Config,
    pub(crate) catalogue: Cached<Arc<Catalogue>>,
    pub(crate) quotas: Cached<Arc<Quotas>>,
    pub(crate) prices: PriceList,
}

impl Gcp {
    /// Builds the adapter. This makes no call and reads no credential.
    pub fn new(config: Config, credentials: SharedCredentials) -> Result<Self> {
        let config = config.validated()?;
        let api = Arc::new(Api::new(&config, credentials)?);
        Ok(Self {
            catalogue: Cached::new(catalogue::CACHE_TTL),
            quotas: Cached::new(quota::CACHE_TTL),
            prices: PriceList::new(api.clone(), config.regions.clone()),
            api,
            config,
        })
    }

    /// The zone of an offer, or for one that names none, the first that has its type.
    async fn zone_for(&self, offer: &Offer) -> Result<String> {
        if let Some(zone) = &offer.location {
            return Ok(zone.clone());
        }
        let first = self.catalogue().await?.zones(offer).first().map(|(zone, _)| zone.to_string());
        first.ok_or_else(|| {
            descriptor().no_capacity(format!("no zone of gcp.regions has {}", offer.instance_type))
        })
    }

    async fn insert(&self, request: &LaunchRequest) -> Result<Launch> {
        let zone = &self.zone_for(&request.offer).await?;
        let call = (self.api.compute(wire::INSERT, Method::POST, &["zones", zone, "instances"]))
            .query("requestId", &signing::derived_uuid(&[zone, &request.name]))
            .json(&order::instance(&self.config, request, zone)?)
            .needing("compute.instances.create")
            .launching();
        let machine = wire::reference(zone, &request.name);
        match self.api.client.json::<Operation>(&call).await {
            Ok(creation) => {
                self.progress(request, machine.with_note(CREATION, &creation.name), &creation).await
            }
            // No name is used twice, so an earlier try created this machine.
            Err(error) if error.code() == Some("alreadyExists") => {
                match self.read(&machine).await {
                    Ok(Some(made)) => Ok(Launch::Accepted(Box::new(made))),
                    _ => Err(error.with_retry(Retry::OutcomeUnknown)),
                }
            }
            Err(error) => Err(error),
        }
    }

    /// A machine whose creation is going to fail can be seen for a while, so only the end of the
    /// operation counts.
    async fn progress(
        &self,
        request: &LaunchRequest,
        machine: MachineRef,
        creation: &Operation,
    ) -> Result<Launch> {
        if let Some(failure) = creation.failure(wire::INSERT, &self.api.client) {
            return Err(failure);
        }
        if !creation.is_done() {
            return Ok(Launch::Pending(machine));
        }
        // This read only gets the address sooner than the next list would.
        Ok(match self.read(&machine).await {
            Ok(Some(made)) => Launch::Accepted(Box::new(made)),
            _ => request.accepted(machine),
        })
    }

    async fn read(&self, machine: &MachineRef) -> Result<Option<Machine>> {
        let (zone, name) = zone_and_name(machine)?;
        let request =
            self.api.compute(wire::READ, Method::GET, &["zones", zone, "instances", name]);
        let request = request.needing("compute.instances.get");
        let found = self.api.client.json_if_found::<Instance>(&request).await?;
        Ok(found.map(|instance| instance.into_machine(zone)))
    }

    /// Reads the operation that `note` names. Returns `None` if there is none or it has expired.
    async fn operation(&self, machine: &MachineRef, note: &str) -> Result<Option<Operation>> {
        let Some(name) = machine.note(note) else { return Ok(None) };
        let path = ["zones", zone_and_name(machine)?.0, "operations", name];
        let request = self.api.compute(wire::READ_OPERATION, Method::GET, &path);
        self.api.client.json_if_found(&request.needing("compute.zoneOperations.get")).await
    }

    fn action(&self, title: &'static str, machine: &MachineRef, verb: &str) -> Result<Request> {
        let (zone, name) = zone_and_name(machine)?;
        (self.api.compute(title, Method::POST, &["zones", zone, "instances", name, verb]))
            // Google returns 411 for a POST that states no length.
            .with_header(descriptor(), "content-length", "0")
    }

    /// Starts an operation, and does not wait for it to end.
    async fn begin(&self, request: Request) -> Result<()> {
        let operation: Operation = self.api.client.json(&request).await?;
        operation.failure(request.operation(), &self.api.client).map_or(Ok(()), Err)
    }

    async fn delete(&self, machine: &MachineRef) -> Result<Option<Operation>> {
        let (zone, name) = zone_and_name(machine)?;
        let path = ["zones", zone, "instances", name];
        let request = self.api.compute(wire::DELETE, Method::DELETE, &path);
        self.api.client.json_if_found(&request.needing("compute.instances.delete")).await
    }
}

#[async_trait]
impl GpuCloud for Gcp {
    fn descriptor(&self) -> &'static Descriptor {
        descriptor()
    }

    async fn offers(&self, need: &Need) -> Result<Vec<Offer>> {
        let (catalogue, quotas, rates) =
            tokio::join!(self.catalogue(), self.quotas(), self.prices.if_ready());
        let catalogue = catalogue?;
        let quotas = quotas?;
        let mut placed = Vec::new();
        for mut offer in self.config.common.all_offers(descriptor()) {
            if need.spot {
                offer = offers::as_spot(offer);
            }
            let spot = need.spot || offer.spot_only;
            let mut zones = catalogue.zones(&offer);
            let is_allowed = |zone| quotas.may_allow(&offer, spot, region_of(zone));
            // Keep a type that no region allows, so that it is reported as out of quota, not stock.
            if zones.iter().any(|(zone, _)| is_allowed(zone)) {
                zones.retain(|(zone, _)| is_allowed(zone));
            }
            for (zone, machine_type) in &zones {
                let mut offer = machine_type.describe(offer.clone());
                offer.location = Some((*zone).to_owned());
                if let Some(rates) = &rates {
                    offer.quote(rates.price(&offer, machine_type, region_of(zone), spot));
                }
                placed.push(offer);
            }
            if zones.is_empty() {
                offer.stock = Stock::SoldOut;
                placed.push(offer);
            }
        }
        Ok(placed)
    }

    async fn launch(&self, request: &LaunchRequest, resume: Option<&MachineRef>) -> Result<Launch> {
        request.check(descriptor())?;
        let Some(machine) = resume else { return self.insert(request).await };
        if let Some(creation) = self.operation(machine, CREATION).await? {
            return self.progress(request, machine.clone(), &creation).await;
        }
        let made = self.read(machine).await?.ok_or_else(|| {
            let problem = format!("neither {} nor the operation to create it exists", machine.id);
            descriptor().unexpected(problem)
        })?;
        Ok(Launch::Accepted(Box::new(made)))
    }

    async fn get(&self, machine: &MachineRef) -> Result<Option<Machine>> {
        // Read first: a 404 proves nothing unless the creation had ended before it.
        let creation = self.operation(machine, CREATION).await;
        if let Some(found) = self.read(machine).await? {
            return Ok(Some(found));
        }
        let (_, name) = zone_and_name(machine)?;
        let in_progress = creation?.filter(|creation| !creation.is_done());
        Ok(in_progress.map(|_| Machine::new(machine.clone(), name, MachineState::Starting, "")))
    }

    async fn list(&self) -> Result<Vec<Machine>> {
        let request = self.api.compute("list instances", Method::GET, &["aggregated", "instances"]);
        let request = request.needing("compute.instances.list");
        let mut machines = Vec::new();
        for zone in self.api.by_zone::<Instance>(&request).await? {
            let instances = zone.items.ok_or_else(|| self.api.partial(&request, &zone.name))?;
            machines.extend(instances.into_iter().map(|it| it.into_machine(&zone.name)));
        }
        Ok(machines)
    }

    async fn start(&self, machine: &MachineRef) -> Result<()> {
        let request = self.action(wire::START, machine, "start")?;
        start_by(self, machine, self.begin(request.needing("compute.instances.start"))).await
    }

    async fn stop(&self, machine: &MachineRef) -> Result<()> {
        let request = (self.action(wire::STOP, machine, "stop")?)
            // Google stops a machine with local SSDs only if told what to do with them.
            .query("discardLocalSsd", "true")
            .needing("compute.instances.stop");
        stop_by(self, machine, self.begin(request)).await
    }

    async fn release(&self, machine: &MachineRef) -> Result<Release> {
        // An operation that cannot be read must not keep a machine from being deleted.
        let earlier = self.operation(machine, DELETION).await.ok().flatten();
        if earlier.as_ref().is_some_and(|deletion| !deletion.is_done()) {
            return Ok(Release::Pending(machine.clone()));
        }
        let creation = self.operation(machine, CREATION).await;
        let mut next = machine.clone();
        if matches!(&creation, Ok(Some(creation)) if creation.is_done()) {
            next.notes.remove(CREATION);
        }
        match self.delete(machine).await {
            Ok(Some(deletion)) => {
                // The machine exists, so an unreadable creation no longer matters.
                next.notes.remove(CREATION);
                let mut tries = earlier.iter().chain([&deletion]);
                let failure = tries.find_map(|it| it.failure(wire::DELETE, &self.api.client));
                failure.map_or(Ok(Release::Pending(next.with_note(DELETION, &deletion.name))), Err)
            }
            // A running creation may still make the machine, and an ended one proves the account.
            Ok(None) => Ok(creation?.map_or(Release::Gone, |_| Release::Pending(next))),
            Err(error) if error.code() == Some("resourceNotReady") => Ok(Release::Pending(next)),
            Err(error) => Err(error),
        }
    }
}

fn zone_and_name(machine: &MachineRef) -> Result<(&str, &str)> {
    machine.id.split_once('/').ok_or_else(|| {
        let problem =
            format!("`{}` names no machine; write its zone, a slash and its name", machine.id);
        descriptor().invalid_config(problem)
    })
}
