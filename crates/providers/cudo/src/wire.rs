//! The fields of Cudo's answers that we use, and its state words.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use stado_core::gpu_cloud::{Failure, Machine, MachineRef, MachineState, SshAddress};
use stado_core::wire::{Number, lenient};
use stado_core::{Money, Stock};

use crate::descriptor;
use crate::offers::Shape;

#[derive(Deserialize)]
pub(crate) struct Created {
    pub(crate) id: String,
}

#[derive(Deserialize)]
pub(crate) struct Found {
    #[serde(rename = "VM")]
    vm: Vm,
    #[serde(rename = "totalPriceHr", default, deserialize_with = "lenient")]
    price: Option<Decimal>,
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
    #[serde(default, deserialize_with = "lenient")]
    state: String,
    machine_type: Option<String>,
    public_ip_address: Option<String>,
    external_ip_address: Option<String>,
    #[serde(default, deserialize_with = "lenient")]
    create_time: Option<Timestamp>,
    #[serde(default, deserialize_with = "lenient")]
    price: VmPrice,
}

#[derive(Deserialize, Default)]
#[serde(rename_all = "camelCase")]
struct VmPrice {
    total_price_hr: Option<Decimal>,
}

#[derive(Deserialize, Clone, Copy)]
struct Decimal {
    value: Number,
}

impl Decimal {
    fn times(self, quantity: u64) -> Option<Money> {
        Money::dollars(self.value.0 * quantity as f64)
    }
}

impl Found {
    pub(crate) fn into_machine(self) -> Machine {
        let mut machine = self.vm.into_machine();
        machine.price = self.price.and_then(|price| price.times(1)).or(machine.price);
        machine
    }
}

impl Listed {
    /// An empty project may be answered with `{}`. Any other answer without the array is no list.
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
        machine.price = self.price.total_price_hr.and_then(|price| price.times(1));
        machine.created_at = self.create_time;
        let mut hosts = self.public_ip_address.iter().chain(&self.external_ip_address);
        machine.ssh = hosts.find_map(|host| SshAddress::of(host, descriptor().ssh_user));
        machine
    }
}

fn state(word: &str) -> MachineState {
    match word {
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

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Catalogue {
    pub(crate) machine_types: Vec<MachineType>,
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
    #[serde(default, deserialize_with = "lenient")]
    gpu_price_hr: Option<Decimal>,
    #[serde(default, deserialize_with = "lenient")]
    vcpu_price_hr: Option<Decimal>,
    #[serde(default, deserialize_with = "lenient")]
    memory_gib_price_hr: Option<Decimal>,
    #[serde(default, deserialize_with = "lenient")]
    min_storage_gib_price_hr: Option<Decimal>,
    #[serde(default, deserialize_with = "lenient")]
    ipv4_price_hr: Option<Decimal>,
}

impl MachineType {
    /// The sum of the parts, if every one of them can be read.
    pub(crate) fn price(&self, shape: Shape) -> Option<Money> {
        let parts = [
            (self.gpu_price_hr, shape.gpus.into()),
            (self.vcpu_price_hr, shape.vcpus.into()),
            (self.memory_gib_price_hr, shape.memory_gib),
            (self.min_storage_gib_price_hr, shape.disk_gib),
            (self.ipv4_price_hr, 1),
        ];
        parts.into_iter().map(|(rate, quantity)| rate?.times(quantity)).sum()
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
    pub(crate) fn broken_limit(&self, shape: Shape) -> Option<String> {
        // A ratio such as a third comes rounded. Close to the limit, the launch decides.
        const SLACK: f64 = 0.01;
        let (vcpus, memory_gib) = (f64::from(shape.vcpus), shape.memory_gib as f64);
        let (per_gpu, per_gib) = (vcpus / f64::from(shape.gpus.max(1)), vcpus / memory_gib);
        let limits = [
            (vcpus, self.min_vcpu, None, "vCPUs"),
            (memory_gib, self.min_memory_gib, None, "GiB of memory"),
            (per_gpu, self.min_vcpu_per_gpu, self.max_vcpu_per_gpu, "vCPUs a GPU"),
            (per_gib, self.min_vcpu_per_memory_gib, self.max_vcpu_per_memory_gib, "vCPUs a GiB"),
        ];
        limits.into_iter().find_map(|(value, least, most, unit)| {
            let least = least.filter(|least| value < least.0 * (1.0 - SLACK));
            // Protobuf's zero is a limit that was not set.
            let most = most.filter(|most| most.0 > 0.0 && value > most.0 * (1.0 + SLACK));
            (least.map(|least| format!("at least {} {unit}", least.0)))
                .or(most.map(|most| format!("at most {} {unit}", most.0)))
        })
    }
}
