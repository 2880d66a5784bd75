//! Jobs on simulated rented machines: the real adapter against its vendor's dialect.
//!
//! The tests that boot machines need root.

mod accounts;
mod azure;
mod buckets;
mod checkpoints;
mod ci;
mod clouds;
mod containers;
mod costs;
mod credentials;
mod data;
mod debugging;
mod doctor;
mod every_vendor;
mod faults;
mod fence;
pub mod fixture;
mod full_disk;
mod instances;
mod jobs;
mod kills;
mod laptop;
mod launch_check;
mod listener;
mod machine_preparation;
mod misbehaving_agent;
mod outages;
mod overview;
mod preemption;
mod prices;
mod quota;
mod refusals;
mod resuming;
mod salad;
mod script;
mod setup;
mod stopping;
mod systemd;
mod tunnel;
mod unmodified_script;
mod user_mistakes;
mod waiting;
mod walkthrough;
mod working_folder;
