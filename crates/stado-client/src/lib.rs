//! The client of Stado's HTTP API.
//!
//! This crate is internal to Stado, and has no stable API.
#![doc(hidden)]

mod client;
mod transport;

pub use client::{Client, ClientError};
