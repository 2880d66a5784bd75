use std::sync::LazyLock;
use std::time::Duration;

use stado_core::gpu_cloud::{
    Failure, Launch, LaunchRequest, Machine, MachineRef, MachineState, Release, SshAddress,
};
use stado_core::registry::Provider;
use stado_core::{
    Descriptor, Error, ErrorKind, GpuCloud, Need, Offer, Result, Retry, async_trait, gpus,
};
use stado_sim::{Api, Instance, Order, Rejection, Status, suite};

static ACME: LazyLock<Descriptor> = LazyLock::new(|| {
    let mut acme = Descriptor::new("acme", "Acme");
    acme.offers = vec![gpus::A10.offer("small", 1)];
    acme
});

/// What to advise when a call that is safe to repeat gets no answer.
const SOON: Retry = Retry::After(Duration::from_secs(1));

struct Acme {
    api: Api,
    key: String,
}

impl Acme {
    fn error(&self, rejection: Rejection, unanswered: Retry) -> Error {
        let (kind, words) = match rejection {
            Rejection::Refused(kind, words) => (kind, words),
            _ => (ErrorKind::Unexpected, "no usable answer".to_owned()),
        };
        let retry = match kind {
            ErrorKind::Unexpected => unanswered,
            ErrorKind::RateLimited => SOON,
            _ => Retry::Never,
        };
        ACME.error(kind, words).with_retry(retry).redacting(&self.key)
    }
}

fn machine(instance: Instance) -> Machine {
    let state = match instance.status {
        // A guess at an undocumented word could put back a job that still runs.
        _ if instance.word.is_some() => MachineState::Unknown,
        Status::Booting => MachineState::Starting,
        Status::Running => MachineState::Running,
        Status::Stopped => MachineState::Stopped,
        Status::OutOfStock => MachineState::Failed(Failure::NoCapacity),
        Status::Ending => MachineState::Ending,
        Status::DiskOnly | Status::Preempted | Status::Ended => MachineState::Ended,
    };
    let word = instance.word.unwrap_or_else(|| format!("{:?}", instance.status));
    let mut machine = Machine::new(MachineRef::new(instance.id), &instance.name, state, &word);
    machine.instance_type = Some(instance.offer.instance_type);
    machine.ssh = instance.address.map(|address| SshAddress::new(address.to_string(), 22, "root"));
    machine
}

#[async_trait]
impl GpuCloud for Acme {
    fn descriptor(&self) -> &'static Descriptor {
        &ACME
    }

    async fn offers(&self, _: &Need) -> Result<Vec<Offer>> {
        self.api.offers().await.map_err(|rejection| self.error(rejection, SOON))
    }

    async fn launch(&self, request: &LaunchRequest, resume: Option<&MachineRef>) -> Result<Launch> {
        request.check_single_step(&ACME, resume)?;
        let mut order = Order::new(&request.name, &request.offer.instance_type);
        order.script = request.script.clone();
        match self.api.launch(order).await {
            Ok(instance) => Ok(request.accepted(MachineRef::new(instance.id))),
            Err(rejection) => Err(self.error(rejection, Retry::OutcomeUnknown)),
        }
    }

    async fn get(&self, reference: &MachineRef) -> Result<Option<Machine>> {
        let found = self.api.get(&reference.id).await;
        Ok(found.map_err(|rejection| self.error(rejection, SOON))?.map(machine))
    }

    async fn list(&self) -> Result<Vec<Machine>> {
        let all = self.api.list().await.map_err(|rejection| self.error(rejection, SOON))?;
        Ok(all.into_iter().map(machine).collect())
    }

    async fn release(&self, reference: &MachineRef) -> Result<Release> {
        match self.api.release(&reference.id).await {
            Ok(None) => Ok(Release::Gone),
            Ok(Some(instance)) if !instance.exists() => Ok(Release::Gone),
            Ok(Some(_)) => Ok(Release::Pending(reference.clone())),
            Err(rejection) => Err(self.error(rejection, SOON)),
        }
    }
}

#[tokio::main]
async fn main() -> Result<(), suite::Failures> {
    suite::run(&ACME, |vendor, key| {
        Provider::new(Acme { api: vendor.api(key), key: key.to_owned() })
    })
    .await
}
