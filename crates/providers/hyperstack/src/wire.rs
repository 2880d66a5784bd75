//! The fields of Hyperstack's answers that we use, its state words and its refusals.

use async_trait::async_trait;
use http::HeaderName;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use serde::Deserialize;
use stado_core::client::{Refusal, Request, Response, VendorApi};
use stado_core::credential::Credential;
use stado_core::gpu_cloud::{Failure, Machine, MachineRef, MachineState, SshAddress};
use stado_core::wire::{Number, lenient};
use stado_core::{ErrorKind, Money, Offer, Result, Size};

use crate::descriptor;

pub(crate) const LAUNCH: &str = "launch instance";
pub(crate) const READ: &str = "read instance";
pub(crate) const DELETE: &str = "delete instance";

/// Our codes for two refusals that Hyperstack gives none.
pub(crate) const STILL_CREATING: &str = "still_creating";
pub(crate) const MAY_BE_SOLD_OUT: &str = "may_be_sold_out";

#[derive(Deserialize)]
pub(crate) struct Page<T> {
    #[serde(rename = "instances", alias = "environments", alias = "keypairs")]
    pub(crate) items: Vec<T>,
    #[serde(default, deserialize_with = "lenient")]
    pub(crate) page_size: usize,
}

#[derive(Deserialize)]
pub(crate) struct Environment {
    pub(crate) name: String,
    pub(crate) region: String,
}

#[derive(Deserialize)]
pub(crate) struct Read {
    pub(crate) instance: Instance,
}

#[derive(Deserialize)]
pub(crate) struct Instance {
    pub(crate) id: u64,
    name: Option<String>,
    #[serde(default, deserialize_with = "lenient")]
    status: String,
    #[serde(default, deserialize_with = "lenient")]
    created_at: String,
    #[serde(default, deserialize_with = "lenient")]
    flavor: Option<Named>,
    #[serde(default, deserialize_with = "lenient")]
    floating_ip: String,
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

impl Instance {
    pub(crate) fn into_machine(self) -> Machine {
        let (name, word) = (self.name.unwrap_or_default(), self.status);
        let reference = MachineRef::new(self.id.to_string());
        let mut machine = Machine::new(reference, &name, state(&word), &word);
        machine.instance_type = self.flavor.map(|flavor| flavor.name);
        machine.created_at = time(&self.created_at);
        machine.ssh = SshAddress::of(&self.floating_ip, descriptor().ssh_user);
        machine
    }
}

/// Times are described with a zone, and recorded without.
fn time(text: &str) -> Option<Timestamp> {
    text.parse().ok().or_else(|| Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok())
}

fn state(word: &str) -> MachineState {
    match word {
        "CREATING" | "BUILD" | "STARTING" | "RESTORING" | "REBOOTING" | "REBOOT"
        | "HARD_REBOOT" | "REBUILD" => MachineState::Starting,
        "ACTIVE" | "MIGRATING" | "RESIZE" | "VERIFY_RESIZE" | "REVERT_RESIZE" | "PASSWORD" => {
            MachineState::Running
        }
        "STOPPING" | "SHUTOFF" | "HIBERNATING" | "HIBERNATED" | "STOPPED" | "PAUSED"
        | "SUSPENDED" | "RESCUE" | "SHELVED" | "SHELVED_OFFLOADED" => MachineState::Stopped,
        "ERROR" => MachineState::Failed(Failure::Other(word.to_owned())),
        "DELETING" => MachineState::Ending,
        "DELETED" => MachineState::Ended,
        _ => MachineState::Unknown,
    }
}

#[derive(Deserialize)]
pub(crate) struct Catalogue {
    pub(crate) data: Vec<FlavorGroup>,
}

#[derive(Deserialize)]
pub(crate) struct FlavorGroup {
    pub(crate) flavors: Vec<Flavor>,
}

#[derive(Deserialize)]
pub(crate) struct Flavor {
    pub(crate) name: String,
    pub(crate) region_name: String,
    pub(crate) stock_available: Option<bool>,
    gpu: Option<String>,
    gpu_count: Option<Number>,
    cpu: Option<Number>,
    ram: Option<Number>,
    disk: Option<Number>,
}

/// The price of one GPU for an hour, among other things that are sold.
#[derive(Deserialize, Clone)]
pub(crate) struct Price {
    name: Option<String>,
    #[serde(default, deserialize_with = "lenient")]
    value: Number,
}

impl Flavor {
    /// Replaces what was declared of `offer` with what this flavor and the price book say.
    pub(crate) fn quote(&self, offer: &mut Offer, prices: &[Price]) {
        let size = |gib: Number| Size::mib((gib.0 * 1024.0) as u64);
        offer.stock = self.stock_available.map_or(offer.stock, Into::into);
        offer.cpus = self.cpu.map(|cpus| cpus.0 as u32).or(offer.cpus);
        offer.memory = self.ram.map(size).or(offer.memory);
        offer.disk = self.disk.map(size).or(offer.disk);
        let each = prices.iter().find(|price| price.name == self.gpu);
        let dollars = each.zip(self.gpu_count).map(|(each, gpus)| each.value.0 * gpus.0);
        offer.quote(dollars.filter(|dollars| *dollars > 0.0).and_then(Money::dollars));
    }
}

/// What every answer but the price book has. Some refusals have the message alone.
#[derive(Deserialize)]
pub(crate) struct Envelope {
    pub(crate) status: Option<bool>,
    message: Option<String>,
    error_reason: Option<String>,
}

impl Envelope {
    pub(crate) fn words(&self) -> String {
        let reason = self.error_reason.as_ref().map(|reason| format!(" ({reason})"));
        format!("{}{}", self.message.as_deref().unwrap_or_default(), reason.unwrap_or_default())
    }

    fn says(&self, phrase: &str) -> bool {
        self.words().to_lowercase().contains(phrase)
    }

    /// What the account is short of, if the words tell.
    pub(crate) fn shortage(&self) -> Option<ErrorKind> {
        const PHRASES: [(&str, ErrorKind); 2] =
            [("insufficient balance", ErrorKind::NoCredit), ("quota", ErrorKind::QuotaExceeded)];
        PHRASES.into_iter().find_map(|(phrase, kind)| self.says(phrase).then_some(kind))
    }
}

pub(crate) struct HyperstackApi;

#[async_trait]
impl VendorApi for HyperstackApi {
    async fn authorize(&self, request: &mut Request, credential: &Credential) -> Result<()> {
        let key = credential.expose("api_key");
        request.set_secret_header(descriptor(), HeaderName::from_static("api_key"), key)
    }

    fn classify(&self, request: &Request, response: &Response) -> Refusal {
        const SETTINGS: &str = "hyperstack.environment, hyperstack.image and hyperstack.key_name";
        let Some(envelope) = response.json::<Envelope>().filter(|it| it.message.is_some()) else {
            return Refusal::foreign(response);
        };
        let words = envelope.words();
        if let (400..500, Some(kind)) = (response.status(), envelope.shortage()) {
            return Refusal::new(kind, words);
        }
        let check = |what| Refusal::new(ErrorKind::InvalidConfig, format!("{words}; check {what}"));
        match (response.status(), request.operation(), envelope.error_reason.as_deref()) {
            (404, READ | DELETE, Some("not_found")) => Refusal::new(ErrorKind::NotFound, words),
            (400 | 409, DELETE, _) if envelope.says("currently being created") => {
                Refusal::new(ErrorKind::Unexpected, words).with_code(STILL_CREATING)
            }
            // A machine of this name exists, so the caller is to look for it.
            (409, LAUNCH, _) => Refusal::vendor_fault(words),
            (400, LAUNCH, Some("compatibility_blocked")) => {
                let cause = "hyperstack.image does not suit this flavor";
                Refusal::new(ErrorKind::OfferUnusable, format!("{cause}: {words}"))
            }
            (400, LAUNCH, _) => check(SETTINGS).with_code(MAY_BE_SOLD_OUT),
            (404, LAUNCH, _) => check(SETTINGS),
            _ => Refusal::by_status(response, words),
        }
    }
}
