#![allow(clippy::unwrap_used)]

mod backup;
mod edit;
mod home;
mod load;
mod support;
mod vendor_kinds;
mod version;
