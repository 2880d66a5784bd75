//! One file a command.

pub mod config;
pub mod credentials;
pub mod reference;
