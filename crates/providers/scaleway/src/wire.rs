//! The fields of Scaleway's answers that we use, its state words and its refusals.

use std::collections::BTreeMap;

use async_trait::async_trait;
use http::HeaderName;
use jiff::Timestamp;
use serde::Deserialize;
use stado_core::client::{Refusal, Request, Response, VendorApi};
use stado_core::credential::Credential;
use stado_core::gpu_cloud::{Machine, MachineRef, MachineState, SshAddress};
use stado_core::wire::lenient;
use stado_core::{ErrorKind, Result, Stock};

use crate::descriptor;

pub(crate) const CREATE: &str = "create server";

/// The note that lets a server be released after `scaleway.zone` has changed.
pub(crate) const ZONE: &str = "zone";
/// The note of the boot volume's id, which nothing else tells once the server is gone.
pub(crate) const VOLUME: &str = "volume";
/// On a boot volume, followed by the id of its server.
pub(crate) const SERVER_TAG: &str = "stado-server=";

/// One page of a list.
pub(crate) trait Page: serde::de::DeserializeOwned {
    type Item;
    /// The parameter that sets the length of a page.
    const SIZE: &str;
    /// Its items, and the length of the whole list where the body tells it.
    fn open(self) -> (Vec<Self::Item>, Option<usize>);
}

#[derive(Deserialize)]
pub(crate) struct Servers {
    servers: Vec<Server>,
}

impl Page for Servers {
    type Item = Server;
    const SIZE: &str = "per_page";
    fn open(self) -> (Vec<Server>, Option<usize>) {
        (self.servers, None)
    }
}

#[derive(Deserialize)]
pub(crate) struct ByType<T> {
    servers: BTreeMap<String, T>,
}

impl<T: serde::de::DeserializeOwned> Page for ByType<T> {
    type Item = (String, T);
    const SIZE: &str = "per_page";
    fn open(self) -> (Vec<(String, T)>, Option<usize>) {
        (self.servers.into_iter().collect(), None)
    }
}

#[derive(Deserialize)]
pub(crate) struct Volumes {
    volumes: Vec<Volume>,
    total_count: Option<usize>,
}

impl Page for Volumes {
    type Item = Volume;
    const SIZE: &str = "page_size";
    fn open(self) -> (Vec<Volume>, Option<usize>) {
        (self.volumes, self.total_count)
    }
}

#[derive(Deserialize)]
pub(crate) struct OneServer {
    pub(crate) server: Server,
}

#[derive(Deserialize)]
pub(crate) struct Server {
    pub(crate) id: String,
    #[serde(default, deserialize_with = "lenient")]
    pub(crate) name: String,
    #[serde(default, deserialize_with = "lenient")]
    pub(crate) state: String,
    #[serde(default, deserialize_with = "lenient")]
    state_detail: String,
    #[serde(default, deserialize_with = "lenient")]
    commercial_type: Option<String>,
    #[serde(default, deserialize_with = "lenient")]
    creation_date: Option<Timestamp>,
    #[serde(default, deserialize_with = "lenient")]
    public_ips: Vec<Address>,
    #[serde(default, deserialize_with = "lenient")]
    public_ip: Option<Address>,
    /// Not lenient: a volume that is overlooked goes on billing.
    volumes: BTreeMap<String, Attached>,
}

#[derive(Deserialize)]
struct Address {
    address: String,
    family: String,
}

#[derive(Deserialize)]
struct Attached {
    id: String,
    volume_type: String,
}

impl Server {
    /// The one volume that is made with a server and outlives it. Any that an operator attached
    /// is theirs.
    pub(crate) fn boot_volume(&self) -> Option<&str> {
        self.volumes.get("0").filter(|it| it.volume_type == "sbs_volume").map(|it| &*it.id)
    }

    pub(crate) fn reference(&self, zone: &str) -> MachineRef {
        reference(&self.id, zone, self.boot_volume())
    }

    /// Whether it is between two states, when it can be neither terminated nor deleted.
    pub(crate) fn is_changing(&self) -> bool {
        matches!(&*self.state, "starting" | "stopping")
    }

    pub(crate) fn into_machine(self, zone: &str) -> Machine {
        let state = state(&self.state, &self.state_detail);
        let mut machine = Machine::new(self.reference(zone), &self.name, state, &self.state);
        machine.instance_type = self.commercial_type;
        machine.created_at = self.creation_date;
        let address = self.public_ips.iter().chain(&self.public_ip).find(|ip| ip.family == "inet");
        machine.ssh = address.and_then(|ip| SshAddress::of(&ip.address, descriptor().ssh_user));
        machine
    }
}

fn reference(server: &str, zone: &str, volume: Option<&str>) -> MachineRef {
    let reference = MachineRef::new(server).with_note(ZONE, zone);
    volume.into_iter().fold(reference, |reference, id| reference.with_note(VOLUME, id))
}

fn state(word: &str, detail: &str) -> MachineState {
    match (word, detail) {
        ("starting", _) => MachineState::Starting,
        ("running", _) | ("stopping", "rebooting") => MachineState::Running,
        ("stopping", "terminating") => MachineState::Ending,
        ("stopping" | "stopped" | "stopped in place" | "locked", _) => MachineState::Stopped,
        _ => MachineState::Unknown,
    }
}

#[derive(Deserialize)]
pub(crate) struct Volume {
    pub(crate) id: String,
    #[serde(default, deserialize_with = "lenient")]
    name: String,
    #[serde(default, deserialize_with = "lenient")]
    pub(crate) status: String,
    #[serde(default, deserialize_with = "lenient")]
    tags: Vec<String>,
    #[serde(default, deserialize_with = "lenient")]
    pub(crate) references: Vec<Holder>,
    #[serde(default, deserialize_with = "lenient")]
    created_at: Option<Timestamp>,
}

#[derive(Deserialize)]
pub(crate) struct Holder {
    #[serde(default)]
    pub(crate) product_resource_id: String,
}

impl Volume {
    /// The server that it was made for, if we tagged it.
    pub(crate) fn server(&self) -> Option<&str> {
        self.tags.iter().find_map(|tag| tag.strip_prefix(SERVER_TAG))
    }

    /// What is left of its server, if it is ours and attached to nothing.
    pub(crate) fn leftover(&self, zone: &str) -> Option<Machine> {
        let server = self.server().filter(|_| self.references.is_empty())?;
        let reference = reference(server, zone, Some(&self.id));
        let mut machine = Machine::leftover(reference, &self.name, "volume left");
        machine.created_at = self.created_at;
        Some(machine)
    }
}

#[derive(Deserialize)]
pub(crate) struct Availability {
    #[serde(default, deserialize_with = "lenient")]
    availability: String,
}

impl Availability {
    pub(crate) fn stock(&self) -> Stock {
        match &*self.availability {
            "available" | "scarce" => Stock::Available,
            "shortage" => Stock::SoldOut,
            _ => Stock::Unknown,
        }
    }
}

#[derive(Clone, Deserialize)]
pub(crate) struct Product {
    #[serde(default, deserialize_with = "lenient")]
    pub(crate) hourly_price: Option<f64>,
    #[serde(default, deserialize_with = "lenient")]
    pub(crate) end_of_service: bool,
}

#[derive(Deserialize)]
struct Failure {
    #[serde(rename = "type")]
    kind: String,
    #[serde(default, deserialize_with = "lenient")]
    message: String,
    #[serde(default, deserialize_with = "lenient")]
    resource: String,
}

pub(crate) struct ScalewayApi;

#[async_trait]
impl VendorApi for ScalewayApi {
    async fn authorize(&self, request: &mut Request, credential: &Credential) -> Result<()> {
        let header = HeaderName::from_static("x-auth-token");
        request.set_secret_header(descriptor(), header, credential.expose("secret_key"))
    }

    fn classify(&self, request: &Request, response: &Response) -> Refusal {
        let Some(Failure { kind, message, resource }) = response.json() else {
            return Refusal::foreign(response);
        };
        // Each type keeps its particulars in fields of its own, so the body is quoted whole.
        let words = response.text();
        let kind = match &*kind {
            "out_of_stock" => ErrorKind::NoCapacity,
            "quotas_exceeded" => return over_quota(&words),
            "invalid_request_error" if message.to_lowercase().contains("quota exceeded") => {
                return over_quota(&words);
            }
            "transient_state" => return Refusal::vendor_fault(words),
            "locked" | "precondition_failed" => ErrorKind::Unexpected,
            "not_found" | "unknown_resource" | "invalid_arguments"
                if request.operation() == CREATE =>
            {
                let suspects = match &*resource {
                    "instance_image" => "scaleway.image",
                    _ => "scaleway.image, scaleway.project_id and scaleway.zone",
                };
                return Refusal::new(
                    ErrorKind::InvalidConfig,
                    format!("check {suspects}: {words}"),
                );
            }
            "not_found" if resource == subject(request).1 => ErrorKind::NotFound,
            // The older form has its subject in prose alone, as in `Instance "…" not found`.
            "unknown_resource" if names_subject(request, &message) => ErrorKind::NotFound,
            _ => return Refusal::by_status(response, words),
        };
        Refusal::new(kind, words)
    }
}

fn over_quota(words: &str) -> Refusal {
    let advice = "GPUs need a verified identity; verify it in Scaleway's console, or ask for quota";
    Refusal::new(ErrorKind::QuotaExceeded, format!("{advice}: {words}"))
}

/// The id in a path such as `/block/v1/zones/{zone}/volumes/{id}`, and what a not-found calls it.
fn subject(request: &Request) -> (Option<&str>, &'static str) {
    let path = request.url().path();
    (path.split('/').nth(6), if path.starts_with("/block/") { "volume" } else { "instance_server" })
}

fn names_subject(request: &Request, message: &str) -> bool {
    subject(request).0.is_some_and(|id| message.contains(id))
}
