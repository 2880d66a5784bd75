//! The fields of RunPod's answers that we use, its state words and its refusals.

use async_trait::async_trait;
use serde::Deserialize;
use stado_core::client::{Refusal, Request, Response, VendorApi};
use stado_core::credential::Credential;
use stado_core::gpu_cloud::{Failure, Machine, MachineRef, MachineState, SshAddress};
use stado_core::wire::lenient;
use stado_core::{ErrorKind, Money, Offer, Result, Size, Stock};

use crate::{CloudType, descriptor, logins, offers};

pub(crate) const LAUNCH: &str = "create pod";
pub(crate) const READ: &str = "read pod";
pub(crate) const DELETE: &str = "delete pod";
pub(crate) const READ_LOG: &str = "read pod log";
pub(crate) const STORE_LOGIN: &str = "store registry login";
pub(crate) const READ_LOGIN: &str = "read registry login";
pub(crate) const DELETE_LOGIN: &str = "delete registry login";

/// A stock-out has the status of any broken rule, and only these words tell it apart.
const NO_CAPACITY: [&str; 6] = [
    "no longer any instances available",
    "no instances available",
    "resources to deploy your pod",
    "insufficient capacity",
    "no available machine",
    "out of stock",
];

#[derive(Deserialize)]
pub(crate) struct PodPage {
    pub(crate) pods: Vec<Pod>,
    pub(crate) pagination: Option<Pagination>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Pagination {
    pub(crate) has_next_page: bool,
    pub(crate) next_cursor: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Pod {
    id: String,
    name: Option<String>,
    status: Option<String>,
    gpu: Option<PodGpu>,
    cost: Option<f64>,
    created_at: Option<String>,
    registry: Option<String>,
    runtime: Option<Runtime>,
    ssh: Option<Ssh>,
}

#[derive(Deserialize)]
struct PodGpu {
    id: Option<String>,
    count: Option<u32>,
}

#[derive(Deserialize)]
struct Runtime {
    ports: Option<Vec<Port>>,
}

#[derive(Deserialize)]
struct Port {
    private: Option<u16>,
    public: Option<u16>,
    ip: Option<String>,
}

#[derive(Deserialize)]
struct Ssh {
    direct: Option<Direct>,
}

#[derive(Deserialize)]
struct Direct {
    host: Option<String>,
    port: Option<u16>,
}

impl Pod {
    pub(crate) fn into_machine(self) -> Machine {
        let (name, word) = (self.name.unwrap_or_default(), self.status.unwrap_or_default());
        let mut reference = MachineRef::new(self.id);
        if let Some(login) = self.registry.filter(|login| !login.is_empty()) {
            reference = reference.with_note(logins::NOTE, login);
        }
        let mut machine = Machine::new(reference, &name, state(&word), &word);
        machine.instance_type =
            self.gpu.and_then(|gpu| Some(offers::instance_type(&gpu.id?, gpu.count.unwrap_or(1))));
        machine.price = self.cost.and_then(price);
        machine.created_at = self.created_at.and_then(|time| time.parse().ok());
        let direct = self.ssh.and_then(|ssh| ssh.direct).map(|direct| (direct.host, direct.port));
        let ports = self.runtime.and_then(|runtime| runtime.ports).into_iter().flatten();
        let mapped = ports.filter(|port| port.private == Some(22)).map(|it| (it.ip, it.public));
        machine.ssh = direct.into_iter().chain(mapped).find_map(|(host, port)| {
            let (host, port) = (host.filter(|host| !host.is_empty())?, port?);
            Some(SshAddress::new(host, port, descriptor().ssh_user))
        });
        machine
    }
}

fn state(word: &str) -> MachineState {
    match word {
        "PROVISIONING" | "STARTING" => MachineState::Starting,
        "RUNNING" => MachineState::Running,
        "EXITED" => MachineState::Stopped,
        "ERROR" => MachineState::Failed(Failure::Other("RunPod reports the pod as ERROR".into())),
        "TERMINATED" => MachineState::Ended,
        _ => MachineState::Unknown,
    }
}

/// Zero stands for no price: that of a stopped pod, or of a GPU that is not sold.
fn price(dollars: f64) -> Option<Money> {
    Money::dollars(dollars).filter(|price| *price > Money::ZERO)
}

#[derive(Deserialize)]
pub(crate) struct Catalogue {
    pub(crate) gpus: Vec<GpuType>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct GpuType {
    pub(crate) id: String,
    #[serde(flatten)]
    sold: ByCloud<bool>,
    price: Option<ByCloud<f64>>,
    max_count: Option<ByCloud<u32>>,
    availability: Option<String>,
    /// For each GPU, the least that any host gives.
    #[serde(default, deserialize_with = "lenient")]
    min_vcpu_count: Option<u32>,
    #[serde(default, deserialize_with = "lenient", rename = "minRam")]
    min_memory_gb: Option<u32>,
}

#[derive(Deserialize, Clone, Copy)]
struct ByCloud<T> {
    secure: Option<T>,
    community: Option<T>,
}

impl<T> ByCloud<T> {
    fn at(self, cloud: CloudType) -> Option<T> {
        match cloud {
            CloudType::Secure => self.secure,
            CloudType::Community => self.community,
        }
    }
}

impl GpuType {
    /// Gives `offer` its size, price and stock. The availability is that of `count` GPUs.
    pub(crate) fn quote(&self, offer: &mut Offer, cloud: CloudType, count: u32) {
        let in_all = |each: Option<u32>| {
            each.filter(|each| *each > 0).map(|each| each.saturating_mul(offer.gpus))
        };
        let (cpus, memory_gb) = (in_all(self.min_vcpu_count), in_all(self.min_memory_gb));
        offer.cpus = offer.cpus.or(cpus);
        offer.memory = offer.memory.or(memory_gb.map(|gb| Size::gib(gb.into())));
        let most = self.max_count.and_then(|most| most.at(cloud));
        if self.sold.at(cloud) == Some(false) || most.is_some_and(|most| most < offer.gpus) {
            offer.stock = Stock::SoldOut;
            return;
        }
        offer.stock = match self.availability.as_deref() {
            Some("NONE") if offer.gpus >= count => Stock::SoldOut,
            Some("LOW" | "MEDIUM" | "HIGH") if offer.gpus <= count => Stock::Available,
            _ => Stock::Unknown,
        };
        let each = self.price.and_then(|price| price.at(cloud));
        offer.quote(each.and_then(|each| price(each * f64::from(offer.gpus))));
    }
}

/// The lines in a stream of server-sent events, which may be cut anywhere.
pub(crate) fn log_lines(events: &str) -> String {
    #[derive(Deserialize)]
    struct Event {
        line: String,
    }
    let data = events.lines().filter_map(|line| line.strip_prefix("data:"));
    let events = data.filter_map(|data| serde_json::from_str::<Event>(data).ok());
    events.map(|event| format!("{}\n", event.line.trim_end())).collect()
}

#[derive(Deserialize)]
struct Problem {
    title: String,
    detail: Option<String>,
    errors: Option<Vec<String>>,
}

pub(crate) struct RunPodApi;

#[async_trait]
impl VendorApi for RunPodApi {
    async fn authorize(&self, request: &mut Request, credential: &Credential) -> Result<()> {
        request.set_bearer(descriptor(), credential.expose("api_key"))
    }

    fn classify(&self, request: &Request, response: &Response) -> Refusal {
        // What a proxy answers says nothing of the key or the pod, whatever its status.
        let Some(Problem { title, detail, errors }) = response.json() else {
            let words = format!("the answer is not from RunPod's API: {}", response.text());
            return Refusal::new(ErrorKind::Unexpected, words);
        };
        let words = [detail.unwrap_or(title)].into_iter().chain(errors.unwrap_or_default());
        let words = words.collect::<Vec<_>>().join("; ");
        let sold_out = NO_CAPACITY.iter().any(|part| words.to_lowercase().contains(part));
        let kind = match (response.status(), request.operation()) {
            (400, LAUNCH) if sold_out => ErrorKind::NoCapacity,
            (400 | 422, LAUNCH | STORE_LOGIN) => ErrorKind::InvalidConfig,
            (403, LAUNCH) => {
                let advice = "the account may not use this GPU, or the key may not create pods";
                return Refusal::new(ErrorKind::QuotaExceeded, format!("{advice}: {words}"));
            }
            (401 | 403, _) => ErrorKind::CredentialRefused,
            (402, _) => ErrorKind::NoCredit,
            (404, READ | DELETE | READ_LOG | READ_LOGIN | DELETE_LOGIN) => ErrorKind::NotFound,
            _ => ErrorKind::Unexpected,
        };
        Refusal::new(kind, words)
    }
}
