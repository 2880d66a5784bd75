//! Logging for the long-running programs: the coordinator and the agent.

use std::io::{self, IsTerminal};

use tracing::Level;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::prelude::*;

/// Logs to standard error, filtered by `STADO_LOG`.
pub fn start(is_json: bool) {
    let filter = EnvFilter::try_from_env("STADO_LOG").unwrap_or_else(|_| "warn,stado=info".into());
    let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let logger = tracing_subscriber::fmt().with_env_filter(filter).with_target(false);
    // Below `info`, libraries log message contents, which can contain secrets.
    let is_safe = || filter_fn(|it| *it.level() <= Level::INFO || it.target().starts_with("stado"));
    // Otherwise a full disk would be reported to the log on that same disk, and cause a panic.
    let logger = logger.with_writer(io::stderr).log_internal_errors(false);
    if is_json {
        logger.json().flatten_event(true).finish().with(is_safe()).init();
    } else {
        logger.with_ansi(colour).finish().with(is_safe()).init();
    }
}
