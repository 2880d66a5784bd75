//! Jobs on simulated rented machines: the real adapter against its vendor's dialect.
//!
//! The tests that boot machines need root.

mod accidents;
mod accounts;
mod azure;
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
mod full_disk;
mod hostile;
mod instances;
mod jobs;
mod kills;
mod laptop;
mod launch_check;
mod listener;
mod notices;
mod ordinary_script;
mod outages;
mod overview;
mod preparing;
mod prices;
mod quota;
mod refusals;
mod resuming;
pub mod rig;
mod salad;
mod script;
mod setup;
mod stopping;
mod systemd;
mod tunnel;
mod waiting;
mod walkthrough;
mod working_folder;
