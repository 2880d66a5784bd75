//! Crusoe's response types, machine states and errors.

use stado_core::prelude::*;

use crate::{auth, descriptor};

pub(crate) const LAUNCH: &str = "launch instance";
pub(crate) const START: &str = "start instance";
pub(crate) const STOP: &str = "stop instance";
pub(crate) const DELETE: &str = "delete instance";
pub(crate) const READ_OPERATION: &str = "read operation";

#[derive(Deserialize)]
pub(crate) struct Capacity {
    #[serde(default, rename = "type")]
    pub(crate) instance_type: String,
    pub(crate) location: String,
    /// A flag, not a count.
    pub(crate) quantity: Number,
}

#[derive(Deserialize)]
pub(crate) struct Operation {
    pub(crate) operation_id: String,
    pub(crate) state: Stage,
    pub(crate) metadata: Nested,
    pub(crate) result: Lenient<Problem>,
}

#[derive(Deserialize, Clone, Copy, PartialEq)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub(crate) enum Stage {
    Succeeded,
    Failed,
    /// Any other value also counts as unfinished.
    #[serde(other)]
    InProgress,
}

#[derive(Deserialize)]
pub(crate) struct Instance {
    id: String,
    name: Option<String>,
    state: Lenient<String>,
    #[serde(rename = "type")]
    instance_type: Lenient<Option<String>>,
    created_at: Lenient<Option<Timestamp>>,
    network_interfaces: Nested,
}

impl Instance {
    pub(crate) fn into_machine(self) -> Machine {
        let name = self.name.unwrap_or_default();
        let mut machine =
            Machine::new(MachineRef::new(self.id), &name, state(&self.state), &self.state);
        machine.instance_type = self.instance_type.into_inner();
        machine.created_at = self.created_at.into_inner();
        let mut hosts = self.network_interfaces.all("ips.public_ipv4.address").into_iter();
        machine.ssh = hosts.find_map(|host| SshAddress::of(host, descriptor().ssh_user));
        machine
    }
}

fn state(state_name: &str) -> MachineState {
    match state_name.strip_prefix("STATE_").unwrap_or(state_name) {
        "INITIALIZING" | "STARTING" => MachineState::Starting,
        "RUNNING" => MachineState::Running,
        "STOPPED" | "SHUTOFF" | "SHUTDOWN" | "POWER_SUSPENDED" | "PMSUSPENDED" => {
            MachineState::Stopped
        }
        "ERROR" | "CRASHED" => MachineState::Failed(Failure::Other(state_name.to_owned())),
        "DELETING" => MachineState::Ending,
        "DELETED" => MachineState::Ended,
        _ => MachineState::Unknown,
    }
}

/// The body of an error, and the result of a failed operation. The error code can be in either
/// field.
#[derive(Deserialize, Default)]
pub(crate) struct Problem {
    code: String,
    #[serde(default)]
    message: String,
}

impl Problem {
    pub(crate) fn summary(&self) -> String {
        format!("{} ({})", self.message, self.code)
    }

    /// The kind of shortage that the message describes, if any.
    pub(crate) fn shortage(&self) -> Option<ErrorKind> {
        const TOKENS: [(&str, ErrorKind); 4] = [
            ("out_of_stock", ErrorKind::NoCapacity),
            ("quota", ErrorKind::QuotaExceeded),
            ("payment", ErrorKind::NoCredit),
            ("funds", ErrorKind::NoCredit),
        ];
        let text = self.summary().to_lowercase().replace(' ', "_");
        TOKENS.into_iter().find_map(|(token, kind)| text.contains(token).then_some(kind))
    }
}

const CLOCK_ADVICE: &str = "a wrong clock on this host also makes the signature invalid";

pub(crate) struct CrusoeApi;

#[async_trait]
impl VendorApi for CrusoeApi {
    async fn authorize(&self, request: &mut Request, credential: &Credential) -> Result<()> {
        auth::sign(request, credential, Timestamp::now())
    }

    fn classify(&self, request: &Request, response: &Response) -> Refusal {
        let Some(problem) = response.json::<Problem>() else { return Refusal::foreign(response) };
        let summary = problem.summary();
        let with_advice = |advice| format!("{summary}; {advice}");
        match (response.status(), request.operation(), problem.shortage()) {
            (401, ..) => Refusal::by_status(response, with_advice(CLOCK_ADVICE)),
            (403 | 404, READ_OPERATION, _) | (404, DELETE, _) => {
                Refusal::new(ErrorKind::NotFound, summary)
            }
            (400..500, LAUNCH | START, Some(kind)) => Refusal::new(kind, summary),
            (400 | 404, LAUNCH, None) => {
                Refusal::new(ErrorKind::InvalidConfig, with_advice("check the crusoe settings"))
            }
            // It may still be shutting down.
            (400 | 409, START, None) => Refusal::vendor_fault(summary),
            (403 | 404, ..) => Refusal::by_status(response, with_advice("check crusoe.project_id")),
            _ => Refusal::by_status(response, summary),
        }
    }
}
