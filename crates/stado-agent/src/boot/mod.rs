//! What the agent does at its start, so that jobs find the same however it was started: by
//! systemd, cloud-init, a container's runtime or an SSH session.

mod limits;
mod login;
mod machine;

use std::path::Path;

use stado_model::Enrolment;

pub use self::machine::{PythonInstall, allow_logins};

/// What the startup script says that the agent runs on.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    /// A rented machine, which the agent may change.
    Machine,
    /// A rented container, whose image is the user's choice.
    Container,
    /// A host of the user's own.
    Host,
}

impl Kind {
    /// None for an agent that no startup script started.
    pub fn current() -> Option<Self> {
        match std::env::var(Enrolment::KIND_VARIABLE).ok()?.as_str() {
            "machine" => Some(Self::Machine),
            "container" => Some(Self::Container),
            "host" => Some(Self::Host),
            _ => None,
        }
    }
}

/// It changes the process's environment, so it must run before any other thread does.
pub fn prepare(folder: &Path) {
    limits::raise();
    limits::stop_ignoring_signals();
    let kind = Kind::current();
    if kind == Some(Kind::Machine) {
        machine::prepare();
    }
    login::adopt(kind, folder);
}
