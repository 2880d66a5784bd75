//! Box's answers, state words and refusals.

use async_trait::async_trait;
use jiff::Timestamp;
use serde::Deserialize;
use stado_core::client::{Client, Refusal, Request, Response, VendorApi};
use stado_core::credential::Credential;
use stado_core::gpu_cloud::{Failure, Machine, MachineRef, MachineState, SshAddress};
use stado_core::wire::lenient;
use stado_core::{ErrorKind, Result};

use crate::descriptor;

pub(crate) const CREATE: &str = "create sandbox";
pub(crate) const READ: &str = "read sandbox";
pub(crate) const RESUME: &str = "resume sandbox";
pub(crate) const STOP: &str = "stop sandbox";
pub(crate) const DELETE: &str = "delete sandbox";

#[derive(Deserialize)]
pub(crate) struct One {
    pub sandbox: Sandbox,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Page {
    pub sandboxes: Vec<Sandbox>,
    pub page_info: Option<PageInfo>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PageInfo {
    pub has_more: bool,
    pub next_cursor: Option<String>,
}

#[derive(Deserialize)]
pub(crate) struct Deletion {
    operation: Operation,
}

#[derive(Deserialize)]
struct Operation {
    status: String,
}

impl Deletion {
    pub(crate) fn is_complete(&self) -> bool {
        self.operation.status == "completed"
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Sandbox {
    id: String,
    #[serde(default, deserialize_with = "lenient")]
    name: String,
    #[serde(default, deserialize_with = "lenient")]
    state: String,
    #[serde(default, deserialize_with = "lenient")]
    error: String,
    #[serde(default, deserialize_with = "lenient", rename = "type")]
    instance_type: Option<String>,
    #[serde(default, deserialize_with = "lenient")]
    created_at: Option<Timestamp>,
    #[serde(default, deserialize_with = "lenient")]
    setup_status: String,
    #[serde(default, deserialize_with = "lenient")]
    setup_error: String,
    #[serde(default, deserialize_with = "lenient")]
    ip: String,
    #[serde(default, deserialize_with = "lenient")]
    ssh_endpoint: String,
}

impl Sandbox {
    pub(crate) fn into_machine(self, client: &Client) -> Machine {
        let (state, ssh) = (self.state(client), self.ssh());
        let mut machine = Machine::new(MachineRef::new(self.id), &self.name, state, &self.state);
        (machine.instance_type, machine.created_at) = (self.instance_type, self.created_at);
        machine.ssh = ssh;
        machine
    }

    fn state(&self, client: &Client) -> MachineState {
        let failed = |words: String| MachineState::Failed(Failure::Other(client.quote(&words)));
        match self.state.as_str() {
            "init" | "provisioning" | "provisioned" | "cloning" => MachineState::Starting,
            // It would stay ready, and bill, with no agent ever to come.
            "ready" | "idle" | "running" if self.setup_status == "failed" => {
                failed(format!("its setup script failed: {}", self.setup_error))
            }
            "ready" | "idle" | "running" => MachineState::Running,
            "archiving" | "archived" | "stopped" => MachineState::Stopped,
            "error" => failed(format!("error: {}", self.error)),
            "cancelled" => MachineState::Failed(Failure::NoCapacity),
            _ => MachineState::Unknown,
        }
    }

    fn ssh(&self) -> Option<SshAddress> {
        let forwarded = self.ssh_endpoint.rsplit_once(':').and_then(|(host, port)| {
            let address = SshAddress::of(host.trim_matches(['[', ']']), descriptor().ssh_user)?;
            Some(SshAddress::new(address.host, port.parse().ok()?, address.user))
        });
        forwarded.or_else(|| SshAddress::of(&self.ip, descriptor().ssh_user))
    }
}

#[derive(Deserialize)]
struct Problem {
    code: String,
    message: String,
}

impl Problem {
    fn is_full_account(&self) -> bool {
        matches!(self.code.as_str(), "limit_reached" | "member_limit_reached")
    }
}

pub(crate) struct BoxApi;

#[async_trait]
impl VendorApi for BoxApi {
    async fn authorize(&self, request: &mut Request, credential: &Credential) -> Result<()> {
        request.set_bearer(descriptor(), credential.expose("api_key"))
    }

    fn is_rate_limit(&self, response: &Response) -> bool {
        response.status() == 429 && !response.json().as_ref().is_some_and(Problem::is_full_account)
    }

    fn classify(&self, request: &Request, response: &Response) -> Refusal {
        let Some(problem) = response.json::<Problem>() else { return Refusal::foreign(response) };
        let words = format!("{} ({})", problem.message, problem.code);
        let setting = |fix| Refusal::new(ErrorKind::InvalidConfig, format!("{fix}: {words}"));
        match (problem.code.as_str(), request.operation()) {
            ("no_ready_machine" | "out_of_capacity", CREATE | RESUME) => {
                Refusal::new(ErrorKind::NoCapacity, words)
            }
            _ if problem.is_full_account() => Refusal::new(ErrorKind::QuotaExceeded, words),
            ("machine_class_plan_required", _) => Refusal::new(ErrorKind::QuotaExceeded, words),
            ("trial_auto_stop_required", _) => setting("set machines.max_lifetime to 2h or less"),
            ("ambiguous_org", _) => setting("set box.org"),
            // An earlier launch of this name has made a machine, or is making one.
            ("idempotency_in_progress" | "idempotency_key_reused", _) => {
                Refusal::vendor_fault(words)
            }
            ("not_found", READ | DELETE) if response.status() == 404 => {
                Refusal::new(ErrorKind::NotFound, words)
            }
            _ => Refusal::by_status(response, words),
        }
    }
}
