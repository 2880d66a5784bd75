//! What the commands that keep running have in common.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Leaves the terminal of the command that started this process, and with it that command's
/// Ctrl-C and hang-up.
pub fn detach() {
    // It fails only for a process that already leads its own group.
    let _ = rustix::process::setsid();
}

/// Each agent takes a connection, and the usual limit is 1,024 open files. The hard limit can be a
/// billion, which local jobs would inherit, and some programs walk.
pub fn allow_many_connections() {
    const WANTED: u64 = 1 << 16;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let current = current.map(|current| current.max(maximum.unwrap_or(WANTED).min(WANTED)));
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current, maximum }) {
        tracing::debug!("cannot raise the limit on open files: {error}");
    }
}
