//! The demo's machines: each is a real agent in a folder of its own, with a simulated GPU.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use stado_model::Enrolment;
use stado_sim::{Event, Instance, Vendor};
use tokio::process::{Child, Command};

pub(crate) struct Hosts {
    folder: PathBuf,
    agents: BTreeMap<String, Child>,
}

impl Hosts {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, agents: BTreeMap::new() }
    }

    /// Starts and ends agents as the vendor's machines power on and off.
    pub async fn follow(&mut self, vendor: &Vendor) -> io::Result<()> {
        for event in vendor.drain_events() {
            match event {
                Event::PoweredOn(machine) => self.power_on(&machine)?,
                Event::PoweredOff(machine) => self.power_off(&machine.name).await,
            }
        }
        Ok(())
    }

    pub async fn power_off_all(&mut self) {
        while let Some(name) = self.agents.keys().next().cloned() {
            self.power_off(&name).await;
        }
    }

    /// The startup script needs root, so this writes the files that it would leave for the agent.
    fn power_on(&mut self, machine: &Instance) -> io::Result<()> {
        let enrolment = machine.script.as_deref().and_then(stado_engine::startup::enrolment_in);
        let (Some(enrolment), Some(gpu)) = (enrolment, &machine.offer.accelerator) else {
            return Err(io::Error::other("a machine was launched without a script or a GPU"));
        };
        let folder = self.folder.join(&machine.name);
        fs::create_dir(&folder)?;
        fs::write(folder.join(Enrolment::FILE), serde_json::to_vec(&enrolment)?)?;
        let driver = folder.join("nvidia-smi");
        let mib = gpu.memory.as_mib();
        fs::write(&driver, format!("#!/bin/sh\necho '0, {}, {mib}, {mib}'\n", gpu.id))?;
        fs::set_permissions(&driver, Permissions::from_mode(0o755))?;
        let path = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
        let path = std::iter::once(folder.clone()).chain(std::env::split_paths(&path));
        let agent = Command::new(std::env::current_exe()?)
            .args(["agent", "--enrolled"])
            .arg(&folder)
            .env_clear()
            .env("PATH", std::env::join_paths(path).map_err(io::Error::other)?)
            .env("STADO_WORKER_NAME", &machine.name)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        self.agents.insert(machine.name.clone(), agent);
        Ok(())
    }

    /// Uses SIGINT, so that the agent ends its jobs' processes and delivers nothing.
    async fn power_off(&mut self, name: &str) {
        let Some(agent) = self.agents.get_mut(name) else { return };
        if let Some(pid) = agent.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _ = kill_process(pid, Signal::INT);
        }
        let _ = agent.wait().await;
        self.agents.remove(name);
    }
}
