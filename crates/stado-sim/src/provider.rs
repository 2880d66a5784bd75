//! An in-memory adapter for the simulated vendor.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use stado_core::container::{self, Entrance};
use stado_core::credential::{Credential, CredentialSource};
use stado_core::descriptor::Boots;
use stado_core::gpu_cloud::{
    Failure, Launch, LaunchRequest, Machine, MachineRef, MachineState, Release, SshAddress,
};
use stado_core::{Descriptor, Error, ErrorKind, GpuCloud, Need, Offer, Result, Retry};

use crate::{Api, Container, Instance, Operation, Order, Rejection, Status, Vendor};

const RETRY_SOON: Retry = Retry::After(Duration::from_secs(1));

/// An adapter for a [`Vendor`] in memory. It neither paces nor repeats a call, so it needs no
/// runtime and no timer.
#[derive(Clone)]
pub struct SimProvider {
    descriptor: &'static Descriptor,
    vendor: Vendor,
    credentials: Arc<dyn CredentialSource>,
}

impl SimProvider {
    /// Calls `vendor` with `key`, and claims to be what `descriptor` describes.
    pub fn new(descriptor: &'static Descriptor, vendor: &Vendor, key: &str) -> Self {
        let fields = descriptor.credential_fields.iter();
        let credential = fields.fold(Credential::new("the simulation"), |credential, field| {
            credential.with_field(field, key)
        });
        Self::with_credentials(descriptor, vendor, Arc::new(credential))
    }

    /// Reads `credentials` before each call. The key is the descriptor's first credential field.
    pub fn with_credentials(
        descriptor: &'static Descriptor,
        vendor: &Vendor,
        credentials: Arc<dyn CredentialSource>,
    ) -> Self {
        Self { descriptor, vendor: vendor.clone(), credentials }
    }

    async fn call<T, F>(&self, operation: Operation, call: impl FnOnce(Api) -> F) -> Result<T>
    where
        F: Future<Output = Result<T, Rejection>>,
    {
        let credential = self.credentials.credential(self.descriptor).await?;
        let key = self.descriptor.credential_fields.first().map_or("", |f| credential.expose(f));
        let response = call(self.vendor.api(key)).await;
        response.map_err(|rejection| self.error(operation, rejection).redacting(key))
    }

    fn order(&self, request: &LaunchRequest) -> Order {
        let mut order = Order::new(&request.name, &request.offer.instance_type);
        order.spot = request.spot;
        order.script = request.script.clone();
        if self.descriptor.boots == Boots::Container {
            let script = container::script(request, Entrance::Tcp);
            let command = vec!["sh".into(), "-c".into(), script.clone()];
            let mut container = Container::new(request.image.as_deref().unwrap_or("any"), command);
            container.login = (request.registry_login.as_ref())
                .map(|login| (login.expose("username").into(), login.expose("password").into()));
            order.script = Some(script);
            order.container = Some(container);
        }
        order
    }

    fn error(&self, operation: Operation, rejection: Rejection) -> Error {
        use ErrorKind::{RateLimited, Unexpected};
        let unanswered =
            if operation == Operation::Launch { Retry::OutcomeUnknown } else { RETRY_SOON };
        let (kind, summary, retry) = match &rejection {
            Rejection::Refused(Unexpected, summary) => (Unexpected, &**summary, unanswered),
            Rejection::Refused(RateLimited, summary) => (RateLimited, &**summary, RETRY_SOON),
            Rejection::Refused(kind, summary) => (*kind, &**summary, Retry::Never),
            Rejection::Unreachable => (Unexpected, "the connection was refused", RETRY_SOON),
            Rejection::Lost => (Unexpected, "the connection dropped", unanswered),
            Rejection::Garbled => (Unexpected, "the answer could not be read", unanswered),
        };
        let operation = format!("{operation:?}").to_lowercase();
        Error::new(self.descriptor, kind, format!("{operation}: {summary}")).with_retry(retry)
    }
}

#[async_trait]
impl GpuCloud for SimProvider {
    fn descriptor(&self) -> &'static Descriptor {
        self.descriptor
    }

    async fn offers(&self, _: &Need) -> Result<Vec<Offer>> {
        self.call(Operation::Offers, |api| async move { api.offers().await }).await
    }

    async fn launch(&self, request: &LaunchRequest, resume: Option<&MachineRef>) -> Result<Launch> {
        request.check(self.descriptor)?;
        let instance = if let Some(MachineRef { id, .. }) = resume {
            self.call(Operation::Resume, |api| async move { api.resume(id).await }).await?
        } else {
            let order = self.order(request);
            let password = request.registry_login.as_ref().map_or("", |it| it.expose("password"));
            let launched =
                self.call(Operation::Launch, |api| async move { api.launch(order).await });
            launched.await.map_err(|error| error.redacting(password))?
        };
        Ok(match instance.status {
            Status::DiskOnly => Launch::Pending(MachineRef::new(instance.id)),
            _ => Launch::Accepted(Box::new(machine(instance))),
        })
    }

    async fn get(&self, reference: &MachineRef) -> Result<Option<Machine>> {
        let found = self.call(Operation::Get, |api| async move { api.get(&reference.id).await });
        Ok(found.await?.map(machine))
    }

    async fn list(&self) -> Result<Vec<Machine>> {
        let instances = self.call(Operation::List, |api| async move { api.list().await }).await?;
        Ok(instances.into_iter().map(machine).collect())
    }

    async fn release(&self, reference: &MachineRef) -> Result<Release> {
        let known =
            self.call(Operation::Release, |api| async move { api.release(&reference.id).await });
        Ok(known.await?.map_or(Release::Gone, |_| Release::Pending(reference.clone())))
    }

    async fn start(&self, reference: &MachineRef) -> Result<()> {
        self.call(Operation::Start, |api| async move { api.start(&reference.id).await }).await?;
        Ok(())
    }

    async fn stop(&self, reference: &MachineRef) -> Result<()> {
        self.call(Operation::Stop, |api| async move { api.stop(&reference.id).await }).await?;
        Ok(())
    }

    async fn boot_log(&self, reference: &MachineRef) -> Result<String> {
        if self.descriptor.boots != Boots::Container {
            return Ok(String::new());
        }
        let found = self.call(Operation::Get, |api| async move { api.get(&reference.id).await });
        Ok(found.await?.map(|instance| instance.log).unwrap_or_default())
    }
}

fn machine(instance: Instance) -> Machine {
    let (state, state_name) = match (&instance.word, instance.status) {
        (Some(state_name), _) => (MachineState::Unknown, state_name.as_str()),
        (_, Status::Booting) => (MachineState::Starting, "booting"),
        (_, Status::Running) => (MachineState::Running, "running"),
        (_, Status::Stopped) => (MachineState::Stopped, "stopped"),
        (_, Status::OutOfStock) => (MachineState::Failed(Failure::NoCapacity), "out-of-stock"),
        (_, Status::Ending) => (MachineState::Ending, "ending"),
        (_, Status::Preempted) => (MachineState::Ended, "preempted"),
        (_, Status::Ended) => (MachineState::Ended, "ended"),
        // A vendor cannot tell a disk that awaits its machine from one that has lost it.
        (_, Status::DiskOnly) => (MachineState::Ended, "disk-only"),
    };
    let mut machine =
        Machine::new(MachineRef::new(&instance.id), &instance.name, state, state_name);
    machine.price = instance.offer.price;
    machine.traffic_cost = instance.traffic_cost;
    machine.instance_type = Some(instance.offer.instance_type);
    machine.created_at = Some(instance.launched_at);
    machine.ssh =
        (instance.address).map(|address| SshAddress::new(address.to_string(), 22, "root"));
    machine
}
