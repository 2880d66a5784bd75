//! The real binary, each test in a home of its own.
#![cfg(all(feature = "lambda", feature = "runpod", feature = "salad", feature = "vast-rental"))]
#![allow(clippy::unwrap_used)]

mod config;
mod conventions;
mod credentials;
mod demo;
mod fleet;
mod local;
mod rented;
mod support;
