//! The [`GpuCloud`] implementation: offers, launches, reads and releases.

mod inventory;

use stado_core::prelude::*;

use self::inventory::{ADDRESS, leftover};
use crate::arm::{Arm, COMPUTE_VERSION, Progress};
use crate::prices::Prices;
use crate::vendor_api::DELETE;
use crate::wire::Vm;
use crate::{Config, descriptor, order};

const CREATE: &str = "create virtual machine";

/// The notes that store the link to an operation.
const CREATION: &str = "creation";
const DELETION: &str = "deletion";

/// The machines of one Azure resource group. A machine's id is its name.
#[derive(Debug)]
pub struct Azure {
    pub(crate) arm: Arm,
    pub(crate) config: Config,
    pub(crate) prices: Arc<Prices>,
}

impl Azure {
    /// Builds the adapter. This makes no call and reads no credential.
    pub fn new(config: Config, credentials: SharedCredentials) -> Result<Self> {
        let config = config.validated()?;
        let arm = Arm::new(&config.common, credentials)?;
        let prices = Prices::new(&config.common)?;
        Ok(Self { arm, config, prices: Arc::new(prices) })
    }

    async fn create(&self, request: &LaunchRequest) -> Result<Launch> {
        let id = self.vm_id(&request.name);
        let mut body =
            order::body(&self.config, request, self.deallocation_program(&request.name))?;
        let (call, response) = loop {
            let call = (self.arm.request(CREATE, Method::PUT, &id, COMPUTE_VERSION))
                .json(&body)
                .needing("Microsoft.Compute/virtualMachines/write")
                .launching();
            let error = match self.arm.client.send(&call).await {
                Ok(response) => break (call, response),
                Err(error) => error,
            };
            if error.retry() != Retry::Never || !order::remove_refused(&mut body, &error) {
                return Err(error);
            }
            tracing::warn!(machine = request.name, "ordering it without what was refused: {error}");
        };
        self.arm.client.decode::<Vm>(&call, &response)?;
        let operation = self.arm.operation_of(&response);
        Ok(Launch::Pending(reference_with(&request.name, CREATION, operation)))
    }

    /// A launch is accepted once its machine has a host. The operation continues until the guest
    /// reports in, and a failure in that time shows in the machine's state.
    async fn follow(&self, request: &LaunchRequest, pending: &MachineRef) -> Result<Launch> {
        let is_running = match self.arm.progress(CREATE, pending.note(CREATION)).await? {
            Progress::Failed(error) => return Err(error),
            Progress::Running => true,
            Progress::Succeeded | Progress::Unknown => false,
        };
        let vm = self.vm(&pending.id).await?;
        if is_running && !vm.as_ref().is_some_and(Vm::is_allocated) {
            return Ok(Launch::Pending(pending.clone()));
        }
        let Some(vm) = vm else { return Ok(request.accepted(pending.clone())) };
        self.grant_self_stop(&vm).await;
        let mut machine = vm.to_machine(&[], &self.config.vm_username);
        machine.reference = pending.clone();
        Ok(Launch::Accepted(Box::new(machine)))
    }

    async fn describe(&self, vm: &Vm) -> Result<Machine> {
        Ok(vm.to_machine(&self.parts(&ADDRESS).await?, &self.config.vm_username))
    }

    /// The next step of a release in which no deletion of ours is in progress.
    async fn delete_next(&self, machine: &MachineRef) -> Result<Release> {
        let name = &machine.id;
        let call = self.arm.request(DELETE, Method::DELETE, &self.vm_id(name), COMPUTE_VERSION);
        let call = call.needing("Microsoft.Compute/virtualMachines/delete");
        match self.vm(name).await {
            Ok(None) => {}
            Ok(Some(vm)) if vm.state().0 == MachineState::Ending => {
                return Ok(Release::Pending(MachineRef::new(name)));
            }
            Ok(Some(_)) => return self.delete(name, call).await,
            // A failed read must not block the call that stops the bill. Azure also accepts the
            // deletion of a missing machine, so success proves nothing.
            Err(error) => return self.delete(name, call).await.and(Err(error)),
        }
        let creation = self.arm.progress(CREATE, machine.note(CREATION)).await?;
        if let Progress::Running = creation {
            let problem = format!("{name} is still being created, and cannot be deleted yet");
            return Err(descriptor().not_yet(problem));
        }
        match self.first_part(name).await? {
            Some((kind, part)) if !part.is_being_deleted() => {
                let id = self.collection(kind).join(&[&part.name]);
                let call = self.arm.request(DELETE, Method::DELETE, &id, kind.version);
                self.delete(name, call.needing(kind.delete_permission)).await
            }
            None if !matches!(creation, Progress::Failed(_)) => {
                self.revoke_self_stop(name).await?;
                Ok(Release::Gone)
            }
            _ => Ok(Release::Pending(MachineRef::new(name))),
        }
    }

    async fn delete(&self, name: &str, call: Request) -> Result<Release> {
        let response = match self.arm.client.send_if_found(&call).await {
            // An interface is kept for its machine for three minutes.
            Err(error) if matches!(error.code(), Some("NicReservedForAnotherVm" | "NicInUse")) => {
                None
            }
            response => response?,
        };
        let operation = response.as_ref().and_then(|response| self.arm.operation_of(response));
        Ok(Release::Pending(reference_with(name, DELETION, operation)))
    }
}

#[async_trait]
impl GpuCloud for Azure {
    fn descriptor(&self) -> &'static Descriptor {
        descriptor()
    }

    async fn offers(&self, need: &Need) -> Result<Vec<Offer>> {
        let prices = self.prices.best_effort().await;
        let mut offers = Vec::new();
        for size in self.config.common.all_offers(descriptor()) {
            for location in &self.config.locations {
                let mut offer = size.clone();
                offer.location = Some(location.clone());
                if need.spot {
                    offer.price = None;
                    offer.price_date = None;
                }
                prices.quote(&mut offer, location, need.spot);
                offers.push(offer);
            }
        }
        Ok(offers)
    }

    async fn launch(&self, request: &LaunchRequest, resume: Option<&MachineRef>) -> Result<Launch> {
        request.check(descriptor())?;
        match resume {
            None => self.create(request).await,
            Some(pending) => self.follow(request, pending).await,
        }
    }

    async fn get(&self, machine: &MachineRef) -> Result<Option<Machine>> {
        let Some(vm) = self.vm(&machine.id).await? else { return Ok(None) };
        self.describe(&vm).await.map(Some)
    }

    async fn list(&self) -> Result<Vec<Machine>> {
        self.machines().await
    }

    async fn find(&self, name: &str) -> Result<Vec<Machine>> {
        if let Some(vm) = self.vm(name).await? {
            // A launch whose response was lost has not granted the role yet.
            self.grant_self_stop(&vm).await;
            return Ok(vec![self.describe(&vm).await?]);
        }
        let loose = self.first_part(name).await?.filter(|(_, part)| !part.is_attached());
        Ok(Vec::from_iter(loose.map(|_| leftover(name))))
    }

    async fn start(&self, machine: &MachineRef) -> Result<()> {
        start_by(self, machine, self.restart(&machine.id)).await
    }

    async fn stop(&self, machine: &MachineRef) -> Result<()> {
        let deallocate = self.deallocate(&machine.id);
        match self.get(machine).await? {
            // A machine that is only powered off reads as stopped too, and is billed in full.
            Some(found) if matches!(&*found.word.to_lowercase(), "stopping" | "stopped") => {
                deallocate.await
            }
            _ => stop_by(self, machine, deallocate).await,
        }
    }

    async fn release(&self, machine: &MachineRef) -> Result<Release> {
        let failure = match self.arm.progress(DELETE, machine.note(DELETION)).await {
            Ok(Progress::Running) => return Ok(Release::Pending(machine.clone())),
            Ok(Progress::Failed(error)) => Some(error),
            Ok(Progress::Succeeded | Progress::Unknown) | Err(_) => None,
        };
        match (self.delete_next(machine).await?, failure) {
            // The deletion was sent again, but one that keeps failing must be reported.
            (Release::Pending(next), Some(error)) if next.note(DELETION).is_some() => Err(error),
            (release, _) => Ok(release),
        }
    }
}

fn reference_with(name: &str, note: &str, operation: Option<&str>) -> MachineRef {
    let mut reference = MachineRef::new(name);
    reference.notes.extend(operation.map(|link| (note.to_owned(), link.to_owned())));
    reference
}
