//! Nebius's response types and machine states. Its JSON omits every zero value: an empty list,
//! `false`, or the first value of an enum.

use stado_core::prelude::*;

use crate::{descriptor, vendor_api};

/// The label of our machines. Only their operations are read when they are found stopped.
pub(crate) const LABEL: (&str, &str) = ("managed-by", "stado");

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Page<T> {
    #[serde(default = "Vec::new", alias = "operations")]
    pub(crate) items: Vec<T>,
    pub(crate) next_page_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Operation {
    pub(crate) id: String,
    #[serde(default)]
    pub(crate) resource_id: String,
    pub(crate) created_at: Lenient<Option<Timestamp>>,
    status: Option<vendor_api::Status>,
}

impl Operation {
    pub(crate) fn is_done(&self) -> bool {
        self.status.is_some()
    }

    pub(crate) fn failure(&self, call: &str, client: &Client) -> Option<Error> {
        let status = self.status.as_ref().filter(|status| status.code != 0)?;
        let problem = format!("{call}: the operation failed: {}", client.quote(&status.summary()));
        Some(descriptor().error(status.kind(), problem))
    }
}

#[derive(Deserialize)]
pub(crate) struct Instance {
    metadata: Metadata,
    spec: Nested,
    #[serde(default)]
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    id: String,
    #[serde(default)]
    name: String,
    created_at: Lenient<Option<Timestamp>>,
    labels: Nested,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    state: String,
    reconciling: bool,
    network_interfaces: Nested,
}

impl Instance {
    pub(crate) fn has_our_label(&self) -> bool {
        self.metadata.labels.text(LABEL.0) == LABEL.1
    }

    pub(crate) fn into_machine(self) -> Machine {
        let Self { metadata, spec, status } = self;
        let reference = MachineRef::new(metadata.id);
        let mut machine =
            Machine::new(reference, &metadata.name, status.machine_state(), &status.state);
        let kind = spec.at::<&str>("resources.platform").zip(spec.at::<&str>("resources.preset"));
        machine.instance_type = kind.map(|(platform, preset)| format!("{platform}/{preset}"));
        machine.created_at = metadata.created_at.into_inner();
        let cidr = status.network_interfaces.text("publicIpAddress.address");
        let host = cidr.split('/').next().unwrap_or_default();
        machine.ssh = SshAddress::of(host, descriptor().ssh_user);
        machine
    }
}

impl Status {
    fn machine_state(&self) -> MachineState {
        match self.state.as_str() {
            "" | "UNSPECIFIED" | "CREATING" | "STARTING" => MachineState::Starting,
            // Every new machine begins like this.
            "STOPPED" if self.reconciling => MachineState::Starting,
            "RUNNING" | "UPDATING" => MachineState::Running,
            "STOPPING" | "STOPPED" => MachineState::Stopped,
            "ERROR" => MachineState::Failed(Failure::Other("its state is ERROR".to_owned())),
            "DELETING" => MachineState::Ending,
            _ => MachineState::Unknown,
        }
    }
}
