//! Stado's agent, which runs jobs on one machine and sends their results to the coordinator.
//!
//! This crate is internal to Stado, and has no stable API.
//!
//! Each module uses only those below it:
//!
//! - `agent`: the main loop, which owns all state that is reported to the coordinator
//! - `job`: one attempt, from its start order to its report
//! - `link`: the connection to the coordinator, and the delivery of results over it
//! - `data`: working folders, inputs, logs, checkpoints and results, with their transfers and cache
//! - `host`: CPUs, memory and disk
//! - `gpu`: GPUs, with one module for each maker
//! - `boot`: preparing the machine and the agent's environment
//! - `runtime`: starting and stopping a job's command, with one module for each runtime
//! - `os`, `environment`, `error` and `util`: shared helpers
//!
//! The link, each attempt and the GPU probe are tasks beside the main loop. Work whose time grows
//! with a folder's size runs on a blocking thread.
#![doc(hidden)]

mod agent;
mod boot;
mod data;
mod environment;
mod error;
mod gpu;
mod host;
mod job;
mod link;
mod os;
mod runtime;
mod util;

use std::path::PathBuf;

pub use error::AgentError;
pub use link::Route;
pub use os::use_builtin_resolver;

/// Runs jobs in `dir` until the agent is shut down or, on a socket, its coordinator has
/// gone and no job runs.
///
/// The agent must have its process to itself, with no other thread yet, since it sets the
/// environment, handles signals and reaps every child.
pub async fn run(dir: PathBuf, route: Route) -> Result<(), AgentError> {
    let dir = data::AgentDir::lock(&dir)?;
    if route == Route::Enrolled {
        use_builtin_resolver();
    }
    let endpoint = link::Endpoint::new(route, &dir)?;
    boot::prepare(&dir.root);
    agent::run(&dir, endpoint).await
}
