//! Resets the limits and ignored signals that jobs would inherit from whatever started the agent.

use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use crate::os::process;

/// Some programs close every descriptor up to the limit, so it is not raised further.
const MAX_FILES: u64 = 1 << 20;

/// Raises the resource limits, since data loaders open many files and RDMA locks much memory.
pub fn raise() {
    for (resource, wanted) in
        [(Resource::Nofile, Some(MAX_FILES)), (Resource::Memlock, None), (Resource::Nproc, None)]
    {
        // None stands for no limit.
        let size = |limit: Option<u64>| limit.unwrap_or(u64::MAX);
        let Rlimit { current, maximum } = getrlimit(resource);
        if size(current) >= size(wanted) {
            continue;
        }
        let raised = std::cmp::max_by_key(maximum, wanted, |limit| size(*limit));
        if setrlimit(resource, Rlimit { current: wanted, maximum: raised }).is_err() {
            // Only root may raise the hard limit.
            let _ = setrlimit(resource, Rlimit { current: maximum, maximum });
        }
    }
}

/// A shell ignores SIGHUP and SIGQUIT in background commands, and so does `nohup`. Children inherit
/// an ignored signal but not a handler, so this installs handlers.
pub fn stop_ignoring_signals() {
    for number in [Signal::HUP, Signal::QUIT] {
        if process::is_ignored(number) {
            let _ = signal(SignalKind::from_raw(number.as_raw()));
        }
    }
}
