//! An instance as Vast.ai shows it, and what its state words and status message mean.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use stado_core::Money;
use stado_core::gpu_cloud::{Failure, Machine, MachineRef, MachineState, SshAddress};
use stado_core::wire::lenient;

use crate::{descriptor, offers};

const MAX_MESSAGE_CHARS: usize = 300;
const KB_IN_A_GB: f64 = 1e6;

/// Docker's words for an image that no host could run.
const IMAGE_ERRORS: [&str; 9] = [
    "pull access denied",
    "access to the resource is denied",
    "unauthorized",
    "manifest unknown",
    "manifest for ",
    ": not found",
    "invalid reference format",
    "docker login failed",
    "executable file not found",
];
/// Its words for any other container that could not be made.
const OTHER_ERRORS: [&str; 3] =
    ["error response from daemon", "oci runtime create failed", "no space left on device"];

#[derive(Deserialize)]
pub(crate) struct Instance {
    pub(crate) id: u64,
    pub(crate) machine_id: Option<u64>,
    label: Option<String>,
    actual_status: Option<String>,
    intended_status: Option<String>,
    /// Whether it holds its GPUs: `running` or `stopped`.
    #[serde(default, deserialize_with = "lenient")]
    cur_state: String,
    status_msg: Option<String>,
    gpu_name: Option<String>,
    num_gpus: Option<u32>,
    dph_total: Option<f64>,
    start_date: Option<f64>,
    public_ipaddr: Option<String>,
    /// Docker's map of ports, which the API description calls a list.
    #[serde(default)]
    ports: Value,
    #[serde(default, deserialize_with = "lenient", rename = "inet_down_billed")]
    downloaded_kb: Option<f64>,
    #[serde(default, deserialize_with = "lenient", rename = "inet_up_billed")]
    uploaded_kb: Option<f64>,
    #[serde(default, deserialize_with = "lenient")]
    inet_down_cost: Option<f64>,
    #[serde(default, deserialize_with = "lenient")]
    inet_up_cost: Option<f64>,
}

impl Instance {
    /// `is_restarting` says that it was told to start again a moment ago.
    pub(crate) fn state(&self, is_restarting: bool) -> MachineState {
        let meant_to_stop = self.intended_status.as_deref() == Some("stopped");
        match self.word() {
            "" | "created" | "loading" => {
                if meant_to_stop || self.says(&IMAGE_ERRORS) || self.says(&OTHER_ERRORS) {
                    self.failure()
                } else {
                    MachineState::Starting
                }
            }
            "running" | "rebooting" => MachineState::Running,
            "stopped" | "frozen" | "scheduling" => MachineState::Stopped,
            "exited" | "unknown" | "offline" if meant_to_stop => MachineState::Stopped,
            // Its start is queued until its GPUs are free.
            "exited" if self.cur_state == "stopped" => MachineState::Stopped,
            // The word trails the container's start.
            "exited" if is_restarting => MachineState::Starting,
            "exited" | "unknown" | "offline" => self.failure(),
            _ => MachineState::Unknown,
        }
    }

    /// Whether its image is at fault, and so its host is not.
    pub(crate) fn has_bad_image(&self) -> bool {
        self.says(&IMAGE_ERRORS)
    }

    pub(crate) fn into_machine(self, state: MachineState) -> Machine {
        let (reference, name) = (MachineRef::new(self.id.to_string()), self.label.as_deref());
        let mut machine = Machine::new(reference, name.unwrap_or_default(), state, self.word());
        machine.traffic_cost = self.traffic_cost();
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

    fn word(&self) -> &str {
        self.actual_status.as_deref().unwrap_or_default()
    }

    fn message(&self) -> &str {
        self.status_msg.as_deref().unwrap_or_default().trim()
    }

    fn says(&self, phrases: &[&str]) -> bool {
        let message = self.message().to_lowercase();
        phrases.iter().any(|phrase| message.contains(phrase))
    }

    fn failure(&self) -> MachineState {
        let message: String = self.message().chars().take(MAX_MESSAGE_CHARS).collect();
        let words = match (self.word(), message.as_str()) {
            ("" | "created" | "loading", "") => "it was stopped before it started".to_owned(),
            (word, "") => word.to_owned(),
            ("", _) => message,
            (word, _) => format!("{word}: {message}"),
        };
        MachineState::Failed(Failure::Other(words))
    }

    fn traffic_cost(&self) -> Option<Money> {
        [(self.downloaded_kb, self.inet_down_cost), (self.uploaded_kb, self.inet_up_cost)]
            .into_iter()
            .filter_map(|(kb, price)| Money::dollars(kb? / KB_IN_A_GB * price?))
            .reduce(Money::saturating_add)
    }
}
