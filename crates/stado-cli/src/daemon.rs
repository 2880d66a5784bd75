//! What the commands that keep running have in common.

use std::io::{self, IsTerminal};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing::Level;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::prelude::*;

/// Logs to standard error, filtered by `STADO_LOG`.
pub fn start_logging(is_json: bool) {
    let filter = EnvFilter::try_from_env("STADO_LOG").unwrap_or_else(|_| "warn,stado=info".into());
    let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let logger = tracing_subscriber::fmt().with_env_filter(filter).with_target(false);
    // Below `info`, libraries log the messages that they carry, and those hold secrets.
    let is_safe = || filter_fn(|it| *it.level() <= Level::INFO || it.target().starts_with("stado"));
    // It would report a log that is on a full disk to that same log, and panic.
    let logger = logger.with_writer(io::stderr).log_internal_errors(false);
    if is_json {
        logger.json().flatten_event(true).finish().with(is_safe()).init();
    } else {
        logger.with_ansi(colour).finish().with(is_safe()).init();
    }
}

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
