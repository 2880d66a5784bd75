//! Runs Stado's engine: provider arms, the HTTP API and the agent link.
//!
//! This crate is internal to Stado, and has no stable API.
#![doc(hidden)]

mod accounts;
mod activities;
mod agent_package;
mod arms;
mod awake;
mod checkpoints;
mod claims;
mod content;
mod coordinator;
mod credentials;
mod deleted_home;
mod doors;
mod grants;
mod http;
mod hub;
mod identity;
mod job_env;
mod job_secrets;
mod link;
mod retention;
mod rows;
mod runtime;
mod session;
mod settings;
mod standby;
mod stores;
mod tenure;
mod term;
mod this_host;
mod tls;
mod tunnels;
mod webhook;

pub use agent_package::AgentPackage;
pub use coordinator::{Coordinator, Lifetime, prepare_home};
pub use http::openapi;
pub use session::{Changes, Dashboard, Session, Watcher};
pub use this_host::agent_command;

type Result<T, E = stado_protocol::ApiError> = std::result::Result<T, E>;
