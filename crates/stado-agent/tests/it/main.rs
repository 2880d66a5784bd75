//! The agent, in a process of its own, against a scripted coordinator.
#![allow(clippy::unwrap_used, clippy::panic, reason = "the helpers fail as tests do")]

mod capacity;
mod checkpoints;
mod coordinator;
mod enrolled;
mod jobs;
mod lifetime;
mod line;
mod link;
mod rig;
mod stopping;
