//! Arkane's answers, state words and refusals.

use async_trait::async_trait;
use http::HeaderName;
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use stado_core::client::{Refusal, Request, Response, VendorApi};
use stado_core::credential::Credential;
use stado_core::gpu_cloud::{Failure, Machine, MachineRef, MachineState};
use stado_core::wire::lenient;
use stado_core::{ErrorKind, Result};

use crate::descriptor;

pub(crate) const READ: &str = "read instance";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Instance {
    id: String,
    #[serde(default, deserialize_with = "lenient")]
    name: String,
    #[serde(default, deserialize_with = "lenient", rename = "type")]
    instance_type: Option<String>,
    #[serde(default, deserialize_with = "lenient")]
    status: String,
    #[serde(default, deserialize_with = "lenient")]
    created_at: Option<Timestamp>,
}

impl Instance {
    pub(crate) fn into_machine(self) -> Machine {
        let mut machine =
            Machine::new(MachineRef::new(self.id), &self.name, state(&self.status), &self.status);
        (machine.instance_type, machine.created_at) = (self.instance_type, self.created_at);
        machine
    }
}

fn state(word: &str) -> MachineState {
    match word.to_lowercase().as_str() {
        "running" => MachineState::Running,
        "stopping" | "stopped" | "suspended" | "hibernated" => MachineState::Stopped,
        "terminating" | "deleting" => MachineState::Ending,
        "terminated" | "deleted" => MachineState::Ended,
        "error" | "failed" => MachineState::Failed(Failure::Other(word.to_owned())),
        _ => MachineState::Unknown,
    }
}

pub(crate) struct ArkaneApi;

#[async_trait]
impl VendorApi for ArkaneApi {
    async fn authorize(&self, request: &mut Request, credential: &Credential) -> Result<()> {
        let header = HeaderName::from_static("x-api-key");
        request.set_secret_header(descriptor(), header, credential.expose("api_key"))
    }

    /// The form of Arkane's refusals is not known, so the body is quoted as it is.
    fn classify(&self, request: &Request, response: &Response) -> Refusal {
        match (response.status(), response.json::<IgnoredAny>()) {
            (404, _) if request.operation() == READ => {
                Refusal::new(ErrorKind::NotFound, response.text())
            }
            (401, _) | (_, Some(_)) => Refusal::by_status(response, response.text()),
            (_, None) => Refusal::foreign(response),
        }
    }
}
