//! Stado's profile: settings, overrides and validation. Not public API.
//!
//! The [`Catalog`] lists the settings. [`Settings`] holds the value of each and where it came from,
//! [`Profile`] is the typed form that programs use, and [`Editor`] changes the file.
#![doc(hidden)]

pub mod agent_build;
pub mod durable;

mod catalog;
mod edit;
mod environment;
mod error;
mod file;
mod home;
mod kind;
mod offers;
mod own;
mod profile;
mod provider_reference;
mod reference;
mod secrets;
mod settings;
mod stores;

pub use catalog::{Catalog, Setting};
pub use edit::Editor;
pub use environment::Environment;
pub use error::ConfigError;
pub use home::Home;
pub use kind::public_address;
pub use profile::{CoordinatorSettings, MachineSettings, Profile, Retention};
pub use provider_reference::provider_reference;
pub use reference::reference;
pub use secrets::{CredentialStore, SkarbiecSettings, is_credential_variable, is_reserved_role};
pub use settings::{Entry, Settings, Source};
pub use stores::SecretUrl;
