//! The real binary, each test in a home of its own.
#![cfg(feature = "all-providers")]
#![allow(clippy::unwrap_used)]

mod capabilities;
mod config;
mod conventions;
mod credentials;
mod demo;
mod fleet;
mod local;
mod rented;
mod secrets;
mod support;
