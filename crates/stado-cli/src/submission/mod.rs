//! From flags and files to a request for jobs, and what that request would rent.

pub mod checkpoint;
pub mod data;
pub mod dry_run;
pub mod env;
pub mod prospect;
pub mod request;
pub mod resources;
pub mod secret;
pub mod sweep;
