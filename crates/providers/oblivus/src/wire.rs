//! The fields of Oblivus's answers that we use, its state words and its refusals.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use http::HeaderName;
use serde::Deserialize;
use serde_json::Value;
use stado_core::client::{Refusal, Request, Response, VendorApi};
use stado_core::credential::Credential;
use stado_core::gpu_cloud::{Machine, MachineRef, MachineState, SshAddress};
use stado_core::wire::{Number, lenient};
use stado_core::{ErrorKind, Money, Offer, Result, Size, Stock};

use crate::{descriptor, offers};

pub(crate) const LAUNCH: &str = "launch instance";

/// What every answer has, also a refusal under HTTP 200.
#[derive(Deserialize)]
pub(crate) struct Envelope {
    pub(crate) status: String,
    #[serde(default, deserialize_with = "lenient")]
    pub(crate) message: String,
}

#[derive(Deserialize)]
pub(crate) struct Answer<T> {
    pub(crate) data: T,
}

/// The id in the answer to a launch, at either of the levels that clients read it from.
pub(crate) fn launched_id(answer: &Value) -> Option<&str> {
    let places = [&answer["data"]["instanceID"], &answer["instanceID"]];
    places.into_iter().filter_map(Value::as_str).find(|id| !id.is_empty())
}

#[derive(Deserialize)]
pub(crate) struct Instance {
    #[serde(rename = "ID")]
    pub(crate) id: String,
    #[serde(default, deserialize_with = "lenient")]
    name: String,
    #[serde(default, deserialize_with = "lenient")]
    status: String,
    #[serde(flatten)]
    pub(crate) details: Details,
}

#[derive(Clone, Deserialize)]
pub(crate) struct Details {
    #[serde(default, deserialize_with = "lenient")]
    resources: Resources,
    #[serde(default, deserialize_with = "lenient")]
    billing: Billing,
}

#[derive(Clone, Default, Deserialize)]
struct Resources {
    #[serde(default, deserialize_with = "lenient")]
    flavor: Option<String>,
    #[serde(rename = "IPAddress", default, deserialize_with = "lenient")]
    address: String,
}

#[derive(Clone, Default, Deserialize)]
struct Billing {
    #[serde(rename = "hourlyCost")]
    hourly_cost: Option<Number>,
}

impl Details {
    pub(crate) fn has_address(&self) -> bool {
        self.resources.address.parse::<std::net::IpAddr>().is_ok()
    }

    pub(crate) fn add(&mut self, more: Self) {
        self.resources.address = more.resources.address;
        self.resources.flavor = self.resources.flavor.take().or(more.resources.flavor);
        self.billing.hourly_cost = self.billing.hourly_cost.or(more.billing.hourly_cost);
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

    pub(crate) fn into_machine(self, ssh_user: &str) -> Machine {
        let (state, has_address) = (self.state(), self.details.has_address());
        let mut machine = Machine::new(MachineRef::new(self.id), &self.name, state, &self.status);
        let Details { resources, billing } = self.details;
        machine.instance_type = resources.flavor;
        machine.price =
            billing.hourly_cost.filter(|cost| cost.0 > 0.0).and_then(|cost| Money::dollars(cost.0));
        machine.ssh = SshAddress::of(&resources.address, ssh_user).filter(|_| has_address);
        machine
    }
}

/// For each family, its sites. One family of an odd shape does not hide the others.
#[derive(Deserialize)]
pub(crate) struct Stocks {
    gpu: BTreeMap<String, Value>,
}

impl Stocks {
    pub(crate) fn sites(&self) -> BTreeSet<&str> {
        let families = self.gpu.values().filter_map(Value::as_object);
        families.flat_map(|sites| sites.keys().map(String::as_str)).collect()
    }

    pub(crate) fn of(&self, offer: &Offer, site: &str) -> Stock {
        let Some(at_site) = self.gpu.get(offers::family(offer)).and_then(|it| it.get(site)) else {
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
    #[serde(rename = "hourlyCost", default, deserialize_with = "lenient")]
    cost_per_gpu: Option<Number>,
    #[serde(default, deserialize_with = "lenient")]
    configurations: Option<Vec<Flavor>>,
}

#[derive(Clone, Deserialize)]
struct Flavor {
    #[serde(rename = "flavorID")]
    id: String,
    #[serde(rename = "vCPU", default, deserialize_with = "lenient")]
    cpus: Option<Number>,
    #[serde(rename = "RAM", default, deserialize_with = "lenient")]
    memory_gib: Option<Number>,
    #[serde(rename = "rootStorage", default, deserialize_with = "lenient")]
    disk_gib: Option<Number>,
}

impl Catalogue {
    /// Replaces what was declared of `offer` with what the catalogue says.
    pub(crate) fn quote(&self, offer: &mut Offer) {
        let Some(family) = self.gpu.get(offers::family(offer)) else { return };
        let dollars = family.cost_per_gpu.map(|each| each.0 * f64::from(offer.gpus));
        offer.quote(dollars.filter(|dollars| *dollars > 0.0).and_then(Money::dollars));
        let Some(flavors) = &family.configurations else { return };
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

pub(crate) struct OblivusApi;

#[async_trait]
impl VendorApi for OblivusApi {
    async fn authorize(&self, request: &mut Request, credential: &Credential) -> Result<()> {
        let name = HeaderName::from_static("apikey");
        request.set_secret_header(descriptor(), name, credential.expose("api_key"))
    }

    fn classify(&self, request: &Request, response: &Response) -> Refusal {
        // Written out again, since a secret behind the vendor's own escapes would not be redacted.
        let words = match (response.json::<Value>(), response.status()) {
            (Some(body), 400..=499) => body.to_string(),
            (None, 400..=402) => response.text(),
            _ => return Refusal::foreign(response),
        };
        match (kind_in(&words), response.status()) {
            (Some(kind), _) => Refusal::new(kind, words),
            (None, 400) if request.operation() == LAUNCH => {
                let settings = "oblivus.location, os_label, os_name and ssh_public_key";
                Refusal::new(ErrorKind::InvalidConfig, format!("check {settings}: {words}"))
            }
            (None, 400) => Refusal::new(ErrorKind::Unexpected, words),
            (None, _) => Refusal::by_status(response, words),
        }
    }
}

/// Refusals are prose with no known code. No wording is taken for a missing machine.
pub(crate) fn kind_in(words: &str) -> Option<ErrorKind> {
    const PHRASES: [(&[&str], ErrorKind); 4] = [
        (&["too many requests", "rate limit"], ErrorKind::RateLimited),
        (&["balance", "credit", "funds"], ErrorKind::NoCredit),
        (&["quota"], ErrorKind::QuotaExceeded),
        (&["api key", "apikey", "unauthorized"], ErrorKind::CredentialRefused),
    ];
    let words = words.to_lowercase();
    let found = PHRASES.iter().find(|(phrases, _)| phrases.iter().any(|it| words.contains(it)));
    found.map(|(_, kind)| *kind)
}
