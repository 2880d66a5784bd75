//! Latitude's response types, machine states and errors.

use stado_core::prelude::*;

use crate::descriptor;

pub(crate) const CREATE: &str = "create virtual machine";
pub(crate) const READ: &str = "read virtual machine";
pub(crate) const DELETE: &str = "delete virtual machine";
pub(crate) const READ_SCRIPT: &str = "read user data";
pub(crate) const DELETE_SCRIPT: &str = "delete user data";
pub(crate) const DELETE_KEY: &str = "delete SSH key";

/// The note that stores a machine's name, to find its user data once it is gone.
pub(crate) const NAME: &str = "name";

/// Whether the reference is to user data that has outlived its machine.
pub(crate) fn is_leftover(machine: &MachineRef) -> bool {
    machine.id.starts_with("ud_")
}

#[derive(Deserialize)]
pub(crate) struct Resource<T> {
    pub(crate) id: String,
    pub(crate) attributes: T,
}

#[derive(Deserialize)]
pub(crate) struct VirtualMachine {
    name: Lenient<String>,
    status: Lenient<String>,
    pub(crate) billing: Lenient<Option<String>>,
    primary_ipv4: Lenient<String>,
    created_at: Lenient<Option<Timestamp>>,
    plan: Lenient<Option<Named>>,
    credentials: Nested,
}

impl Resource<VirtualMachine> {
    /// `default_user` is the login of a machine that names none.
    pub(crate) fn into_machine(self, default_user: &str) -> Machine {
        let it = self.attributes;
        let reference = MachineRef::new(self.id).with_note(NAME, it.name.as_str());
        let mut machine = Machine::new(reference, &it.name, state(&it.status), &it.status);
        machine.instance_type = it.plan.into_inner().map(|plan| plan.name);
        machine.created_at = it.created_at.into_inner();
        let user = it.credentials.at("username").filter(|user: &&str| !user.is_empty());
        machine.ssh = SshAddress::of(&it.primary_ipv4, user.unwrap_or(default_user));
        machine
    }
}

fn state(state_name: &str) -> MachineState {
    match &*state_name.to_lowercase() {
        "scheduling" | "scheduled" | "provisioning" | "configuring network" | "starting" => {
            MachineState::Starting
        }
        "running" | "rebooting" => MachineState::Running,
        "stopping" | "stopped" | "off" => MachineState::Stopped,
        "failed" | "error" => {
            MachineState::Failed(Failure::Other(format!("its status is {state_name}")))
        }
        "deleting" | "destroying" => MachineState::Ending,
        _ => MachineState::Unknown,
    }
}

#[derive(Deserialize)]
struct Problem {
    code: Lenient<String>,
    title: Lenient<String>,
    detail: Lenient<String>,
}

pub(crate) const API: KeyApi = KeyApi::new(descriptor, classify);

fn classify(request: &Request, response: &Response) -> Refusal {
    let Some(errors) = response.json_at::<Vec<Problem>>("errors") else {
        return Refusal::foreign(response);
    };
    let summary = errors.iter().map(|it| format!("{}: {} ({})", it.title, it.detail, it.code));
    let summary = summary.collect::<Vec<_>>().join("; ");
    let plain = summary.replace('_', " ");
    let kind = match (request.operation(), response.status()) {
        (READ | DELETE | READ_SCRIPT | DELETE_SCRIPT | DELETE_KEY, 404) => ErrorKind::NotFound,
        (CREATE, 400..500) if mentions(&plain, &["out of stock"]) => ErrorKind::NoCapacity,
        // This code is a failed look-up of the quota, not a refusal.
        (_, 400..500) if mentions(&plain, &["quota error"]) => ErrorKind::Unexpected,
        (CREATE, 403 | 422) if mentions(&plain, &["quota", "limit"]) => ErrorKind::QuotaExceeded,
        // No name is used twice, so the machine that has it may be this launch's own.
        (CREATE, 409) => return Refusal::vendor_fault(summary),
        (operation, 404 | 422) => {
            let suspects = match operation {
                CREATE => "latitude.project, .site, .operating_system and .ssh_key",
                _ => "latitude.project",
            };
            let summary = format!("{summary}; check {suspects}");
            return Refusal::new(ErrorKind::InvalidConfig, summary);
        }
        _ => return Refusal::by_status(response, summary),
    };
    Refusal::new(kind, summary)
}
