//! One file a command.

pub mod agent;
pub mod cancel;
pub mod config;
pub mod coordinator;
pub mod credentials;
pub mod demo;
pub mod fleet;
pub mod fleet_key;
pub mod instances;
pub mod logs;
pub mod quota;
pub mod reference;
pub mod results;
pub mod run;
pub mod ssh;
pub mod status;
pub mod submit;
pub mod wait;
