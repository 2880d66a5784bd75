//! The fields of Vultr's answers that we use, its state words and its refusals.

use async_trait::async_trait;
use jiff::Timestamp;
use serde::Deserialize;
use stado_core::client::{Refusal, Request, Response, VendorApi};
use stado_core::credential::Credential;
use stado_core::gpu_cloud::{Failure, Machine, MachineRef, MachineState, SshAddress};
use stado_core::wire::{Number, lenient};
use stado_core::{ErrorKind, Money, Offer, Result, Size, Stock};

use crate::descriptor;

pub(crate) const STOCK: &str = "read availability";
pub(crate) const LAUNCH: &str = "create instance";
pub(crate) const READ: &str = "read instance";
pub(crate) const DELETE: &str = "delete instance";

/// Our code for a deletion that was refused for now. Vultr has no codes.
pub(crate) const LOCKED: &str = "locked";

#[derive(Deserialize)]
pub(crate) struct Page<T> {
    #[serde(rename = "instances", alias = "plans", alias = "ssh_keys")]
    pub(crate) items: Vec<T>,
    pub(crate) meta: Meta,
}

#[derive(Deserialize)]
pub(crate) struct Meta {
    pub(crate) links: Links,
}

#[derive(Deserialize)]
pub(crate) struct Links {
    pub(crate) next: Option<String>,
}

#[derive(Deserialize)]
pub(crate) struct Answer {
    pub(crate) instance: Instance,
}

#[derive(Deserialize)]
pub(crate) struct Instance {
    pub(crate) id: String,
    #[serde(default, deserialize_with = "lenient")]
    label: String,
    #[serde(default, deserialize_with = "lenient")]
    plan: Option<String>,
    #[serde(default, deserialize_with = "lenient")]
    status: String,
    #[serde(default, deserialize_with = "lenient")]
    server_status: String,
    #[serde(default, deserialize_with = "lenient")]
    power_status: String,
    #[serde(default, deserialize_with = "lenient")]
    main_ip: String,
    #[serde(default, deserialize_with = "lenient")]
    date_created: Option<Timestamp>,
}

impl Instance {
    pub(crate) fn into_machine(self) -> Machine {
        let words = [&*self.status, &*self.server_status, &*self.power_status];
        let word = match words {
            ["active" | "resizing", ..] => words.join("/"),
            [status, ..] => status.to_owned(),
        };
        let mut machine = Machine::new(MachineRef::new(self.id), &self.label, state(words), &word);
        machine.instance_type = self.plan;
        machine.created_at = self.date_created;
        if self.main_ip != "0.0.0.0" {
            machine.ssh = SshAddress::of(&self.main_ip, descriptor().ssh_user);
        }
        machine
    }
}

/// From `status`, `server_status` and `power_status`. A machine is powered off for a part of its
/// installation, so `stopped` counts only once the server is `ok`.
fn state(words: [&str; 3]) -> MachineState {
    match words {
        ["pending" | "installing", ..]
        | ["active" | "resizing", "locked" | "installingbooting" | "isomounting", _]
        | ["active" | "resizing", "none", "stopped"]
        | ["resizing", "ok", "stopped"] => MachineState::Starting,
        ["active" | "resizing", "ok" | "none", "running"] => MachineState::Running,
        ["active", "ok", "stopped"] | ["suspended", ..] => MachineState::Stopped,
        ["failed", ..] => MachineState::Failed(Failure::Other("its status is failed".to_owned())),
        ["closed", ..] => MachineState::Ended,
        _ => MachineState::Unknown,
    }
}

#[derive(Deserialize)]
pub(crate) struct Availability {
    pub(crate) available_plans: Vec<String>,
}

/// Its `gpu_*` fields come and go, and count a slice as `"1/3"`, so the declared GPU stands.
#[derive(Clone, Deserialize)]
pub(crate) struct Plan {
    pub(crate) id: String,
    #[serde(default, deserialize_with = "lenient")]
    pub(crate) locations: Vec<String>,
    #[serde(default, deserialize_with = "lenient")]
    hourly_cost: Option<Number>,
    #[serde(default, deserialize_with = "lenient")]
    deploy_ondemand: Option<bool>,
    #[serde(default, deserialize_with = "lenient")]
    vcpu_count: Option<u32>,
    #[serde(default, deserialize_with = "lenient", rename = "ram")]
    memory_mib: Option<u32>,
    #[serde(default, deserialize_with = "lenient", rename = "disk")]
    disk_gib: Option<u32>,
}

impl Plan {
    /// Replaces what was declared of `offer` with what this plan says.
    pub(crate) fn quote(&self, offer: &mut Offer) {
        let dollars = self.hourly_cost.map(|cost| cost.0).filter(|cost| *cost > 0.0);
        offer.quote(dollars.and_then(Money::dollars));
        if self.deploy_ondemand == Some(false) {
            offer.stock = Stock::SoldOut;
        }
        offer.cpus = self.vcpu_count.or(offer.cpus);
        offer.memory = self.memory_mib.map(|mib| Size::mib(mib.into())).or(offer.memory);
        offer.disk = self.disk_gib.map(|gib| Size::gib(gib.into())).or(offer.disk);
    }
}

#[derive(Deserialize)]
struct Problem {
    error: String,
}

pub(crate) struct VultrApi;

#[async_trait]
impl VendorApi for VultrApi {
    async fn authorize(&self, request: &mut Request, credential: &Credential) -> Result<()> {
        request.set_bearer(descriptor(), credential.expose("api_key"))
    }

    fn classify(&self, request: &Request, response: &Response) -> Refusal {
        let Some(Problem { error: words }) = response.json() else {
            return Refusal::foreign(response);
        };
        let prose = words.to_lowercase();
        let says = |phrase| prose.contains(phrase);
        let advising = |kind, advice| Refusal::new(kind, format!("{advice}: {words}"));
        match (request.operation(), response.status()) {
            // Often a 500, but no fault that an immediate retry would get past.
            (DELETE, _) if says("currently locked") => {
                Refusal::new(ErrorKind::Unsupported, words).with_code(LOCKED)
            }
            // Whatever it says, a launch may have taken effect.
            (_, 500..) => Refusal::vendor_fault(words),
            // A retired route answers a bare "Not found."
            (READ | DELETE, 400 | 404)
                if says("instance not found") || says("invalid instance id") =>
            {
                Refusal::new(ErrorKind::NotFound, words)
            }
            _ if says("unauthorized ip address") => {
                advising(ErrorKind::CredentialRefused, "add this host to the key's allow list")
            }
            _ if says("minimum deposit") || says("additional credit") => {
                Refusal::new(ErrorKind::NoCredit, words)
            }
            _ if says("maximum monthly fee limit") || says("maximum number of") => {
                advising(ErrorKind::QuotaExceeded, "ask for a higher limit in Vultr's portal")
            }
            _ if says("support request") => advising(
                ErrorKind::QuotaExceeded,
                "a new account cannot rent GPUs; open a support request in Vultr's portal for \
                 access to Cloud GPU",
            ),
            (LAUNCH, 400) if says("plan") && says("not available") => {
                Refusal::new(ErrorKind::NoCapacity, words)
            }
            (LAUNCH, 400 | 404) => advising(
                ErrorKind::InvalidConfig,
                "check vultr.region, vultr.os_id and vultr.ssh_key_id",
            ),
            (STOCK, 400 | 404) => advising(ErrorKind::InvalidConfig, "check vultr.region"),
            _ => Refusal::by_status(response, words),
        }
    }
}
