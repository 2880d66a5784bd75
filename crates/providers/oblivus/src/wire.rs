//! Oblivus's response types, machine states and errors.

use std::collections::{BTreeMap, BTreeSet};

use stado_core::prelude::*;

use crate::{descriptor, flavor_family};

pub(crate) const LAUNCH: &str = "launch instance";

/// The fields of every response, including an error under HTTP 200.
#[derive(Deserialize)]
pub(crate) struct Envelope {
    pub(crate) status: String,
    pub(crate) message: Lenient<String>,
}

/// The id in the response to a launch. Other clients read it from either level.
pub(crate) fn launched_id(response: &Value) -> Option<&str> {
    let places = [&response["data"]["instanceID"], &response["instanceID"]];
    places.into_iter().filter_map(Value::as_str).find(|id| !id.is_empty())
}

#[derive(Deserialize)]
pub(crate) struct Instance {
    #[serde(rename = "ID")]
    pub(crate) id: String,
    name: Lenient<String>,
    status: Lenient<String>,
    #[serde(flatten)]
    pub(crate) details: Details,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Details {
    resources: Nested,
    billing: Nested,
}

impl Details {
    pub(crate) fn address(&self) -> Option<&str> {
        self.resources.at("IPAddress").filter(|it: &&str| it.parse::<std::net::IpAddr>().is_ok())
    }
}

impl Instance {
    pub(crate) fn state(&self) -> MachineState {
        match self.status.as_str() {
            "Running" => MachineState::Running,
            "Stopped" => MachineState::Stopped,
            _ => MachineState::Unknown,
        }
    }

    /// `more` has the details that were read separately, for those that the list omits.
    pub(crate) fn into_machine(self, more: Option<&Details>, ssh_user: &str) -> Machine {
        let state = self.state();
        let mut machine = Machine::new(MachineRef::new(self.id), &self.name, state, &self.status);
        let details = || std::iter::once(&self.details).chain(more);
        machine.instance_type = details().find_map(|it| it.resources.at("flavor"));
        let cost = details().find_map(|it| it.billing.at("hourlyCost"));
        machine.price = cost.and_then(|Number(dollars)| nonzero_price(dollars));
        machine.ssh = details().find_map(|it| SshAddress::of(it.address()?, ssh_user));
        machine
    }
}

/// The sites of each family. It stays untyped, so that one odd family does not hide the others.
#[derive(Deserialize)]
pub(crate) struct Stocks {
    gpu: BTreeMap<String, Value>,
}

impl Stocks {
    pub(crate) fn sites(&self) -> BTreeSet<&str> {
        let families = self.gpu.values().filter_map(Value::as_object);
        families.flat_map(|sites| sites.keys().map(String::as_str)).collect()
    }

    pub(crate) fn stock(&self, offer: &Offer, site: &str) -> Stock {
        let Some(at_site) = self.gpu.get(flavor_family(offer)).and_then(|it| it.get(site)) else {
            return Stock::SoldOut;
        };
        match Number::deserialize(&at_site["virtualservers"]) {
            Ok(Number(count)) if count < 1.0 => Stock::SoldOut,
            // The count may be of GPUs or of machines, and this is enough either way.
            Ok(Number(count)) if count >= f64::from(offer.gpus) => Stock::Available,
            _ => Stock::Unknown,
        }
    }
}

#[derive(Clone, Deserialize)]
pub(crate) struct Catalogue {
    gpu: BTreeMap<String, Family>,
}

#[derive(Clone, Deserialize)]
struct Family {
    #[serde(rename = "hourlyCost")]
    cost_per_gpu: Lenient<Option<Number>>,
    configurations: Lenient<Option<Vec<Flavor>>>,
}

#[derive(Clone, Deserialize)]
struct Flavor {
    #[serde(rename = "flavorID")]
    id: String,
    #[serde(rename = "vCPU")]
    cpus: Lenient<Option<Number>>,
    #[serde(rename = "RAM")]
    memory_gib: Lenient<Option<Number>>,
    #[serde(rename = "rootStorage")]
    disk_gib: Lenient<Option<Number>>,
}

impl Catalogue {
    pub(crate) fn quote(&self, offer: &mut Offer) {
        let Some(family) = self.gpu.get(flavor_family(offer)) else { return };
        let dollars = family.cost_per_gpu.map(|each| each.0 * f64::from(offer.gpus));
        offer.quote(dollars.and_then(nonzero_price));
        let Some(flavors) = &*family.configurations else { return };
        let Some(flavor) = flavors.iter().find(|it| it.id == offer.instance_type) else {
            offer.stock = Stock::SoldOut;
            return;
        };
        let size = |gib: Number| Size::gib(gib.0 as u64);
        offer.cpus = flavor.cpus.map(|cpus| cpus.0 as u32).or(offer.cpus);
        offer.memory = flavor.memory_gib.map(size).or(offer.memory);
        offer.disk = flavor.disk_gib.map(size).or(offer.disk);
    }
}

pub(crate) const API: KeyApi = KeyApi::new(descriptor, classify).in_header("apikey");

fn classify(request: &Request, response: &Response) -> Refusal {
    // Re-serialise the body, since a secret in the vendor's own escapes would not be redacted.
    let summary = match (response.json::<Value>(), response.status()) {
        (Some(body), 400..=499) => body.to_string(),
        (None, 400..=402) => response.text(),
        _ => return Refusal::foreign(response),
    };
    match (kind_in(&summary), response.status()) {
        (Some(kind), _) => Refusal::new(kind, summary),
        (None, 400) if request.operation() == LAUNCH => {
            let settings = "oblivus.location, os_label, os_name and ssh_public_key";
            Refusal::check_settings(settings, &summary)
        }
        (None, 400) => Refusal::new(ErrorKind::Unexpected, summary),
        (None, _) => Refusal::by_status(response, summary),
    }
}

/// Classifies an error by its text, since no codes are known. No text proves that a machine is
/// gone.
pub(crate) fn kind_in(summary: &str) -> Option<ErrorKind> {
    const PHRASES: [(&[&str], ErrorKind); 4] = [
        (&["too many requests", "rate limit"], ErrorKind::RateLimited),
        (&["balance", "credit", "funds"], ErrorKind::NoCredit),
        (&["quota"], ErrorKind::QuotaExceeded),
        (&["api key", "apikey", "unauthorized"], ErrorKind::CredentialRefused),
    ];
    let found = PHRASES.iter().find(|(phrases, _)| mentions(summary, phrases));
    found.map(|(_, kind)| *kind)
}
