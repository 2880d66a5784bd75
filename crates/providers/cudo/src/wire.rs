//! Cudo's response types, machine states and errors.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use stado_core::prelude::*;

use crate::{Shape, descriptor};

#[derive(Deserialize)]
pub(crate) struct Found {
    #[serde(rename = "VM")]
    vm: Vm,
    #[serde(rename = "totalPriceHr")]
    price: Nested,
}

#[derive(Deserialize)]
pub(crate) struct Listed {
    #[serde(rename = "VMs")]
    vms: Option<Vec<Vm>>,
    #[serde(flatten)]
    other_fields: BTreeMap<String, IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Vm {
    id: String,
    state: Lenient<String>,
    machine_type: Option<String>,
    public_ip_address: Option<String>,
    external_ip_address: Option<String>,
    create_time: Lenient<Option<Timestamp>>,
    price: Nested,
}

/// The price of `quantity` at the rate that `prices` has at `path`.
fn price_at(prices: &Nested, path: &str, quantity: u64) -> Option<Money> {
    Money::dollars(prices.at::<Number>(path)?.0 * quantity as f64)
}

impl Found {
    pub(crate) fn into_machine(self) -> Machine {
        let mut machine = self.vm.into_machine();
        machine.price = price_at(&self.price, "value", 1).or(machine.price);
        machine
    }
}

impl Listed {
    /// An empty project may be listed as `{}`. Any other response without the array is invalid.
    pub(crate) fn into_machines(self) -> Option<Vec<Machine>> {
        let vms = self.vms.or(self.other_fields.is_empty().then(Vec::new))?;
        Some(vms.into_iter().map(Vm::into_machine).collect())
    }
}

impl Vm {
    fn into_machine(self) -> Machine {
        let reference = MachineRef::new(&self.id);
        let mut machine = Machine::new(reference, &self.id, state(&self.state), &self.state);
        machine.instance_type = self.machine_type;
        machine.price = price_at(&self.price, "totalPriceHr.value", 1);
        machine.created_at = self.create_time.into_inner();
        let mut hosts = self.public_ip_address.iter().chain(&self.external_ip_address);
        machine.ssh = hosts.find_map(|host| SshAddress::of(host, descriptor().ssh_user));
        machine
    }
}

fn state(state_name: &str) -> MachineState {
    match state_name {
        "PENDING" | "CLONING" | "STARTING" | "RECREATING" => MachineState::Starting,
        "ACTIVE" | "MIGRATING" | "HOTPLUGGING" | "RESIZING" | "RESIZING_DISK"
        | "CREATING_SNAPSHOT" | "DELETING_SNAPSHOT" | "REVERTING_SNAPSHOT" => MachineState::Running,
        "STOPPING" | "STOPPED" | "SUSPENDING" | "SUSPENDED" => MachineState::Stopped,
        "FAILED" => MachineState::Failed(Failure::Other("Cudo reports it as FAILED".to_owned())),
        "DELETING" => MachineState::Ending,
        "DELETED" => MachineState::Ended,
        _ => MachineState::Unknown,
    }
}

/// A class of host in one data centre.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct MachineType {
    pub(crate) data_center_id: String,
    pub(crate) machine_type: String,
    max_gpu_free: Option<Number>,
    max_vcpu_free: Option<Number>,
    max_memory_gib_free: Option<Number>,
    max_storage_gib_free: Option<Number>,
    min_vcpu: Option<Number>,
    min_memory_gib: Option<Number>,
    min_vcpu_per_gpu: Option<Number>,
    max_vcpu_per_gpu: Option<Number>,
    min_vcpu_per_memory_gib: Option<Number>,
    max_vcpu_per_memory_gib: Option<Number>,
    gpu_price_hr: Nested,
    vcpu_price_hr: Nested,
    memory_gib_price_hr: Nested,
    min_storage_gib_price_hr: Nested,
    ipv4_price_hr: Nested,
}

impl MachineType {
    /// The sum of the parts, if every one of them can be read.
    pub(crate) fn price(&self, shape: Shape) -> Option<Money> {
        let parts = [
            (&self.gpu_price_hr, shape.gpus.into()),
            (&self.vcpu_price_hr, shape.vcpus.into()),
            (&self.memory_gib_price_hr, shape.memory_gib),
            (&self.min_storage_gib_price_hr, shape.disk_gib),
            (&self.ipv4_price_hr, 1),
        ];
        parts.into_iter().map(|(rate, quantity)| price_at(rate, "value", quantity)).sum()
    }

    pub(crate) fn stock(&self, shape: Shape) -> Stock {
        let room = [
            (self.max_gpu_free, shape.gpus.into()),
            (self.max_vcpu_free, shape.vcpus.into()),
            (self.max_memory_gib_free, shape.memory_gib),
            (self.max_storage_gib_free, shape.disk_gib),
        ];
        if room.iter().any(|(free, wanted)| free.is_some_and(|free| free.0 < *wanted as f64)) {
            return Stock::SoldOut;
        }
        self.max_gpu_free.map_or(Stock::Unknown, |_| Stock::Available)
    }

    /// The first of the type's limits that `shape` is outside, as in "at most 12 vCPUs a GPU".
    pub(crate) fn violated_limit(&self, shape: Shape) -> Option<String> {
        // Ratios such as a third are rounded, so near the limit the launch decides.
        const SLACK: f64 = 0.01;
        let vcpus = f64::from(shape.vcpus);
        let memory_gib = shape.memory_gib as f64;
        let per_gpu = vcpus / f64::from(shape.gpus.max(1));
        let per_gib = vcpus / memory_gib;
        let limits = [
            (vcpus, self.min_vcpu, None, "vCPUs"),
            (memory_gib, self.min_memory_gib, None, "GiB of memory"),
            (per_gpu, self.min_vcpu_per_gpu, self.max_vcpu_per_gpu, "vCPUs a GPU"),
            (per_gib, self.min_vcpu_per_memory_gib, self.max_vcpu_per_memory_gib, "vCPUs a GiB"),
        ];
        limits.into_iter().find_map(|(value, min, max, unit)| {
            let min = min.filter(|min| value < min.0 * (1.0 - SLACK));
            // Protobuf's zero is a limit that was not set.
            let max = max.filter(|max| max.0 > 0.0 && value > max.0 * (1.0 + SLACK));
            (min.map(|min| format!("at least {} {unit}", min.0)))
                .or(max.map(|max| format!("at most {} {unit}", max.0)))
        })
    }
}

pub(crate) const LAUNCH: &str = "create machine";
pub(crate) const READ: &str = "read machine";
pub(crate) const TERMINATE: &str = "terminate machine";

const GRPC_NOT_FOUND: u16 = 5;
const GRPC_FAILED_PRECONDITION: u16 = 9;

#[derive(Deserialize)]
struct Problem {
    /// A gRPC number, or the HTTP status with the gRPC name in `status`.
    code: u16,
    status: Lenient<String>,
    message: Lenient<String>,
    details: Nested,
}

impl Problem {
    fn has_code(&self, number: u16, name: &str) -> bool {
        self.code == number || self.status == name
    }

    fn has_detail(&self, kind: &str) -> bool {
        self.details.all::<&str>("@type").iter().any(|detail| detail.ends_with(kind))
    }
}

pub(crate) const API: KeyApi = KeyApi { is_rate_limit, ..KeyApi::new(descriptor, classify) };

/// Cudo's own 429 may also be a stock-out or a quota.
fn is_rate_limit(response: &Response) -> bool {
    response.status() == 429 && response.json::<Problem>().is_none()
}

fn classify(request: &Request, response: &Response) -> Refusal {
    let Some(problem) = response.json::<Problem>() else { return Refusal::foreign(response) };
    let summary = format!("{} (code {})", problem.message, problem.code);
    let kind = match (request.operation(), response.status()) {
        (_, 401..=403) => return Refusal::by_status(response, summary),
        (LAUNCH, _) => return refused_launch(&problem, response, summary),
        (_, 429) => ErrorKind::RateLimited,
        (READ, 404) if problem.has_code(GRPC_NOT_FOUND, "NOT_FOUND") => ErrorKind::NotFound,
        // Only a read may prove that a machine is gone.
        (READ | TERMINATE, _) => ErrorKind::Unexpected,
        (_, 400 | 404) => return Refusal::check_settings("cudo.project_id", &summary),
        _ => ErrorKind::Unexpected,
    };
    Refusal::new(kind, summary)
}

fn refused_launch(problem: &Problem, response: &Response, summary: String) -> Refusal {
    let precondition = problem.has_code(GRPC_FAILED_PRECONDITION, "FAILED_PRECONDITION");
    let is_throttled = response.header("retry-after").is_some()
        || problem.has_detail("RetryInfo")
        || mentions(&problem.message, &["rate limit", "too many requests"]);
    let kind = match response.status() {
        // A machine has this name and may come from this launch, so the caller must look for it.
        409 => return Refusal::vendor_fault(summary),
        400 | 429 if mentions(&problem.message, &["no hosts available"]) => ErrorKind::NoCapacity,
        429 if is_throttled => ErrorKind::RateLimited,
        429 if problem.has_detail("QuotaFailure") || mentions(&problem.message, &["quota"]) => {
            ErrorKind::QuotaExceeded
        }
        429 => ErrorKind::NoCapacity,
        400 if precondition
            && mentions(&problem.message, &["credit", "funds", "payment", "billing"]) =>
        {
            ErrorKind::NoCredit
        }
        400 if precondition && mentions(&problem.message, &["network", "address"]) => {
            ErrorKind::NoCapacity
        }
        400 | 404 => {
            let settings = "cudo.project_id, data_center, image_id, vcpus and memory_gib";
            return Refusal::check_settings(settings, &summary);
        }
        _ => ErrorKind::Unexpected,
    };
    Refusal::new(kind, summary)
}
