//! Sets up a long-running process: the coordinator or the agent.

use rustix::process::setsid;

use crate::context::Context;

pub fn start_daemon(background: bool, logs_json: bool) {
    if background {
        // Leave the terminal. This fails only if the process already leads its own group.
        let _ = setsid();
    }
    crate::logging::start(logs_json);
}

pub fn logs_json(context: &Context) -> bool {
    context.profile().is_ok_and(|profile| profile.coordinator.log_format == "json")
}
