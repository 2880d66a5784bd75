//! One module for each command, or for a few related small ones. Modules do not import each other.

pub mod azure;
pub mod capabilities;
pub mod config;
pub mod cost;
pub mod credentials;
pub mod daemons;
pub mod dashboard;
pub mod demo;
pub mod doctor;
pub mod fleet;
pub mod follow;
pub mod instances;
pub mod market;
pub mod offers;
pub mod queue;
pub mod quota;
pub mod reference;
pub mod reports;
pub mod rerun;
pub mod results;
pub mod run;
pub mod setup;
pub mod ssh;
pub mod status;
pub mod token;
pub mod update;
