//! Azure's virtual machine and part types, and their states.

use std::collections::BTreeMap;

use stado_core::prelude::*;

use crate::arm::is_within;
use crate::vendor_api::is_no_capacity;

/// Separates a machine's name from the rest of the name of each of its parts.
pub(crate) const PART_SEPARATOR: &str = "_stado-";
/// The tag of a machine that has an identity for deallocating itself.
pub(crate) const SELF_STOP_TAG: &str = "stado-self-stop";
/// The tag of a machine that was sent a stop or a restart.
pub(crate) const KEEP_DISK_TAG: &str = "stado-keep-disk";

#[derive(Deserialize)]
pub(crate) struct Vm {
    pub(crate) id: String,
    pub(crate) name: String,
    pub(crate) location: Lenient<String>,
    pub(crate) properties: Lenient<VmProperties>,
    tags: Lenient<BTreeMap<String, String>>,
    identity: Nested,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct VmProperties {
    provisioning_state: Lenient<String>,
    time_created: Lenient<Option<Timestamp>>,
    hardware_profile: Nested,
    network_profile: Nested,
    pub(crate) instance_view: Lenient<Option<InstanceView>>,
}

#[derive(Deserialize)]
pub(crate) struct InstanceView {
    statuses: Vec<Status>,
}

#[derive(Deserialize)]
struct Status {
    code: Lenient<String>,
    message: Lenient<String>,
}

impl Vm {
    pub(crate) fn to_machine(&self, addresses: &[Part], user: &str) -> Machine {
        let (state, state_name) = self.state();
        let mut machine = Machine::new(MachineRef::new(&self.name), &self.name, state, state_name);
        machine.instance_type = self.properties.hardware_profile.at("vmSize");
        machine.created_at = self.properties.time_created.into_inner();
        let interfaces = self.properties.network_profile.all::<&str>("networkInterfaces.id");
        machine.ssh = addresses.iter().find_map(|address| {
            let holder = address.properties.at("ipConfiguration.id")?;
            interfaces.iter().find(|interface| is_within(holder, interface))?;
            SshAddress::of(address.properties.text("ipAddress"), user)
        });
        machine
    }

    /// Returns the state, and Azure's name for it.
    pub(crate) fn state(&self) -> (MachineState, &str) {
        let provisioning = self.properties.provisioning_state.as_str();
        let power = self.power();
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
            // A start or a stop has failed. Its disk may contain a result, and a later start may
            // succeed.
            "failed" if self.tags.contains_key(KEEP_DISK_TAG) && power.is_empty() => {
                (MachineState::Stopped, provisioning)
            }
            "failed" if self.tags.contains_key(KEEP_DISK_TAG) => (by_power, power),
            "failed" if power.is_empty() || by_power == MachineState::Stopped => {
                (MachineState::Failed(self.failure()), provisioning)
            }
            // "Failed" refers only to the last operation.
            "succeeded" | "updating" | "migrating" | "failed" => (by_power, power),
            _ => (MachineState::Unknown, provisioning),
        }
    }

    /// The object id of its own identity, if that was made for it to stop itself.
    pub(crate) fn self_stop_principal(&self) -> Option<&str> {
        self.identity.at("principalId").filter(|_| self.tags.contains_key(SELF_STOP_TAG))
    }

    pub(crate) fn needs_instance_view(&self) -> bool {
        !matches!(self.state().0, MachineState::Starting | MachineState::Ending)
    }

    /// Whether Azure has found it a host.
    pub(crate) fn is_allocated(&self) -> bool {
        matches!(self.power().to_lowercase().as_str(), "starting" | "running")
    }

    fn power(&self) -> &str {
        self.status("PowerState/").map_or("", |(state_name, _)| state_name)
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
    pub(crate) location: Lenient<String>,
    managed_by: Lenient<String>,
    properties: Nested,
}

impl Part {
    /// The name of the machine that this adapter created the part for.
    pub(crate) fn owner(&self) -> Option<&str> {
        let (owner, _) = self.name.rsplit_once(PART_SEPARATOR)?;
        (!owner.is_empty()).then_some(owner)
    }

    pub(crate) fn is_attached(&self) -> bool {
        let has = |link| self.properties.at::<&str>(link).is_some();
        !self.managed_by.is_empty() || has("virtualMachine.id") || has("ipConfiguration.id")
    }

    pub(crate) fn is_being_deleted(&self) -> bool {
        self.properties.text("provisioningState").eq_ignore_ascii_case("deleting")
    }
}
