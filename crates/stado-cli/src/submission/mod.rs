//! Turns flags and files into a request for jobs, and shows what that request would rent.

pub mod data;
pub mod dry_run;
pub mod offers;
pub mod pipeline;
pub mod request;
mod variables;
