//! The coordinator's side of its agents: their links, their tunnels and this host's own agent.

pub(crate) mod grants;
mod limits;
pub(crate) mod link;
pub(crate) mod local;
pub(crate) mod registry;
pub(crate) mod tunnels;
