//! From flags and files to a request for jobs, and what that request would rent.

pub mod checkpoint;
pub mod data;
pub mod dry_run;
pub mod env;
mod env_file;
pub mod job_file;
pub mod need;
pub mod prospect;
pub mod secret;
pub mod sweep;
