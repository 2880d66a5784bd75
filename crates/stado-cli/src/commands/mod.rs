//! One file a command.

pub mod agent;
pub mod azure;
pub mod billing;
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
pub mod quota_request;
pub mod reference;
pub mod resources;
pub mod results;
pub mod run;
pub mod ssh;
pub mod status;
pub mod submit;
pub mod wait;
