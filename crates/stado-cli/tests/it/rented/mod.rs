//! Jobs on simulated rented machines: the real adapter against its vendor's dialect.
//!
//! The tests that boot machines need root.

mod accounts;
mod azure;
mod clouds;
mod containers;
mod credentials;
mod doctor;
mod every_vendor;
mod faults;
mod fence;
mod instances;
mod jobs;
mod listener;
mod overview;
mod quota;
mod refusals;
pub mod rig;
mod salad;
mod script;
mod setup;
mod tunnel;
mod walkthrough;
