//! Runs the vendor's scripts from the enrolment: the check for preemption, and ending the machine.

use std::process::Stdio;
use std::time::Duration;

use stado_model::{Enrolment, Outcome};
use tokio::time::sleep;

use crate::runtime::shell::sh;
use crate::runtime::{Children, Execution};

/// The shortest notice of preemption is 30 seconds.
const PREEMPTION_POLL_INTERVAL: Duration = Duration::from_secs(2);
pub const END_MACHINE_INTERVAL: Duration = Duration::from_mins(1);
pub const ABANDONED: &str = "it has been abandoned";

/// Waits for the vendor's notice that it is taking a Spot machine back, which may never come.
pub async fn wait_for_preemption(enrolment: Option<&Enrolment>, children: &Children) {
    let Some(script) = enrolment.and_then(|enrolment| enrolment.preemption_notice.as_ref()) else {
        return std::future::pending().await;
    };
    loop {
        let mut command = sh(script);
        command.stdout(Stdio::null()).stderr(Stdio::null());
        if let Ok(mut check) = children.spawn(command)
            && check.wait().await == Outcome::Exited(0)
        {
            return;
        }
        sleep(PREEMPTION_POLL_INTERVAL).await;
    }
}

/// The coordinator's release of the machine can fail, so after a shutdown message, an agent that
/// can end its own machine stays to do that.
pub async fn end_machine_if_abandoned(enrolment: &Enrolment, children: &Children) {
    let Some(script) = enrolment.self_end(false) else { return };
    sleep(Duration::from_secs(enrolment.abandon_after_seconds)).await;
    loop {
        end_machine(ABANDONED, script, children);
        sleep(END_MACHINE_INTERVAL).await;
    }
}

pub fn end_machine(reason: &str, script: &str, children: &Children) {
    tracing::warn!("ending this machine: {reason}");
    if let Err(error) = children.spawn(sh(script)) {
        tracing::error!("cannot end this machine: {error}");
    }
}
