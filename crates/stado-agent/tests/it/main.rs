//! The agent, in a process of its own, against a scripted coordinator.
#![allow(clippy::unwrap_used, clippy::panic, reason = "the helpers fail as tests do")]

mod capacity;
mod checkpoints;
mod coordinator;
mod enrolled;
mod harness;
mod jobs;
mod lifetime;
mod link;
mod prefetch;
mod stopping;
mod store;
