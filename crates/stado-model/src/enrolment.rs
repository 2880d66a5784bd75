use serde::{Deserialize, Serialize};

/// What the startup script leaves for the agent on a rented machine or registered host.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Enrolment {
    /// Each a host and port where the coordinator may be. All are tried at once.
    pub addresses: Vec<String>,
    /// The only certificate that the agent trusts, as base64 of its DER form.
    pub certificate: String,
    /// Opens this one machine's link, until the machine is released.
    pub token: String,
    /// How long the agent may be cut off, with nothing to do or deliver, before it ends its
    /// machine.
    pub abandon_after_seconds: u64,
    /// The shell line that ends the machine, where the vendor allows one.
    pub self_release: Option<String>,
    /// The shell line that succeeds once the vendor is about to take the machine back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preemption_notice: Option<String>,
    /// The variables in the agent's environment that no job may see.
    pub secret_variables: Vec<String>,
}

impl Enrolment {
    /// Its file in the agent's folder.
    pub const FILE: &str = "enrolment.json";
    /// The name in the coordinator's certificate, whatever its address.
    pub const SERVER_NAME: &str = "stado-coordinator";
}
