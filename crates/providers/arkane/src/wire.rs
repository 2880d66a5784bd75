//! Arkane's response types, machine states and errors.

use serde::de::IgnoredAny;
use stado_core::prelude::*;

use crate::descriptor;

pub(crate) const READ: &str = "read instance";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Instance {
    id: String,
    name: Lenient<String>,
    #[serde(rename = "type")]
    instance_type: Lenient<Option<String>>,
    status: Lenient<String>,
    created_at: Lenient<Option<Timestamp>>,
}

impl Instance {
    pub(crate) fn into_machine(self) -> Machine {
        let mut machine =
            Machine::new(MachineRef::new(self.id), &self.name, state(&self.status), &self.status);
        machine.instance_type = self.instance_type.into_inner();
        machine.created_at = self.created_at.into_inner();
        machine
    }
}

fn state(state_name: &str) -> MachineState {
    match state_name.to_lowercase().as_str() {
        "running" => MachineState::Running,
        "stopping" | "stopped" | "suspended" | "hibernated" => MachineState::Stopped,
        "terminating" | "deleting" => MachineState::Ending,
        "terminated" | "deleted" => MachineState::Ended,
        "error" | "failed" => MachineState::Failed(Failure::Other(state_name.to_owned())),
        _ => MachineState::Unknown,
    }
}

pub(crate) const API: KeyApi = KeyApi::new(descriptor, classify).in_header("x-api-key");

/// The format of Arkane's errors is not known, so the body is quoted as it is.
fn classify(request: &Request, response: &Response) -> Refusal {
    match (response.status(), response.json::<IgnoredAny>()) {
        (404, _) if request.operation() == READ => {
            Refusal::new(ErrorKind::NotFound, response.text())
        }
        (401, _) | (_, Some(_)) => Refusal::by_status(response, response.text()),
        (_, None) => Refusal::foreign(response),
    }
}
