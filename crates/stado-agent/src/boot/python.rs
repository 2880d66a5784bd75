//! Installs Python's `venv` module on a rented machine.

use stado_protocol::link::AgentJob;
use tokio::sync::watch;

use super::{HostKind, script};
use crate::runtime::{Children, Execution};

/// The background installation of Python's `venv` module, which Debian and Ubuntu ship separately.
#[derive(Clone)]
pub struct PythonInstall(watch::Receiver<()>);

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
