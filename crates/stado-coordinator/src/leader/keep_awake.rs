//! Prevents idle sleep while machines are billing, since only the coordinator can release them.

use std::process::Stdio;

use tokio::process::Command;
use tokio::sync::watch;

/// Runs the system's sleep inhibitor while it is both allowed and needed. A failure is only logged.
pub(crate) async fn keep_awake(
    mut allowed: watch::Receiver<bool>,
    mut needed: watch::Receiver<bool>,
) {
    let mut has_warned = false;
    while needed.wait_for(|is| *is).await.is_ok() && allowed.wait_for(|is| *is).await.is_ok() {
        if !*needed.borrow() {
            continue;
        }
        let inhibit = async {
            let failure = run_inhibitor().await;
            if !std::mem::replace(&mut has_warned, true) {
                tracing::warn!(
                    "cannot keep this computer from idle sleep: {failure}; where it never sleeps, \
                     set coordinator.keep_awake to false"
                );
            }
            std::future::pending().await
        };
        tokio::select! {
            _ = needed.wait_for(|is| !*is) => {}
            _ = allowed.wait_for(|is| !*is) => {}
            () = inhibit => {}
        }
    }
}

/// Runs the inhibitor until the future is dropped. If the inhibitor exits first, returns why. Both
/// programs exit when this process dies: one watches its id, and `cat` reads a pipe from it.
async fn run_inhibitor() -> String {
    let is_mac = cfg!(target_os = "macos");
    let program = if is_mac { "caffeinate" } else { "systemd-inhibit" };
    let mut command = Command::new(program);
    if is_mac {
        command.args(["-i", "-w", &std::process::id().to_string()]);
    } else {
        command.args(["--what=idle", "--who=Stado", "--why=Rented machines are billing", "cat"]);
    }
    // Our other variables can contain credentials.
    let needed = ["PATH", "DBUS_SYSTEM_BUS_ADDRESS"].into_iter();
    command.env_clear().envs(needed.filter_map(|name| Some((name, std::env::var_os(name)?))));
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).kill_on_drop(true);
    let exited = async {
        let mut child = command.spawn()?;
        let _stdin = child.stdin.take();
        child.wait_with_output().await
    };
    match exited.await {
        Ok(output) if output.stderr.is_empty() => format!("{program}: {}", output.status),
        Ok(output) => format!("{program}: {}", String::from_utf8_lossy(&output.stderr).trim()),
        Err(error) => format!("{program}: {error}"),
    }
}
