//! The fields that we use of a virtual machine and its parts, and their state words.

use std::collections::BTreeMap;

use serde::Deserialize;
use stado_core::gpu_cloud::{Failure, Machine, MachineRef, MachineState, SshAddress};
use stado_core::wire::lenient;

use crate::arm::is_within;
use crate::power::{KEEP_DISK_TAG, SELF_STOP_TAG};
use crate::refusal::is_no_capacity;

/// Stands between a machine's name and the rest of the name of each part that is made for it.
pub(crate) const PART_MARK: &str = "_stado-";

#[derive(Deserialize)]
pub(crate) struct Vm {
    pub(crate) id: String,
    pub(crate) name: String,
    #[serde(default, deserialize_with = "lenient")]
    pub(crate) location: String,
    #[serde(default, deserialize_with = "lenient")]
    pub(crate) properties: VmProperties,
    #[serde(default, deserialize_with = "lenient")]
    tags: BTreeMap<String, String>,
    #[serde(default, deserialize_with = "lenient")]
    identity: Option<Identity>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Identity {
    principal_id: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct VmProperties {
    #[serde(deserialize_with = "lenient")]
    provisioning_state: String,
    #[serde(deserialize_with = "lenient")]
    time_created: Option<jiff::Timestamp>,
    #[serde(deserialize_with = "lenient")]
    hardware_profile: HardwareProfile,
    #[serde(deserialize_with = "lenient")]
    network_profile: NetworkProfile,
    #[serde(deserialize_with = "lenient")]
    pub(crate) instance_view: Option<InstanceView>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct HardwareProfile {
    vm_size: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct NetworkProfile {
    network_interfaces: Vec<Link>,
}

#[derive(Deserialize)]
struct Link {
    id: String,
}

#[derive(Deserialize)]
pub(crate) struct InstanceView {
    statuses: Vec<Status>,
}

#[derive(Deserialize)]
struct Status {
    #[serde(default, deserialize_with = "lenient")]
    code: String,
    #[serde(default, deserialize_with = "lenient")]
    message: String,
}

impl Vm {
    pub(crate) fn to_machine(&self, addresses: &[Part], user: &str) -> Machine {
        let (state, word) = self.state();
        let mut machine = Machine::new(MachineRef::new(&self.name), &self.name, state, word);
        machine.instance_type.clone_from(&self.properties.hardware_profile.vm_size);
        machine.created_at = self.properties.time_created;
        let interfaces = &self.properties.network_profile.network_interfaces;
        machine.ssh = addresses.iter().find_map(|address| {
            let holder = address.properties.ip_configuration.as_ref()?;
            interfaces.iter().find(|interface| is_within(&holder.id, &interface.id))?;
            SshAddress::of(&address.properties.ip_address, user)
        });
        machine
    }

    /// With the word that decided it.
    pub(crate) fn state(&self) -> (MachineState, &str) {
        let (provisioning, power) = (self.properties.provisioning_state.as_str(), self.power());
        let by_power = match power.to_lowercase().as_str() {
            "creating" | "starting" => MachineState::Starting,
            "running" => MachineState::Running,
            "stopping" | "stopped" | "deallocating" | "deallocated" => MachineState::Stopped,
            _ => MachineState::Unknown,
        };
        match provisioning.to_lowercase().as_str() {
            // A machine can show as stopped while it is being made.
            "creating" => (MachineState::Starting, provisioning),
            "deleting" => (MachineState::Ending, provisioning),
            // A start or a stop has failed. Its disk may hold a result, and a later start may succeed.
            "failed" if self.tags.contains_key(KEEP_DISK_TAG) && power.is_empty() => {
                (MachineState::Stopped, provisioning)
            }
            "failed" if self.tags.contains_key(KEEP_DISK_TAG) => (by_power, power),
            "failed" if power.is_empty() || by_power == MachineState::Stopped => {
                (MachineState::Failed(self.failure()), provisioning)
            }
            // "Failed" speaks of the last operation alone.
            "succeeded" | "updating" | "migrating" | "failed" => (by_power, power),
            _ => (MachineState::Unknown, provisioning),
        }
    }

    /// The object id of its own identity, if that was made for it to stop itself.
    pub(crate) fn self_stop_principal(&self) -> Option<&str> {
        let identity = self.identity.as_ref().filter(|_| self.tags.contains_key(SELF_STOP_TAG))?;
        Some(&identity.principal_id)
    }

    pub(crate) fn needs_instance_view(&self) -> bool {
        !matches!(self.state().0, MachineState::Starting | MachineState::Ending)
    }

    /// Whether Azure has found it a host.
    pub(crate) fn is_allocated(&self) -> bool {
        ["starting", "running"].iter().any(|word| self.power().eq_ignore_ascii_case(word))
    }

    fn power(&self) -> &str {
        self.status("PowerState/").map_or("", |(word, _)| word)
    }

    fn failure(&self) -> Failure {
        match self.status("ProvisioningState/failed/") {
            Some((code, _)) if is_no_capacity(code) => Failure::NoCapacity,
            Some((code, message)) => Failure::Other(format!("{message} ({code})")),
            None => Failure::Other("its provisioning failed".to_owned()),
        }
    }

    /// What follows `prefix` in a status's code, and the status's message.
    fn status(&self, prefix: &str) -> Option<(&str, &str)> {
        self.properties.instance_view.as_ref()?.statuses.iter().find_map(|status| {
            let (start, rest) = status.code.split_at_checked(prefix.len())?;
            start.eq_ignore_ascii_case(prefix).then_some((rest, status.message.as_str()))
        })
    }
}

/// A disk, a network interface or a public address.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Part {
    pub(crate) name: String,
    #[serde(default, deserialize_with = "lenient")]
    pub(crate) location: String,
    #[serde(default, deserialize_with = "lenient")]
    managed_by: String,
    #[serde(default, deserialize_with = "lenient")]
    properties: PartProperties,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PartProperties {
    #[serde(deserialize_with = "lenient")]
    provisioning_state: String,
    #[serde(deserialize_with = "lenient")]
    virtual_machine: Option<Link>,
    #[serde(deserialize_with = "lenient")]
    ip_configuration: Option<Link>,
    #[serde(deserialize_with = "lenient")]
    ip_address: String,
}

impl Part {
    /// The name of the machine that this adapter had it made for.
    pub(crate) fn owner(&self) -> Option<&str> {
        self.name.rsplit_once(PART_MARK).map(|(owner, _)| owner).filter(|owner| !owner.is_empty())
    }

    pub(crate) fn is_attached(&self) -> bool {
        !self.managed_by.is_empty()
            || self.properties.virtual_machine.is_some()
            || self.properties.ip_configuration.is_some()
    }

    pub(crate) fn is_being_deleted(&self) -> bool {
        self.properties.provisioning_state.eq_ignore_ascii_case("deleting")
    }
}
