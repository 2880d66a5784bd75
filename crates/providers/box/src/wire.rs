//! Box's response types, machine states and errors.

use stado_core::prelude::*;

use crate::descriptor;

pub(crate) const CREATE: &str = "create sandbox";
pub(crate) const READ: &str = "read sandbox";
pub(crate) const RESUME: &str = "resume sandbox";
pub(crate) const STOP: &str = "stop sandbox";
pub(crate) const DELETE: &str = "delete sandbox";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PageInfo {
    pub has_more: bool,
    pub next_cursor: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Sandbox {
    id: String,
    name: Lenient<String>,
    state: Lenient<String>,
    error: Lenient<String>,
    #[serde(rename = "type")]
    instance_type: Lenient<Option<String>>,
    created_at: Lenient<Option<Timestamp>>,
    setup_status: Lenient<String>,
    setup_error: Lenient<String>,
    ip: Lenient<String>,
    ssh_endpoint: Lenient<String>,
}

impl Sandbox {
    pub(crate) fn into_machine(self, client: &Client) -> Machine {
        let state = self.state(client);
        let ssh = self.ssh();
        let mut machine = Machine::new(MachineRef::new(self.id), &self.name, state, &self.state);
        machine.instance_type = self.instance_type.into_inner();
        machine.created_at = self.created_at.into_inner();
        machine.ssh = ssh;
        machine
    }

    fn state(&self, client: &Client) -> MachineState {
        let failed = |summary: String| MachineState::Failed(Failure::Other(client.quote(&summary)));
        match self.state.as_str() {
            "init" | "provisioning" | "provisioned" | "cloning" => MachineState::Starting,
            // Otherwise it would stay ready and billed, although its agent never connects.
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
        let user = descriptor().ssh_user;
        let forwarded = self.ssh_endpoint.rsplit_once(':').and_then(|(host, port)| {
            SshAddress::on_port(host.trim_matches(['[', ']']), port.parse().ok()?, user)
        });
        forwarded.or_else(|| SshAddress::of(&self.ip, user))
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

pub(crate) const API: KeyApi = KeyApi { is_rate_limit, ..KeyApi::new(descriptor, classify) };

fn is_rate_limit(response: &Response) -> bool {
    response.status() == 429 && !response.json().as_ref().is_some_and(Problem::is_full_account)
}

fn classify(request: &Request, response: &Response) -> Refusal {
    let Some(problem) = response.json::<Problem>() else { return Refusal::foreign(response) };
    let summary = format!("{} ({})", problem.message, problem.code);
    let setting = |fix| Refusal::new(ErrorKind::InvalidConfig, format!("{fix}: {summary}"));
    match (problem.code.as_str(), request.operation()) {
        ("no_ready_machine" | "out_of_capacity", CREATE | RESUME) => {
            Refusal::new(ErrorKind::NoCapacity, summary)
        }
        _ if problem.is_full_account() => Refusal::new(ErrorKind::QuotaExceeded, summary),
        ("machine_class_plan_required", _) => Refusal::new(ErrorKind::QuotaExceeded, summary),
        ("trial_auto_stop_required", _) => setting("set machines.max_lifetime to 2h or less"),
        ("ambiguous_org", _) => setting("set box.org"),
        // An earlier launch of this name has made a machine, or is making one.
        ("idempotency_in_progress" | "idempotency_key_reused", _) => Refusal::vendor_fault(summary),
        ("not_found", READ | DELETE) if response.status() == 404 => {
            Refusal::new(ErrorKind::NotFound, summary)
        }
        _ => Refusal::by_status(response, summary),
    }
}
