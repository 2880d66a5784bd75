//! Becoming the leader, and everything that runs only while this coordinator is the leader.

mod deleted_home;
mod election;
mod keep_awake;
mod session;

pub(crate) use election::Candidate;
pub(crate) use session::{LeaderSession, SessionEnd};
