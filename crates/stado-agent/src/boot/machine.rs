//! The changes that the agent makes to a rented machine, and to no other computer.

use std::process::{Command, Stdio};

use stado_protocol::link::AgentJob;
use tokio::sync::watch;

use super::HostKind;
use crate::runtime::{Children, Execution};

const SCRIPT_TIMEOUT_SECONDS: &str = "180";

/// The background installation of Python's `venv` module, which Debian and Ubuntu ship separately.
#[derive(Clone)]
pub struct PythonInstall(watch::Receiver<()>);

/// A step that fails is logged, and the machine is used as it is.
pub fn prepare() {
    if let Err(error) = script(include_str!("machine.sh")).status() {
        tracing::warn!("cannot prepare this machine: {error}");
    }
}

/// A shutdown blocks logins to every account but root, and the tunnel may have to log in again.
pub fn allow_logins() {
    if HostKind::current() == Some(HostKind::Machine) {
        let _ = std::fs::remove_file("/run/nologin");
    }
}

impl PythonInstall {
    /// Jobs that do not need the module run meanwhile.
    pub fn start(children: &Children) -> Self {
        let (running, ended) = watch::channel(());
        if HostKind::current() == Some(HostKind::Machine)
            && let Ok(mut install) = children.spawn(script(include_str!("python.sh")))
        {
            tokio::spawn(async move {
                let _running = running;
                install.wait().await;
            });
        }
        Self(ended)
    }

    /// Waits for the installation if the job may create a virtual environment.
    pub async fn wait_if_needed_by(&self, spec: &AgentJob) {
        let is_running = self.0.has_changed().is_ok();
        if is_running && (spec.setup.is_some() || spec.command.to_string().contains("venv")) {
            let _ = self.0.clone().changed().await;
        }
    }
}

fn script(text: &str) -> Command {
    let mut command = Command::new("timeout");
    command.args([SCRIPT_TIMEOUT_SECONDS, "sh", "-c", text]).stdin(Stdio::null());
    command
}
