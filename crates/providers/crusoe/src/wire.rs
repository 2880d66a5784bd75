//! The fields of Crusoe's answers that we use, its state words and its refusals.

use async_trait::async_trait;
use jiff::Timestamp;
use serde::Deserialize;
use stado_core::client::{Refusal, Request, Response, VendorApi};
use stado_core::credential::Credential;
use stado_core::gpu_cloud::{Failure, Machine, MachineRef, MachineState, SshAddress};
use stado_core::wire::{Number, lenient};
use stado_core::{ErrorKind, Result};

use crate::{auth, descriptor};

pub(crate) const LAUNCH: &str = "launch instance";
pub(crate) const START: &str = "start instance";
pub(crate) const STOP: &str = "stop instance";
pub(crate) const DELETE: &str = "delete instance";
pub(crate) const READ_OPERATION: &str = "read operation";

#[derive(Deserialize)]
pub(crate) struct Page<T> {
    pub(crate) items: Vec<T>,
    pub(crate) next_page_token: Option<String>,
}

#[derive(Deserialize)]
pub(crate) struct Capacity {
    #[serde(default, rename = "type")]
    pub(crate) instance_type: String,
    pub(crate) location: String,
    /// A yes or a no, not a count.
    pub(crate) quantity: Number,
}

#[derive(Deserialize)]
pub(crate) struct Started {
    pub(crate) operation: Operation,
}

#[derive(Deserialize)]
pub(crate) struct Operation {
    pub(crate) operation_id: String,
    pub(crate) state: Stage,
    #[serde(default, deserialize_with = "lenient")]
    pub(crate) metadata: Subject,
    #[serde(default, deserialize_with = "lenient")]
    pub(crate) result: Problem,
}

#[derive(Deserialize, Clone, Copy, PartialEq)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub(crate) enum Stage {
    Succeeded,
    Failed,
    /// Any other word proves no end either.
    #[serde(other)]
    InProgress,
}

#[derive(Deserialize, Default)]
pub(crate) struct Subject {
    pub(crate) id: String,
}

#[derive(Deserialize)]
pub(crate) struct Instance {
    id: String,
    name: Option<String>,
    #[serde(default, deserialize_with = "lenient")]
    state: String,
    #[serde(default, rename = "type", deserialize_with = "lenient")]
    instance_type: Option<String>,
    #[serde(default, deserialize_with = "lenient")]
    created_at: Option<Timestamp>,
    #[serde(default, deserialize_with = "lenient")]
    network_interfaces: Vec<Interface>,
}

#[derive(Deserialize)]
struct Interface {
    ips: Vec<Addresses>,
}

#[derive(Deserialize)]
struct Addresses {
    public_ipv4: Option<Address>,
}

#[derive(Deserialize)]
struct Address {
    address: String,
}

impl Instance {
    pub(crate) fn into_machine(self) -> Machine {
        let (name, word) = (self.name.unwrap_or_default(), self.state);
        let mut machine = Machine::new(MachineRef::new(self.id), &name, state(&word), &word);
        machine.instance_type = self.instance_type;
        machine.created_at = self.created_at;
        let mut addresses = self.network_interfaces.into_iter().flat_map(|interface| interface.ips);
        machine.ssh = addresses
            .find_map(|it| SshAddress::of(&it.public_ipv4?.address, descriptor().ssh_user));
        machine
    }
}

fn state(word: &str) -> MachineState {
    match word.strip_prefix("STATE_").unwrap_or(word) {
        "INITIALIZING" | "STARTING" => MachineState::Starting,
        "RUNNING" => MachineState::Running,
        "STOPPED" | "SHUTOFF" | "SHUTDOWN" | "POWER_SUSPENDED" | "PMSUSPENDED" => {
            MachineState::Stopped
        }
        "ERROR" | "CRASHED" => MachineState::Failed(Failure::Other(word.to_owned())),
        "DELETING" => MachineState::Ending,
        "DELETED" => MachineState::Ended,
        _ => MachineState::Unknown,
    }
}

/// The body of a refusal, and the result of a failed operation. Either field may hold the token.
#[derive(Deserialize, Default)]
pub(crate) struct Problem {
    code: String,
    #[serde(default)]
    message: String,
}

impl Problem {
    pub(crate) fn words(&self) -> String {
        format!("{} ({})", self.message, self.code)
    }

    fn says(&self, token: &str) -> bool {
        self.words().to_lowercase().replace(' ', "_").contains(token)
    }

    /// What a launch was short of, if the words tell.
    pub(crate) fn shortage(&self) -> Option<ErrorKind> {
        const TOKENS: [(&str, ErrorKind); 4] = [
            ("out_of_stock", ErrorKind::NoCapacity),
            ("quota", ErrorKind::QuotaExceeded),
            ("payment", ErrorKind::NoCredit),
            ("funds", ErrorKind::NoCredit),
        ];
        TOKENS.into_iter().find_map(|(token, kind)| self.says(token).then_some(kind))
    }
}

pub(crate) struct CrusoeApi;

#[async_trait]
impl VendorApi for CrusoeApi {
    async fn authorize(&self, request: &mut Request, credential: &Credential) -> Result<()> {
        auth::sign(request, credential, Timestamp::now())
    }

    fn classify(&self, request: &Request, response: &Response) -> Refusal {
        let Some(problem) = response.json::<Problem>() else { return Refusal::foreign(response) };
        let words = problem.words();
        match (response.status(), request.operation(), problem.shortage()) {
            (401, ..) => Refusal::by_status(
                response,
                format!("{words}; a wrong clock on this host spoils the signature too"),
            ),
            (403 | 404, READ_OPERATION, _) | (404, DELETE, _) => {
                Refusal::new(ErrorKind::NotFound, words)
            }
            (400..500, LAUNCH | START, Some(kind)) => Refusal::new(kind, words),
            (400 | 404, LAUNCH, None) => Refusal::new(
                ErrorKind::InvalidConfig,
                format!("{words}; check the crusoe settings"),
            ),
            // It may still be shutting down.
            (400 | 409, START, None) => Refusal::vendor_fault(words),
            (403 | 404, ..) => {
                Refusal::by_status(response, format!("{words}; check crusoe.project_id"))
            }
            _ => Refusal::by_status(response, words),
        }
    }
}
