//! Stado's profile: settings, overrides and validation. Not public API.
#![doc(hidden)]

mod home;
mod profile;

pub use home::Home;
pub use profile::{CoordinatorSettings, CredentialStore, MachineSettings, Profile};
