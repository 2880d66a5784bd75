//! Tests of the profile, through the crate's interface.

#![allow(clippy::unwrap_used)]

mod backup;
mod data;
mod edit;
mod home;
mod load;
mod support;
mod vendor_types;
mod version;
