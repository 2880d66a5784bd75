//! The fields of Compute Engine's instances and operations that we use, and its state words.

use jiff::Timestamp;
use serde::Deserialize;
use stado_core::client::Client;
use stado_core::gpu_cloud::{Machine, MachineRef, MachineState, SshAddress};
use stado_core::wire::{Number, lenient};
use stado_core::{Error, ErrorKind};

use crate::descriptor;

pub(crate) const INSERT: &str = "create instance";
pub(crate) const READ: &str = "read instance";
pub(crate) const START: &str = "start instance";
pub(crate) const STOP: &str = "stop instance";
pub(crate) const DELETE: &str = "delete instance";
pub(crate) const READ_OPERATION: &str = "read operation";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Instance {
    name: String,
    #[serde(default, deserialize_with = "lenient")]
    status: String,
    #[serde(default, deserialize_with = "lenient")]
    machine_type: Option<String>,
    #[serde(default, deserialize_with = "lenient")]
    creation_timestamp: Option<Timestamp>,
    #[serde(default, deserialize_with = "lenient")]
    network_interfaces: Vec<Interface>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Interface {
    #[serde(default)]
    access_configs: Vec<AccessConfig>,
}

#[derive(Deserialize)]
struct AccessConfig {
    #[serde(default, rename = "natIP")]
    address: String,
}

impl Instance {
    pub(crate) fn into_machine(self, zone: &str) -> Machine {
        let (name, word) = (&self.name, &self.status);
        let mut machine = Machine::new(reference(zone, name), name, state(word), word);
        machine.instance_type = self.machine_type.map(|link| last_segment(&link).to_owned());
        machine.created_at = self.creation_timestamp;
        let mut external = self.network_interfaces.iter().flat_map(|it| &it.access_configs);
        machine.ssh = external.find_map(|it| SshAddress::of(&it.address, descriptor().ssh_user));
        machine
    }
}

/// Every call takes a zone and a name, and both are known before the machine exists.
pub(crate) fn reference(zone: &str, name: &str) -> MachineRef {
    MachineRef::new(format!("{zone}/{name}"))
}

fn state(word: &str) -> MachineState {
    match word {
        "PENDING" | "PROVISIONING" | "STAGING" => MachineState::Starting,
        // Under repair it may come back, and before a graceful stop its guest still runs.
        "RUNNING" | "REPAIRING" | "PENDING_STOP" => MachineState::Running,
        // A terminated machine exists, and its disk bills.
        "STOPPING" | "STOPPED" | "SUSPENDING" | "SUSPENDED" | "TERMINATED" | "DEPROVISIONING" => {
            MachineState::Stopped
        }
        _ => MachineState::Unknown,
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Operation {
    pub(crate) name: String,
    status: String,
    error: Option<Errors>,
    http_error_status_code: Option<u16>,
}

#[derive(Deserialize)]
struct Errors {
    #[serde(default)]
    errors: Vec<OperationError>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct OperationError {
    code: String,
    message: String,
}

impl Operation {
    pub(crate) fn is_done(&self) -> bool {
        self.status == "DONE"
    }

    /// Why the call named `call` came to nothing, once its operation has ended so.
    pub(crate) fn failure(&self, call: &str, client: &Client) -> Option<Error> {
        let errors = &self.error.as_ref().filter(|_| self.is_done())?.errors;
        let kind = if errors.iter().any(|error| is_stock_out(call, &error.code)) {
            ErrorKind::NoCapacity
        } else if errors.iter().any(|error| error.code == "QUOTA_EXCEEDED") {
            ErrorKind::QuotaExceeded
        } else if let Some(400 | 404 | 412) = self.http_error_status_code {
            ErrorKind::InvalidConfig
        } else {
            ErrorKind::Unexpected
        };
        let words: Vec<_> = errors.iter().map(|it| in_words(&it.message, &it.code)).collect();
        let problem = format!("{call}: the operation failed: {}", client.quote(&words.join("; ")));
        Some(descriptor().error(kind, problem))
    }
}

pub(crate) fn is_stock_out(call: &str, code: &str) -> bool {
    match code.trim_end_matches("_WITH_DETAILS") {
        // A full subnet counts, since another region has another subnet.
        "ZONE_RESOURCE_POOL_EXHAUSTED" | "IP_SPACE_EXHAUSTED" => true,
        // A Spot machine was preempted before it ran.
        "UNSUPPORTED_OPERATION" => [INSERT, START].contains(&call),
        _ => false,
    }
}

pub(crate) fn in_words(message: &str, code: &str) -> String {
    if code.is_empty() { message.to_owned() } else { format!("{message} ({code})") }
}

/// The name at the end of a resource's path or link.
pub(crate) fn last_segment(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub(crate) fn region_of(zone: &str) -> &str {
    zone.rsplit_once('-').map_or(zone, |(region, _)| region)
}

/// Money in the billing services, which leave out a part that is zero.
#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Amount {
    pub(crate) currency_code: String,
    units: Number,
    nanos: Number,
}

impl Amount {
    pub(crate) fn value(&self) -> f64 {
        self.units.0 + self.nanos.0 / 1e9
    }
}
