use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use stado_core::names::{Mark, Prefix};
use stado_core::registry::Selection;
use stado_core::settings::ProviderSettings;

/// The settings in force: the environment over the file over the defaults.
#[derive(Debug, Clone, PartialEq)]
pub struct Profile {
    /// The file, which need not exist.
    pub path: PathBuf,
    pub selection: Selection,
    /// Each active vendor's settings, or why it cannot be used. One vendor that lacks a required
    /// setting, or is not in this build, does not stop the others.
    pub vendors: BTreeMap<&'static str, Result<ProviderSettings, String>>,
    /// `local.this_host`.
    pub this_host: bool,
    /// The folder of the object store.
    pub storage: PathBuf,
    pub credential_store: CredentialStore,
    pub coordinator: CoordinatorSettings,
    pub machines: MachineSettings,
    pub instance_prefix: Prefix,
    /// `deployment.id`, which seeds an empty database.
    pub deployment_id: Option<Mark>,
    /// `agent.binary`: the build that rented machines download, if not this one.
    pub agent_binary: Option<PathBuf>,
    /// Every setting's value in force, by path, in one canonical spelling.
    pub values: BTreeMap<String, String>,
    /// The paths whose value came from the environment, each with its variable.
    pub overrides: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CredentialStore {
    Builtin,
    Env,
}

#[derive(Debug, Clone, PartialEq)]
pub struct CoordinatorSettings {
    pub listen: SocketAddr,
    /// The host and port of `coordinator.public_url`.
    pub public_address: Option<String>,
    pub tick: Duration,
}

#[derive(Debug, Clone, PartialEq)]
pub struct MachineSettings {
    pub idle_timeout: Duration,
    pub launch_grace: Duration,
    /// Unset, each vendor's own applies.
    pub boot_timeout: Option<Duration>,
    pub agent_timeout: Duration,
    pub abandon_after: Duration,
    pub max_lifetime: Duration,
}
