//! Reading and showing what has become of jobs, for all the commands that do.

pub mod describe;
pub mod failed;
pub mod follow;
mod hint;
mod machine_notes;
pub mod monitor;
pub mod notes;
pub mod read;
pub mod results;
pub mod steps;
pub mod transfer;
pub mod unattended;
