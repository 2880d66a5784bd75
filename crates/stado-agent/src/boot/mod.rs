//! Gives jobs the same conditions whether systemd, cloud-init, a container runtime or an SSH
//! session started the agent.

mod limits;
mod login;
mod machine;

use std::path::Path;

use stado_model::Enrolment;

pub use self::machine::{PythonInstall, allow_logins};

/// The kind of host that the agent runs on, according to its startup script.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum HostKind {
    /// A rented machine, which the agent may change.
    Machine,
    /// A rented container, whose image is the user's choice.
    Container,
    /// A host of the user's own.
    Host,
}

impl HostKind {
    /// Returns `None` if no startup script started the agent.
    pub fn current() -> Option<Self> {
        match std::env::var(Enrolment::KIND_VARIABLE).ok()?.as_str() {
            "machine" => Some(Self::Machine),
            "container" => Some(Self::Container),
            "host" => Some(Self::Host),
            _ => None,
        }
    }
}

/// Changes the process's environment, so it must run before any other thread starts.
pub fn prepare(agent_dir: &Path) {
    limits::raise();
    limits::stop_ignoring_signals();
    let kind = HostKind::current();
    if kind == Some(HostKind::Machine) {
        machine::prepare();
    }
    login::apply_environment(kind, agent_dir);
}
