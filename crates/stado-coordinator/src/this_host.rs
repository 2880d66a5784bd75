//! This host's agent: a process of its own, so that its jobs outlive a coordinator.

use std::io;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use stado_config::Home;
use tokio::process::Command;
use tokio::sync::watch;
use tokio::time::sleep;

use crate::hub::Hub;

/// What its jobs inherit. All else is left behind, since it can hold credentials.
const INHERITED: [&str; 12] = [
    "CUDA_VISIBLE_DEVICES",
    "HOME",
    "LANG",
    "LC_ALL",
    "LD_LIBRARY_PATH",
    "LOGNAME",
    "PATH",
    "SHELL",
    "STADO_LOG",
    "STADO_WORKER_NAME",
    "TZ",
    "USER",
];

/// Starts an agent whenever one is wanted and none is connected. If an earlier one still runs,
/// the new one finds the folder locked and leaves.
pub(crate) async fn keep_agent(home: Home, hub: Arc<Hub>, mut wanted: watch::Receiver<bool>) {
    let mut links = hub.this_host_links.subscribe();
    let mut failures = 0;
    while links.wait_for(|links| *links == 0).await.is_ok()
        && wanted.wait_for(|wanted| *wanted).await.is_ok()
    {
        failures = match run_agent(&home).await {
            Ok(()) => 0,
            Err(error) => {
                tracing::error!("this host's agent failed: {error}");
                (failures + 1).min(7)
            }
        };
        sleep(Duration::from_millis(100 << failures)).await;
    }
}

async fn run_agent(home: &Home) -> io::Result<()> {
    let inherited = INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
    let status = Command::new(crate::agent_build::this_program())
        .arg0("stado")
        .args(["agent", "--background"])
        .env_clear()
        .envs(inherited)
        .env("STADO_HOME", home.root())
        .current_dir(home.root())
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(crate::session::open_log(home)?)
        .status()
        .await?;
    if status.success() { Ok(()) } else { Err(io::Error::other(status.to_string())) }
}
