//! Wire types of Stado's job API and agent link, and the client. Not public API.
#![doc(hidden)]

pub mod archive;
pub mod link;

mod error;

pub use error::{ApiError, ErrorCode};
