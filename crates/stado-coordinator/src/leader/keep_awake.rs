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
        let mut command = inhibitor();
        let program = command.as_std().get_program().display().to_string();
        let hold = async {
            let cause = hold(&mut command).await;
            if !std::mem::replace(&mut has_warned, true) {
                tracing::warn!(
                    "cannot keep this computer from idle sleep: {program}: {cause}; where it never \
                     sleeps, set coordinator.keep_awake to false"
                );
            }
            std::future::pending().await
        };
        tokio::select! {
            _ = needed.wait_for(|is| !*is) => {}
            _ = allowed.wait_for(|is| !*is) => {}
            () = hold => {}
        }
    }
}

/// Both inhibitors exit when this process dies: one watches its id, and `cat` reads a pipe from it.
fn inhibitor() -> Command {
    let is_mac = cfg!(target_os = "macos");
    let mut command = Command::new(if is_mac { "caffeinate" } else { "systemd-inhibit" });
    if is_mac {
        command.args(["-i", "-w", &std::process::id().to_string()]);
    } else {
        command.args(["--what=idle", "--who=Stado", "--why=Rented machines are billing", "cat"]);
    }
    // Our own variables can hold credentials.
    let needed = ["PATH", "DBUS_SYSTEM_BUS_ADDRESS"].into_iter();
    command.env_clear().envs(needed.filter_map(|name| Some((name, std::env::var_os(name)?))));
    command
}

/// Runs the inhibitor until this is dropped. If it exits first, returns why.
async fn hold(command: &mut Command) -> String {
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).kill_on_drop(true);
    let ended = async {
        let mut child = command.spawn()?;
        let _stdin = child.stdin.take();
        child.wait_with_output().await
    };
    match ended.await {
        Ok(output) if output.stderr.is_empty() => output.status.to_string(),
        Ok(output) => String::from_utf8_lossy(&output.stderr).trim().to_owned(),
        Err(error) => error.to_string(),
    }
}
