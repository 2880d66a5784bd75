//! Stado's profile: settings, overrides and validation. Not public API.
//!
//! The [`Catalog`] lists the settings. [`Settings`] holds the value of each and where it came from,
//! [`Profile`] is the typed form that programs use, and [`Editor`] changes the file.
#![doc(hidden)]

pub mod agent_build;
pub mod durable;
pub mod version;

mod backup;
mod catalog;
mod credential_store;
mod edit;
mod environment;
mod error;
mod file;
mod home;
mod job_secrets;
mod kind;
mod offers;
mod own;
mod profile;
mod provider_reference;
mod reference;
mod secret_url;
mod settings;
mod storage;
mod vendor;

pub use backup::ProfileSource;
pub use catalog::{Catalog, Setting, fold};
pub use credential_store::{CredentialStore, SkarbiecSettings};
pub use edit::Editor;
pub use environment::Environment;
pub use error::ConfigError;
pub use home::Home;
pub use job_secrets::{is_credential_variable, is_reserved_role};
pub use kind::public_address;
pub use profile::{CoordinatorSettings, MachineSettings, Profile, Retention};
pub use provider_reference::provider_reference;
pub use reference::reference;
pub use secret_url::SecretUrl;
pub use settings::{Entry, Settings, Source};
