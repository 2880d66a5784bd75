//! The options of a job as a person gives them: flags, a job file, `.env` files and batch files.
//!
//! This crate is internal to Stado, and has no stable API.
#![doc(hidden)]

pub mod batch_file;
pub mod data;
pub mod env_file;
pub mod job_file;
pub mod values;

mod job;
mod text_file;

pub use job::{JobOptions, ResourceOptions, RunOptions, SweepOptions, TimeoutOptions};
pub use text_file::{FileError, LineError, TextFile};
