//! The real binary, each test in a home of its own.
#![cfg(all(feature = "all-providers", feature = "postgres", feature = "s3"))]
#![allow(clippy::unwrap_used)]

mod capabilities;
mod config;
mod conventions;
mod credentials;
mod demo;
mod fleet;
mod local;
mod released;
mod rented;
mod secrets;
mod support;
mod team;
mod terminal;
