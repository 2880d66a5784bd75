//! Lambda's response types, machine states and errors.

use stado_core::Arch;
use stado_core::prelude::*;

use crate::descriptor;

pub(crate) const LAUNCH: &str = "launch instance";
pub(crate) const READ: &str = "read instance";
pub(crate) const TERMINATE: &str = "terminate instance";

/// Lambda records no creation time, so this tag stores it.
pub(crate) const LAUNCHED_AT_TAG: &str = "stado-launched-at";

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
    specs: Nested,
}

#[derive(Deserialize)]
pub(crate) struct CatalogueEntry {
    instance_type: InstanceType,
    regions_with_capacity_available: Vec<Region>,
}

#[derive(Deserialize)]
pub(crate) struct Region {
    pub(crate) name: String,
    pub(crate) description: Lenient<String>,
}

impl Instance {
    pub(crate) fn into_machine(self) -> Machine {
        let name = self.name.unwrap_or_default();
        let status = self.status.unwrap_or_default();
        let mut machine = Machine::new(MachineRef::new(self.id), &name, state(&status), &status);
        let instance_type = self.instance_type.unwrap_or_default();
        machine.instance_type = instance_type.name;
        machine.price = instance_type.price_cents_per_hour.map(Money::cents);
        let launched = self.tags.into_iter().flatten().find(|tag| tag.key == LAUNCHED_AT_TAG);
        machine.created_at = launched.and_then(|tag| tag.value?.parse().ok());
        machine.ssh = self.ip.and_then(|ip| SshAddress::of(&ip, descriptor().ssh_user));
        machine
    }
}

fn state(status: &str) -> MachineState {
    match status {
        "booting" => MachineState::Starting,
        // An unhealthy instance is billed and may recover, so its agent's connection decides.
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

    pub(crate) fn quote(&self, offer: &mut Offer, region: &str) {
        offer.stock = self.in_stock(region).into();
        offer.quote(self.instance_type.price_cents_per_hour.map(Money::cents));
        if self.instance_type.architecture.as_deref() == Some("arm64") {
            offer.arch = Arch::Aarch64;
        }
        let specs = &self.instance_type.specs;
        offer.cpus = specs.at("vcpus").or(offer.cpus);
        offer.memory = specs.at("memory_gib").map(Size::gib).or(offer.memory);
        offer.disk = specs.at("storage_gib").map(Size::gib).or(offer.disk);
    }
}

#[derive(Deserialize)]
struct Problem {
    code: String,
    message: Option<String>,
}

pub(crate) const API: KeyApi = KeyApi::new(descriptor, classify);

fn classify(request: &Request, response: &Response) -> Refusal {
    // The proxy in front of the API responds without the envelope. Whatever its status, that proves
    // nothing about the key or the machine.
    let Some(Problem { code, message }) = response.json_at("error") else {
        let summary = format!("the answer is not from Lambda's API: {}", response.text());
        return Refusal::new(ErrorKind::Unexpected, summary);
    };
    let message = message.unwrap_or_default();
    let summary = format!("{message} ({code})");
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
            return Refusal::check_settings(&suspect_settings(&message), &summary);
        }
        _ if code == "global/unknown" || code.starts_with("provider/") => {
            return Refusal::vendor_fault(summary);
        }
        _ => ErrorKind::Unexpected,
    };
    Refusal::new(kind, summary)
}

/// The settings that a failed launch's message mentions, or all of them if it mentions none.
fn suspect_settings(message: &str) -> String {
    const SETTINGS: [(&str, &str); 3] = [
        ("key", "lambda.ssh_key_name"),
        ("region", "lambda.region"),
        ("image", "lambda.image_family"),
    ];
    let message = message.to_lowercase();
    let names_none = !SETTINGS.iter().any(|(phrase, _)| message.contains(phrase));
    let suspects = SETTINGS.iter().filter(|(phrase, _)| names_none || message.contains(phrase));
    suspects.map(|(_, setting)| *setting).collect::<Vec<_>>().join(", ")
}
