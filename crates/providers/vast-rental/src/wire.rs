//! The fields of Vast.ai's answers that we use, its state words and its refusals.

use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use stado_core::client::{Refusal, Request, Response, VendorApi};
use stado_core::credential::Credential;
use stado_core::gpu_cloud::{Failure, Machine, MachineRef, MachineState, SshAddress};
use stado_core::{ErrorKind, Money, Result};

use crate::{descriptor, offers};

pub(crate) const SEARCH: &str = "search offers";
pub(crate) const LAUNCH: &str = "accept offer";
pub(crate) const READ: &str = "read instance";
pub(crate) const DESTROY: &str = "destroy instance";
pub(crate) const REQUEST_LOG: &str = "request log";
pub(crate) const FETCH_LOG: &str = "fetch log";

pub(crate) const ASK_TAKEN: &str = "no_such_ask";

#[derive(Deserialize)]
pub(crate) struct Asks {
    offers: Vec<Row>,
}

#[derive(Deserialize)]
struct Row {
    id: u64,
    machine_id: Option<u64>,
    dph_total: Option<f64>,
}

/// One host's offer of one machine.
pub(crate) struct Ask {
    pub(crate) id: u64,
    pub(crate) host: Option<u64>,
    pub(crate) price: Money,
}

impl Asks {
    pub(crate) fn priced(self) -> Vec<Ask> {
        let ask = |row: Row| {
            Some(Ask { id: row.id, host: row.machine_id, price: Money::dollars(row.dph_total?)? })
        };
        self.offers.into_iter().filter_map(ask).collect()
    }
}

/// The answer to a launch or a release, and any refusal. Each field can be missing.
#[derive(Deserialize, Default)]
pub(crate) struct Outcome {
    pub(crate) success: Option<bool>,
    pub(crate) new_contract: Option<u64>,
    error: Option<String>,
    msg: Option<String>,
    retry_after: Option<f64>,
}

impl Outcome {
    /// A code can be in either field.
    pub(crate) fn says(&self, code: &str) -> bool {
        [&self.error, &self.msg].into_iter().flatten().any(|text| text.contains(code))
    }
}

#[derive(Deserialize)]
pub(crate) struct LogLink {
    pub(crate) result_url: String,
}

#[derive(Deserialize)]
pub(crate) struct OneInstance {
    /// Null says that there is none. An answer without the field says nothing.
    #[serde(deserialize_with = "Option::deserialize")]
    pub(crate) instances: Option<Instance>,
}

#[derive(Deserialize)]
pub(crate) struct InstancePage {
    pub(crate) instances: Vec<Instance>,
    pub(crate) next_token: Option<String>,
}

#[derive(Deserialize)]
pub(crate) struct Instance {
    id: u64,
    pub(crate) machine_id: Option<u64>,
    label: Option<String>,
    actual_status: Option<String>,
    intended_status: Option<String>,
    status_msg: Option<String>,
    gpu_name: Option<String>,
    num_gpus: Option<u32>,
    dph_total: Option<f64>,
    start_date: Option<f64>,
    public_ipaddr: Option<String>,
    /// Docker's map of ports, which the API description calls a list.
    #[serde(default)]
    ports: Value,
}

impl Instance {
    pub(crate) fn state(&self) -> MachineState {
        let word = self.actual_status.as_deref().unwrap_or_default();
        let message = self.status_msg.as_deref().unwrap_or_default().trim();
        let failed = || {
            let words = format!("{word}: {}", message.chars().take(300).collect::<String>());
            MachineState::Failed(Failure::Other(words.trim_end_matches([':', ' ']).to_owned()))
        };
        let meant_to_stop = self.intended_status.as_deref() == Some("stopped");
        match word {
            "created" if message.contains("OCI runtime create failed") => failed(),
            "" | "created" | "loading" => MachineState::Starting,
            "running" | "rebooting" => MachineState::Running,
            "stopped" | "frozen" => MachineState::Stopped,
            "exited" | "unknown" | "offline" if meant_to_stop => MachineState::Stopped,
            "exited" | "unknown" | "offline" => failed(),
            _ => MachineState::Unknown,
        }
    }

    pub(crate) fn into_machine(self) -> Machine {
        let state = self.state();
        let (name, word) = (self.label.unwrap_or_default(), self.actual_status.unwrap_or_default());
        let mut machine = Machine::new(MachineRef::new(self.id.to_string()), &name, state, &word);
        machine.instance_type =
            self.gpu_name.map(|name| offers::instance_type(&name, self.num_gpus.unwrap_or(1)));
        machine.price = self.dph_total.and_then(Money::dollars);
        machine.created_at = self.start_date.and_then(|at| Timestamp::from_second(at as i64).ok());
        let port = self.ports["22/tcp"][0]["HostPort"].as_str().and_then(|port| port.parse().ok());
        let host = self.public_ipaddr.as_deref().map(str::trim).filter(|host| !host.is_empty());
        machine.ssh =
            host.zip(port).map(|(host, port)| SshAddress::new(host, port, descriptor().ssh_user));
        machine
    }
}

pub(crate) struct VastApi;

#[async_trait]
impl VendorApi for VastApi {
    async fn authorize(&self, request: &mut Request, credential: &Credential) -> Result<()> {
        request.set_bearer(descriptor(), credential.expose("api_key"))
    }

    fn classify(&self, request: &Request, response: &Response) -> Refusal {
        let outcome: Outcome = response.json().unwrap_or_default();
        let words = match (&outcome.msg, &outcome.error) {
            (Some(message), Some(code)) => format!("{message} ({code})"),
            (Some(words), None) | (None, Some(words)) => words.clone(),
            (None, None) => response.text(),
        };
        let no_instance = outcome.says("no_such_instance") || outcome.says("not_found");
        let kind = match (response.status(), request.operation()) {
            // The file store answers either until the host has uploaded the log.
            (403 | 404, FETCH_LOG) => ErrorKind::NotFound,
            (_, FETCH_LOG) => ErrorKind::Unexpected,
            (_, LAUNCH) if outcome.says(ASK_TAKEN) => ErrorKind::NoCapacity,
            (500.., _) => ErrorKind::Unexpected,
            // A bad key can also get a 404.
            (status, _) if status == 401 || outcome.says("auth_error") => {
                ErrorKind::CredentialRefused
            }
            _ if outcome.says("insufficient_credit") => ErrorKind::NoCredit,
            _ if outcome.says("spend_rate_limit") => ErrorKind::QuotaExceeded,
            (404, READ | DESTROY | REQUEST_LOG) if no_instance => ErrorKind::NotFound,
            (403, LAUNCH) => {
                let advice = "use a key that may rent, of an account that hosts no machines";
                return Refusal::new(ErrorKind::CredentialRefused, format!("{advice}: {words}"));
            }
            (403, _) if outcome.error.is_some() => ErrorKind::CredentialRefused,
            (400, LAUNCH) => ErrorKind::InvalidConfig,
            _ => ErrorKind::Unexpected,
        };
        Refusal::new(kind, words)
    }

    fn allowance_renewed_in(&self, response: &Response) -> Option<Duration> {
        // It is renewed daily.
        const LONGEST: Duration = Duration::from_hours(24);
        const UNTOLD: Duration = Duration::from_hours(1);
        let outcome = response.json::<Outcome>().filter(|it| it.says("search_quota_exceeded"))?;
        let told = outcome.retry_after.map(|seconds| Duration::from_secs(seconds as u64));
        Some(told.unwrap_or(UNTOLD).min(LONGEST))
    }
}
