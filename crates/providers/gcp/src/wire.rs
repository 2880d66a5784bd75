//! Compute Engine's instance and operation types, and its machine states.

use stado_core::prelude::*;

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
    status: Lenient<String>,
    machine_type: Lenient<Option<String>>,
    creation_timestamp: Lenient<Option<Timestamp>>,
    network_interfaces: Nested,
}

impl Instance {
    pub(crate) fn into_machine(self, zone: &str) -> Machine {
        let Self { name, status, .. } = &self;
        let mut machine = Machine::new(reference(zone, name), name, state(status), status);
        machine.instance_type = self.machine_type.as_deref().map(|it| last_segment(it).into());
        machine.created_at = self.creation_timestamp.into_inner();
        let mut hosts = self.network_interfaces.all("accessConfigs.natIP").into_iter();
        machine.ssh = hosts.find_map(|host| SshAddress::of(host, descriptor().ssh_user));
        machine
    }
}

/// Every call takes a zone and a name, and both are known before the machine exists.
pub(crate) fn reference(zone: &str, name: &str) -> MachineRef {
    MachineRef::new(format!("{zone}/{name}"))
}

fn state(state_name: &str) -> MachineState {
    match state_name {
        "PENDING" | "PROVISIONING" | "STAGING" => MachineState::Starting,
        // A machine under repair may come back, and one pending a stop still runs.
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

    /// The error of the call named `call`, if its operation has failed.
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
        let summary: Vec<_> = errors.iter().map(|it| describe(&it.message, &it.code)).collect();
        let problem =
            format!("{call}: the operation failed: {}", client.quote(&summary.join("; ")));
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

pub(crate) fn describe(message: &str, code: &str) -> String {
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
