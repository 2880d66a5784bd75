//! Voltage Park's response types, machine states and errors.

use std::collections::BTreeMap;

use stado_core::prelude::*;

use crate::{descriptor, gpu_key, instance_type};

pub(crate) const LAUNCH: &str = "launch instance";

/// The code of any 404. Its body is not known, so a missing machine looks like a missing route.
pub(crate) const MAY_BE_GONE: &str = "404";

#[derive(Deserialize)]
pub(crate) struct Page<T> {
    pub(crate) results: Vec<T>,
    pub(crate) has_next: bool,
    pub(crate) total_result_count: Option<u64>,
}

#[derive(Deserialize)]
pub(crate) struct Instance {
    pub(crate) id: String,
    name: Lenient<String>,
    status: Lenient<String>,
    resources: Lenient<Resources>,
    timestamp_creation: Lenient<String>,
    public_ip: Lenient<String>,
    port_forwards: Lenient<Vec<Forward>>,
    pricing: Nested,
}

#[derive(Default, Deserialize)]
struct Resources {
    gpus: BTreeMap<String, Gpus>,
    vcpu_count: Option<u32>,
    ram_gb: Option<Number>,
    storage_gb: Option<Number>,
}

#[derive(Deserialize)]
struct Gpus {
    count: u32,
}

#[derive(Deserialize)]
struct Forward {
    internal_port: u16,
    external_port: u16,
}

impl Resources {
    /// The key and count of its GPUs, if they are of one kind.
    fn gpus(&self) -> Option<(&str, u32)> {
        let mut kinds = self.gpus.iter().filter(|(_, gpus)| gpus.count > 0);
        let (key, gpus) = kinds.next()?;
        kinds.next().is_none().then_some((key, gpus.count))
    }
}

impl Instance {
    pub(crate) fn into_machine(self) -> Machine {
        let state_name = self.status.as_str();
        let mut machine =
            Machine::new(MachineRef::new(self.id), &self.name, state(state_name), state_name);
        machine.instance_type = self.resources.gpus().map(|(key, n)| instance_type(key, n));
        let rate = match state_name {
            "StoppedDisassociated" => "total_disassociated_per_hr",
            _ => "total_associated_per_hr",
        };
        machine.price = self.pricing.at(rate).and_then(|Number(rate)| Money::dollars(rate));
        machine.created_at = utc_time(&self.timestamp_creation);
        let forward = self.port_forwards.iter().find(|forward| forward.internal_port == 22);
        let port = forward.map_or(22, |forward| forward.external_port);
        machine.ssh = SshAddress::on_port(&self.public_ip, port, descriptor().ssh_user);
        machine
    }
}

fn state(state_name: &str) -> MachineState {
    match state_name {
        "Relocating" => MachineState::Starting,
        "Running" => MachineState::Running,
        "Stopped" | "StoppedDisassociated" | "Outbid" => MachineState::Stopped,
        "Terminated" => MachineState::Ended,
        _ => MachineState::Unknown,
    }
}

#[derive(Deserialize)]
pub(crate) struct Location {
    pub(crate) id: String,
    pub(crate) available_presets: Vec<Preset>,
}

#[derive(Deserialize)]
pub(crate) struct Preset {
    pub(crate) id: String,
    available_vms: Lenient<Number>,
    resources: Lenient<Resources>,
    operating_system: Lenient<String>,
    compute_rate_hourly: Lenient<Option<Number>>,
    storage_rate_hourly: Lenient<Option<Number>>,
}

impl Preset {
    /// Presets of one GPU key differ in count, and so up to eightfold in price.
    pub(crate) fn matches(&self, offer: &Offer) -> bool {
        self.resources.gpus() == Some((gpu_key(offer), offer.gpus))
            && !mentions(&self.operating_system, &["windows"])
    }

    pub(crate) fn in_stock(&self) -> bool {
        self.available_vms.0 >= 1.0
    }

    pub(crate) fn price(&self) -> Option<Money> {
        Money::dollars(self.compute_rate_hourly.as_ref()?.0 + self.storage_rate_hourly.as_ref()?.0)
    }

    pub(crate) fn disk(&self) -> Option<Size> {
        self.resources.storage_gb.map(size)
    }

    pub(crate) fn quote(&self, offer: &mut Offer) {
        offer.stock = self.in_stock().into();
        offer.quote(self.price());
        offer.cpus = self.resources.vcpu_count.or(offer.cpus);
        offer.memory = self.resources.ram_gb.map(size).or(offer.memory);
        offer.disk = self.disk().or(offer.disk);
    }
}

fn size(gib: Number) -> Size {
    Size::gib(gib.0 as u64)
}

pub(crate) const API: KeyApi = KeyApi::new(descriptor, classify);

/// The format of errors is not known, so the entire body is quoted.
fn classify(_: &Request, response: &Response) -> Refusal {
    // Re-serialise the body, since a secret in the vendor's own escapes would not be redacted.
    let summary = match (response.json::<Value>(), response.status()) {
        (_, 404) => return Refusal::foreign(response).with_code(MAY_BE_GONE),
        (Some(body), 400..=499) => body.to_string(),
        (None, 401 | 402) => response.text(),
        _ => return Refusal::foreign(response),
    };
    match response.status() {
        401 => Refusal::by_status(response, format!("{summary}; a token may last only a year")),
        408 | 422 => Refusal::by_status(response, summary),
        _ if mentions(&summary, &["quota"]) => Refusal::new(ErrorKind::QuotaExceeded, summary),
        _ if mentions(&summary, &["balance", "credit", "funds"]) => {
            Refusal::new(ErrorKind::NoCredit, summary)
        }
        _ => Refusal::by_status(response, summary),
    }
}
