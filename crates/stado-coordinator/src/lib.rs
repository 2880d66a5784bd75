//! Runs Stado's engine: provider arms, the HTTP API and the agent link. Not public API.
#![doc(hidden)]

mod activities;
mod arms;
mod awake;
mod checkpoints;
mod content;
mod coordinator;
mod credentials;
mod doors;
mod grants;
mod http;
mod hub;
mod identity;
mod job_secrets;
mod link;
mod rows;
mod runtime;
mod session;
mod settings;
mod this_host;
mod tls;
mod tunnels;
mod upload;

pub use coordinator::{Coordinator, Lifetime, prepare_home};
pub use session::{Changes, Session};
pub use this_host::agent_command;
pub use upload::Watcher;

type Result<T, E = stado_api::ApiError> = std::result::Result<T, E>;
