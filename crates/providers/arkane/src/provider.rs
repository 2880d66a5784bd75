//! The [`GpuCloud`] implementation, with Arkane's response type, machine states and errors.

use serde::de::IgnoredAny;
use stado_core::prelude::*;

use crate::{Config, descriptor};

const BASE_URL: &str = "https://console.arkanecloud.com/api/compute/instances";

/// The machines of one Arkane Cloud account.
#[derive(Debug)]
pub struct Arkane {
    client: RestClient,
}

impl Arkane {
    /// Builds the adapter. This makes no call and reads no credential.
    pub fn new(config: Config, credentials: SharedCredentials) -> Result<Self> {
        let client = RestClient::new(descriptor(), BASE_URL, &config.common, credentials, API)?;
        Ok(Self { client })
    }
}

#[async_trait]
impl GpuCloud for Arkane {
    fn descriptor(&self) -> &'static Descriptor {
        descriptor()
    }

    async fn offers(&self, _: &Need) -> Result<Vec<Offer>> {
        Ok(Vec::new())
    }

    async fn launch(&self, request: &LaunchRequest, _: Option<&MachineRef>) -> Result<Launch> {
        request.check(descriptor())?;
        Err(descriptor().unsupported("no machine is launched here"))
    }

    async fn get(&self, machine: &MachineRef) -> Result<Option<Machine>> {
        let request = self.client.get(READ, &[&machine.id]);
        match self.client.json_if_found::<Instance>(&request).await? {
            Some(instance) => Ok(Some(instance.into_machine())),
            // The route is unverified, and a wrong route would return 404 too.
            None => Ok(self.list().await?.into_iter().find(|it| it.reference.id == machine.id)),
        }
    }

    async fn list(&self) -> Result<Vec<Machine>> {
        let request = self.client.get("list instances", &[]);
        let instances: Vec<Instance> = self.client.json(&request).await?;
        Ok(instances.into_iter().map(Instance::into_machine).collect())
    }

    async fn release(&self, machine: &MachineRef) -> Result<Release> {
        // A 404 here stays an error: only the next read can tell it from a wrong route.
        let request = self.client.delete("delete instance", &[&machine.id]);
        release_by(self, machine, self.client.send(&request)).await
    }
}

const READ: &str = "read instance";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Instance {
    id: String,
    name: Lenient<String>,
    #[serde(rename = "type")]
    instance_type: Lenient<Option<String>>,
    status: Lenient<String>,
    created_at: Lenient<Option<Timestamp>>,
}

impl Instance {
    fn into_machine(self) -> Machine {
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

const API: KeyApi = KeyApi::new(descriptor, classify).in_header("x-api-key");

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
