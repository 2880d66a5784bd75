//! The fields of Latitude's answers that we use, its state words and its refusals.

use async_trait::async_trait;
use jiff::Timestamp;
use serde::Deserialize;
use stado_core::client::{Refusal, Request, Response, VendorApi};
use stado_core::credential::Credential;
use stado_core::gpu_cloud::{Failure, Machine, MachineRef, MachineState, SshAddress};
use stado_core::wire::lenient;
use stado_core::{ErrorKind, Result};

use crate::descriptor;

pub(crate) const CREATE: &str = "create virtual machine";
pub(crate) const READ: &str = "read virtual machine";
pub(crate) const DELETE: &str = "delete virtual machine";
pub(crate) const READ_SCRIPT: &str = "read user data";
pub(crate) const DELETE_SCRIPT: &str = "delete user data";
pub(crate) const DELETE_KEY: &str = "delete SSH key";

/// The note of a machine's name, by which its user data is found once it is gone.
pub(crate) const NAME: &str = "name";

#[derive(Deserialize)]
pub(crate) struct Document<T> {
    pub(crate) data: T,
}

#[derive(Deserialize)]
pub(crate) struct Resource<T> {
    pub(crate) id: String,
    pub(crate) attributes: T,
}

#[derive(Deserialize)]
pub(crate) struct VirtualMachine {
    #[serde(default, deserialize_with = "lenient")]
    name: String,
    #[serde(default, deserialize_with = "lenient")]
    status: String,
    #[serde(default, deserialize_with = "lenient")]
    pub(crate) billing: Option<String>,
    #[serde(default, deserialize_with = "lenient")]
    primary_ipv4: String,
    #[serde(default, deserialize_with = "lenient")]
    created_at: Option<Timestamp>,
    #[serde(default, deserialize_with = "lenient")]
    plan: Option<Named>,
    #[serde(default, deserialize_with = "lenient")]
    credentials: Option<Login>,
}

#[derive(Deserialize)]
struct Login {
    username: String,
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

impl Resource<VirtualMachine> {
    /// `default_user` is the login of a machine that names none.
    pub(crate) fn into_machine(self, default_user: &str) -> Machine {
        let it = self.attributes;
        let reference = MachineRef::new(self.id).with_note(NAME, &it.name);
        let mut machine = Machine::new(reference, &it.name, state(&it.status), &it.status);
        machine.instance_type = it.plan.map(|plan| plan.name);
        machine.created_at = it.created_at;
        let user = it.credentials.map(|login| login.username).filter(|user| !user.is_empty());
        machine.ssh = SshAddress::of(&it.primary_ipv4, user.as_deref().unwrap_or(default_user));
        machine
    }
}

fn state(word: &str) -> MachineState {
    match &*word.to_lowercase() {
        "scheduling" | "scheduled" | "provisioning" | "configuring network" | "starting" => {
            MachineState::Starting
        }
        "running" | "rebooting" => MachineState::Running,
        "stopping" | "stopped" | "off" => MachineState::Stopped,
        "failed" | "error" => MachineState::Failed(Failure::Other(format!("its status is {word}"))),
        "deleting" | "destroying" => MachineState::Ending,
        _ => MachineState::Unknown,
    }
}

#[derive(Deserialize)]
struct Problems {
    errors: Vec<Problem>,
}

#[derive(Deserialize)]
struct Problem {
    #[serde(default, deserialize_with = "lenient")]
    code: String,
    #[serde(default, deserialize_with = "lenient")]
    title: String,
    #[serde(default, deserialize_with = "lenient")]
    detail: String,
}

pub(crate) struct LatitudeApi;

#[async_trait]
impl VendorApi for LatitudeApi {
    async fn authorize(&self, request: &mut Request, credential: &Credential) -> Result<()> {
        request.set_bearer(descriptor(), credential.expose("api_key"))
    }

    fn classify(&self, request: &Request, response: &Response) -> Refusal {
        let Some(Problems { errors }) = response.json() else { return Refusal::foreign(response) };
        let words = errors.iter().map(|it| format!("{}: {} ({})", it.title, it.detail, it.code));
        let words = words.collect::<Vec<_>>().join("; ");
        let plain = words.to_lowercase().replace('_', " ");
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| plain.contains(phrase));
        let kind = match (request.operation(), response.status()) {
            (READ | DELETE | READ_SCRIPT | DELETE_SCRIPT | DELETE_KEY, 404) => ErrorKind::NotFound,
            (CREATE, 400..500) if says(&["out of stock"]) => ErrorKind::NoCapacity,
            // This code is a failed look-up of the quota, not a refusal.
            (_, 400..500) if says(&["quota error"]) => ErrorKind::Unexpected,
            (CREATE, 403 | 422) if says(&["quota", "limit"]) => ErrorKind::QuotaExceeded,
            // No name is used twice, so the machine that has it may be this launch's own.
            (CREATE, 409) => return Refusal::vendor_fault(words),
            (operation, 404 | 422) => {
                let suspects = match operation {
                    CREATE => "latitude.project, .site, .operating_system and .ssh_key",
                    _ => "latitude.project",
                };
                return Refusal::new(
                    ErrorKind::InvalidConfig,
                    format!("{words}; check {suspects}"),
                );
            }
            _ => return Refusal::by_status(response, words),
        };
        Refusal::new(kind, words)
    }
}
