//! Scaleway's response types, machine states and errors.

use std::collections::BTreeMap;

use stado_core::prelude::*;

use crate::descriptor;

pub(crate) const CREATE: &str = "create server";

/// The note that lets a server be released after `scaleway.zone` has changed.
pub(crate) const ZONE: &str = "zone";
/// The note that stores the boot volume's id, which cannot be read once the server is gone.
pub(crate) const VOLUME: &str = "volume";
/// The start of a boot volume's tag, followed by the id of its server.
pub(crate) const SERVER_TAG: &str = "stado-server=";

#[derive(Deserialize)]
pub(crate) struct Server {
    pub(crate) id: String,
    pub(crate) name: Lenient<String>,
    pub(crate) state: Lenient<String>,
    state_detail: Lenient<String>,
    commercial_type: Lenient<Option<String>>,
    creation_date: Lenient<Option<Timestamp>>,
    public_ips: Lenient<Vec<Address>>,
    public_ip: Lenient<Option<Address>>,
    /// Not lenient: a volume that is overlooked keeps billing.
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
    /// The volume that is created with a server and outlives it. Volumes that an operator attached
    /// are left alone.
    pub(crate) fn boot_volume(&self) -> Option<&str> {
        self.volumes.get("0").filter(|it| it.volume_type == "sbs_volume").map(|it| &*it.id)
    }

    pub(crate) fn reference(&self, zone: &str) -> MachineRef {
        reference(&self.id, zone, self.boot_volume())
    }

    /// Whether it is between two states, when it can be neither terminated nor deleted.
    pub(crate) fn is_changing(&self) -> bool {
        matches!(self.state.as_str(), "starting" | "stopping")
    }

    pub(crate) fn into_machine(self, zone: &str) -> Machine {
        let state = state(&self.state, &self.state_detail);
        let mut machine = Machine::new(self.reference(zone), &self.name, state, &self.state);
        machine.instance_type = self.commercial_type.into_inner();
        machine.created_at = self.creation_date.into_inner();
        let address = self.public_ips.iter().chain(&*self.public_ip).find(|ip| ip.family == "inet");
        machine.ssh = address.and_then(|ip| SshAddress::of(&ip.address, descriptor().ssh_user));
        machine
    }
}

fn reference(server: &str, zone: &str, volume: Option<&str>) -> MachineRef {
    let reference = MachineRef::new(server).with_note(ZONE, zone);
    volume.into_iter().fold(reference, |reference, id| reference.with_note(VOLUME, id))
}

fn state(state_name: &str, detail: &str) -> MachineState {
    match (state_name, detail) {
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
    name: Lenient<String>,
    pub(crate) status: Lenient<String>,
    tags: Lenient<Vec<String>>,
    pub(crate) references: Lenient<Vec<VolumeUser>>,
    created_at: Lenient<Option<Timestamp>>,
}

#[derive(Deserialize)]
pub(crate) struct VolumeUser {
    #[serde(default)]
    pub(crate) product_resource_id: String,
}

impl Volume {
    /// The server that it was made for, if we tagged it.
    pub(crate) fn server(&self) -> Option<&str> {
        self.tags.iter().find_map(|tag| tag.strip_prefix(SERVER_TAG))
    }

    /// The volume as a leftover, if it is ours and attached to nothing.
    pub(crate) fn leftover(&self, zone: &str) -> Option<Machine> {
        let server = self.server().filter(|_| self.references.is_empty())?;
        let reference = reference(server, zone, Some(&self.id));
        let mut machine = Machine::leftover(reference, &self.name, "volume left");
        machine.created_at = self.created_at.into_inner();
        Some(machine)
    }
}

#[derive(Deserialize)]
pub(crate) struct Availability {
    availability: Lenient<String>,
}

impl Availability {
    pub(crate) fn stock(&self) -> Stock {
        match self.availability.as_str() {
            "available" | "scarce" => Stock::Available,
            "shortage" => Stock::SoldOut,
            _ => Stock::Unknown,
        }
    }
}

#[derive(Clone, Deserialize)]
pub(crate) struct Product {
    pub(crate) hourly_price: Lenient<Option<f64>>,
    pub(crate) end_of_service: Lenient<bool>,
}

#[derive(Deserialize)]
struct Failure {
    #[serde(rename = "type")]
    kind: String,
    message: Lenient<String>,
    resource: Lenient<String>,
}

pub(crate) const API: KeyApi = KeyApi::new(descriptor, classify).in_header("x-auth-token");

const QUOTA_ADVICE: &str =
    "GPUs need a verified identity; verify it in Scaleway's console, or ask for quota";

fn classify(request: &Request, response: &Response) -> Refusal {
    let Some(Failure { kind, message, resource }) = response.json() else {
        return Refusal::foreign(response);
    };
    // Each error type has its own detail fields, so the entire body is quoted.
    let summary = response.text();
    let (subject_id, subject_type) = subject(request);
    let is_over_quota = kind == "quotas_exceeded"
        || (kind == "invalid_request_error" && mentions(&message, &["quota exceeded"]));
    let kind = match &*kind {
        "out_of_stock" => ErrorKind::NoCapacity,
        _ if is_over_quota => {
            return Refusal::new(ErrorKind::QuotaExceeded, format!("{QUOTA_ADVICE}: {summary}"));
        }
        "transient_state" => return Refusal::vendor_fault(summary),
        "locked" | "precondition_failed" => ErrorKind::Unexpected,
        "not_found" | "unknown_resource" | "invalid_arguments" if request.operation() == CREATE => {
            let suspects = match resource.as_str() {
                "instance_image" => "scaleway.image",
                _ => "scaleway.image, scaleway.project_id and scaleway.zone",
            };
            return Refusal::check_settings(suspects, &summary);
        }
        "not_found" if resource == subject_type => ErrorKind::NotFound,
        // The older format names the resource only in its text, as in `Instance "…" not found`.
        "unknown_resource" if subject_id.is_some_and(|id| message.contains(id)) => {
            ErrorKind::NotFound
        }
        _ => return Refusal::by_status(response, summary),
    };
    Refusal::new(kind, summary)
}

/// The id in a path such as `/block/v1/zones/{zone}/volumes/{id}`, and the resource type that a
/// not-found error names for it.
fn subject(request: &Request) -> (Option<&str>, &'static str) {
    let path = request.url().path();
    (path.split('/').nth(6), if path.starts_with("/block/") { "volume" } else { "instance_server" })
}
