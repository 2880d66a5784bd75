//! A Vast.ai instance, and the meaning of its state and status message.

use stado_core::gpus::counted_type;
use stado_core::prelude::*;

use crate::descriptor;

const MAX_MESSAGE_CHARS: usize = 300;
const KB_IN_A_GB: f64 = 1e6;

/// Docker's messages for an image that no host could run.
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
/// Docker's other messages for a container that could not be created.
const OTHER_ERRORS: [&str; 3] =
    ["error response from daemon", "oci runtime create failed", "no space left on device"];

#[derive(Deserialize)]
pub(crate) struct Instance {
    pub(crate) id: u64,
    pub(crate) machine_id: Option<u64>,
    label: Option<String>,
    actual_status: Option<String>,
    intended_status: Option<String>,
    /// Whether its GPUs are reserved: `running` or `stopped`.
    cur_state: Lenient<String>,
    status_msg: Option<String>,
    gpu_name: Option<String>,
    num_gpus: Option<u32>,
    dph_total: Option<f64>,
    start_date: Option<f64>,
    public_ipaddr: Option<String>,
    /// Docker's map of ports, which the API description calls a list.
    ports: Nested,
    #[serde(rename = "inet_down_billed")]
    downloaded_kb: Lenient<Option<f64>>,
    #[serde(rename = "inet_up_billed")]
    uploaded_kb: Lenient<Option<f64>>,
    inet_down_cost: Lenient<Option<f64>>,
    inet_up_cost: Lenient<Option<f64>>,
}

impl Instance {
    /// `is_restarting` is true if it was recently restarted.
    pub(crate) fn state(&self, is_restarting: bool) -> MachineState {
        let meant_to_stop = self.intended_status.as_deref() == Some("stopped");
        let has_error = self.has_bad_image() || mentions(self.message(), &OTHER_ERRORS);
        match self.status() {
            "" | "created" | "loading" if meant_to_stop || has_error => self.failure(),
            "" | "created" | "loading" => MachineState::Starting,
            "running" | "rebooting" => MachineState::Running,
            "stopped" | "frozen" | "scheduling" => MachineState::Stopped,
            "exited" | "unknown" | "offline" if meant_to_stop => MachineState::Stopped,
            // Its start is queued until its GPUs are free.
            "exited" if self.cur_state == "stopped" => MachineState::Stopped,
            // The status lags behind the container's start.
            "exited" if is_restarting => MachineState::Starting,
            "exited" | "unknown" | "offline" => self.failure(),
            _ => MachineState::Unknown,
        }
    }

    /// Whether its image is at fault, and so its host is not.
    pub(crate) fn has_bad_image(&self) -> bool {
        mentions(self.message(), &IMAGE_ERRORS)
    }

    pub(crate) fn into_machine(self, state: MachineState) -> Machine {
        let reference = MachineRef::new(self.id.to_string());
        let name = self.label.as_deref();
        let mut machine = Machine::new(reference, name.unwrap_or_default(), state, self.status());
        machine.traffic_cost = self.traffic_cost();
        machine.instance_type =
            self.gpu_name.map(|name| counted_type(&name, self.num_gpus.unwrap_or(1)));
        machine.price = self.dph_total.and_then(Money::dollars);
        machine.created_at = self.start_date.and_then(|at| Timestamp::from_second(at as i64).ok());
        let port = self.ports.text("22/tcp.HostPort").parse().ok();
        let host = self.public_ipaddr.as_deref().unwrap_or_default().trim();
        machine.ssh = port.and_then(|port| SshAddress::on_port(host, port, descriptor().ssh_user));
        machine
    }

    fn status(&self) -> &str {
        self.actual_status.as_deref().unwrap_or_default()
    }

    fn message(&self) -> &str {
        self.status_msg.as_deref().unwrap_or_default().trim()
    }

    fn failure(&self) -> MachineState {
        let message: String = self.message().chars().take(MAX_MESSAGE_CHARS).collect();
        let summary = match (self.status(), message.as_str()) {
            ("" | "created" | "loading", "") => "it was stopped before it started".to_owned(),
            (state_name, "") => state_name.to_owned(),
            ("", _) => message,
            (state_name, _) => format!("{state_name}: {message}"),
        };
        MachineState::Failed(Failure::Other(summary))
    }

    fn traffic_cost(&self) -> Option<Money> {
        [(self.downloaded_kb, self.inet_down_cost), (self.uploaded_kb, self.inet_up_cost)]
            .into_iter()
            .filter_map(|(kb, price)| {
                Money::dollars(kb.into_inner()? / KB_IN_A_GB * price.into_inner()?)
            })
            .reduce(Money::saturating_add)
    }
}
