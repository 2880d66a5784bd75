//! Reading and showing what has become of jobs, for all the commands that do.

pub mod describe;
pub mod failed;
pub mod follow;
mod index;
pub mod outputs;
pub mod read;
pub mod steps;
pub mod unattended;
