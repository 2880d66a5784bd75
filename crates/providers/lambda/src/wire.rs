//! The fields of Lambda's answers that we use, its state words and its refusals.

use async_trait::async_trait;
use serde::Deserialize;
use stado_core::client::{Refusal, Request, Response, VendorApi};
use stado_core::credential::Credential;
use stado_core::gpu_cloud::{Machine, MachineRef, MachineState, SshAddress};
use stado_core::wire::lenient;
use stado_core::{Arch, ErrorKind, Money, Offer, Result, Size, Stock};

use crate::descriptor;

pub(crate) const LAUNCH: &str = "launch instance";
pub(crate) const READ: &str = "read instance";
pub(crate) const TERMINATE: &str = "terminate instance";

/// Lambda keeps no creation time, so a tag does.
pub(crate) const LAUNCHED_AT_TAG: &str = "stado-launched-at";

#[derive(Deserialize)]
pub(crate) struct Answer<T> {
    pub(crate) data: T,
    pub(crate) page_token: Option<String>,
}

#[derive(Deserialize)]
pub(crate) struct Launched {
    pub(crate) instance_ids: Vec<String>,
}

#[derive(Deserialize)]
pub(crate) struct Instance {
    id: String,
    name: Option<String>,
    status: Option<String>,
    ip: Option<String>,
    instance_type: Option<InstanceType>,
    tags: Option<Vec<Tag>>,
}

#[derive(Deserialize)]
struct Tag {
    key: String,
    value: Option<String>,
}

#[derive(Deserialize, Default)]
struct InstanceType {
    name: Option<String>,
    price_cents_per_hour: Option<u64>,
    architecture: Option<String>,
    specs: Option<Specs>,
}

#[derive(Deserialize)]
struct Specs {
    vcpus: Option<u32>,
    memory_gib: Option<u64>,
    storage_gib: Option<u64>,
}

#[derive(Deserialize)]
pub(crate) struct CatalogueEntry {
    instance_type: InstanceType,
    regions_with_capacity_available: Vec<Region>,
}

#[derive(Deserialize)]
pub(crate) struct Region {
    pub(crate) name: String,
    #[serde(default, deserialize_with = "lenient")]
    pub(crate) description: String,
}

impl Instance {
    pub(crate) fn into_machine(self) -> Machine {
        let (name, word) = (self.name.unwrap_or_default(), self.status.unwrap_or_default());
        let mut machine = Machine::new(MachineRef::new(self.id), &name, state(&word), &word);
        let instance_type = self.instance_type.unwrap_or_default();
        machine.instance_type = instance_type.name;
        machine.price = instance_type.price_cents_per_hour.map(Money::cents);
        let launched = self.tags.into_iter().flatten().find(|tag| tag.key == LAUNCHED_AT_TAG);
        machine.created_at = launched.and_then(|tag| tag.value?.parse().ok());
        let host = self.ip.filter(|ip| !ip.is_empty());
        machine.ssh = host.map(|host| SshAddress::new(host, 22, descriptor().ssh_user));
        machine
    }
}

fn state(word: &str) -> MachineState {
    match word {
        "booting" => MachineState::Starting,
        // An unhealthy instance bills and may recover; whether its agent answers decides.
        "active" | "unhealthy" => MachineState::Running,
        "terminating" => MachineState::Ending,
        "terminated" | "preempted" => MachineState::Ended,
        _ => MachineState::Unknown,
    }
}

impl CatalogueEntry {
    pub(crate) fn in_stock(&self, region: &str) -> bool {
        self.regions_with_capacity_available.iter().any(|stocked| stocked.name == region)
    }

    /// Replaces what was declared of `offer` with what this entry says.
    pub(crate) fn quote(&self, offer: &mut Offer, region: &str) {
        offer.stock = if self.in_stock(region) { Stock::Available } else { Stock::SoldOut };
        offer.quote(self.instance_type.price_cents_per_hour.map(Money::cents));
        if self.instance_type.architecture.as_deref() == Some("arm64") {
            offer.arch = Arch::Aarch64;
        }
        if let Some(specs) = &self.instance_type.specs {
            offer.cpus = specs.vcpus.or(offer.cpus);
            offer.memory = specs.memory_gib.map(Size::gib).or(offer.memory);
            offer.disk = specs.storage_gib.map(Size::gib).or(offer.disk);
        }
    }
}

#[derive(Deserialize)]
struct Failure {
    error: Problem,
}

#[derive(Deserialize)]
struct Problem {
    code: String,
    message: Option<String>,
}

pub(crate) struct LambdaApi;

#[async_trait]
impl VendorApi for LambdaApi {
    async fn authorize(&self, request: &mut Request, credential: &Credential) -> Result<()> {
        request.set_bearer(descriptor(), credential.expose("api_key"))
    }

    fn classify(&self, request: &Request, response: &Response) -> Refusal {
        // The edge in front of the API answers without the envelope, and says nothing of the key
        // or the machine, whatever its status.
        let Some(Failure { error: Problem { code, message } }) = response.json() else {
            let words = format!("the answer is not from Lambda's API: {}", response.text());
            return Refusal::new(ErrorKind::Unexpected, words);
        };
        let message = message.unwrap_or_default();
        let words = format!("{message} ({code})");
        let kind = match (code.as_str(), request.operation()) {
            ("global/invalid-api-key" | "global/forbidden", _) => ErrorKind::CredentialRefused,
            ("global/account-inactive" | "global/invalid-address", _) => ErrorKind::NoCredit,
            ("global/quota-exceeded", _) => ErrorKind::QuotaExceeded,
            ("global/rate-limited", _) => ErrorKind::RateLimited,
            ("instance-operations/launch/insufficient-capacity", _) => ErrorKind::NoCapacity,
            ("global/object-does-not-exist", READ | TERMINATE) if response.status() == 404 => {
                ErrorKind::NotFound
            }
            ("global/object-does-not-exist" | "global/invalid-parameters", LAUNCH) => {
                let words = format!("check {}: {words}", suspect_settings(&message));
                return Refusal::new(ErrorKind::InvalidConfig, words);
            }
            _ if code == "global/unknown" || code.starts_with("provider/") => {
                return Refusal::vendor_fault(words);
            }
            _ => ErrorKind::Unexpected,
        };
        Refusal::new(kind, words)
    }
}

/// Only the prose of a refused launch says what was missing. Where it names none, all are suspect.
fn suspect_settings(message: &str) -> String {
    const SETTINGS: [(&str, &str); 3] = [
        ("key", "lambda.ssh_key_name"),
        ("region", "lambda.region"),
        ("image", "lambda.image_family"),
    ];
    let message = message.to_lowercase();
    let names_none = !SETTINGS.iter().any(|(word, _)| message.contains(word));
    let suspects = SETTINGS.iter().filter(|(word, _)| names_none || message.contains(word));
    suspects.map(|(_, setting)| *setting).collect::<Vec<_>>().join(", ")
}
