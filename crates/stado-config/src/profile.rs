use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use stado_core::names::{Mark, Prefix};
use stado_core::registry::{LOCAL, Registry, Selection};
use stado_core::settings::ProviderSettings;
use stado_core::{Money, Size, parse_duration};
use stado_model::{Budgets, Placement, SecretField, Storage};

use crate::kind::public_address;
use crate::{
    ConfigError, CredentialStore, Environment, Home, ProfileSource, SecretUrl, Settings,
    SkarbiecSettings, Source, job_secrets, storage,
};

/// The settings in force: the environment over the file over the defaults.
#[derive(Debug, Clone, PartialEq)]
pub struct Profile {
    /// The file, which need not exist.
    pub path: PathBuf,
    pub selection: Selection,
    /// The providers that are enabled only because they dropped out of `providers` by accident
    /// while they held machines.
    pub retained: Vec<&'static str>,
    /// Each active vendor's settings, or why it cannot be used. One vendor that lacks a required
    /// setting, or is not in this build, does not stop the others.
    pub vendors: BTreeMap<&'static str, Result<ProviderSettings, String>>,
    /// `local.this_host`.
    pub this_host: bool,
    /// None for SQLite in the home.
    pub database: Option<SecretUrl>,
    pub storage: Storage,
    pub max_log: Size,
    pub max_outputs: Size,
    pub retention: Retention,
    pub webhook: Option<SecretUrl>,
    /// `webhook.stuck_after`.
    pub stuck_after: Duration,
    pub credential_store: CredentialStore,
    pub skarbiec: SkarbiecSettings,
    /// The stored fields that a job may name.
    pub job_secrets: Vec<SecretField>,
    pub coordinator: CoordinatorSettings,
    pub machines: MachineSettings,
    pub placement: Placement,
    pub budgets: Budgets,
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

#[derive(Debug, Clone, PartialEq)]
pub struct CoordinatorSettings {
    pub listen: SocketAddr,
    /// The host and port of `coordinator.public_url`.
    pub public_address: Option<String>,
    pub tick: Duration,
    pub keep_awake: bool,
    pub logs_json: bool,
}

/// How long objects are kept. None is for ever.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Retention {
    pub logs: Option<Duration>,
    pub outputs: Option<Duration>,
    pub inputs: Duration,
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
    /// Whether the file or the environment sets `max_lifetime`.
    pub max_lifetime_is_set: bool,
}

impl Profile {
    /// Reads two small files and writes nothing.
    pub fn load(
        home: &Home,
        environment: &Environment,
        registry: &Registry,
    ) -> Result<Self, ConfigError> {
        ProfileSource { home, environment, registry }.load()
    }

    pub(crate) fn of(
        settings: &Settings,
        ProfileSource { environment, registry, .. }: ProfileSource,
        retained: Vec<&'static str>,
    ) -> Result<Self, ConfigError> {
        let providers = |path| {
            let ids = |list: &str| -> Result<Vec<_>, _> {
                list.split_terminator(',').map(|name| registry.canonical(name)).collect()
            };
            settings.optional(path, ids).map(Option::unwrap_or_default)
        };
        let enabled = [providers("providers")?, retained.clone()].concat();
        let selection = Selection::new(enabled, providers("providers_disabled")?);
        let vendors = selection.active().filter(|id| *id != LOCAL).map(|id| {
            let descriptor = registry.descriptor(id).map_err(|refusal| refusal.to_string());
            (id, descriptor.and_then(|descriptor| settings.of_vendor(descriptor)))
        });
        let values = settings.entries().filter_map(|e| Some((e.path.clone(), e.text()?)));
        let overrides = settings.entries().filter_map(|entry| match &entry.source {
            Source::Environment { variable } => Some((entry.path.clone(), variable.clone())),
            Source::File | Source::Default => None,
        });
        let credential_store = settings.required("credentials.store", CredentialStore::from_str)?;
        Ok(Self {
            path: settings.path().to_owned(),
            vendors: vendors.collect(),
            selection,
            retained,
            this_host: settings.required("local.this_host", bool::from_str)?,
            database: settings.optional("database.url", SecretUrl::of_database)?,
            storage: storage::of(settings)?,
            max_log: settings.required("storage.max_log", Size::from_str)?,
            max_outputs: settings.required("storage.max_outputs", Size::from_str)?,
            retention: Retention {
                logs: settings.optional("retention.logs", parse_duration)?,
                outputs: settings.optional("retention.outputs", parse_duration)?,
                inputs: settings.required("retention.inputs", parse_duration)?,
            },
            webhook: settings.optional("webhook.url", SecretUrl::of_webhook)?,
            stuck_after: settings.required("webhook.stuck_after", parse_duration)?,
            credential_store,
            skarbiec: SkarbiecSettings::of(settings)?,
            job_secrets: job_secrets::allowed(settings, credential_store, environment, registry)?,
            coordinator: coordinator(settings)?,
            machines: machines(settings)?,
            placement: settings.required("scheduler.placement", Placement::from_str)?,
            budgets: Budgets {
                hourly: settings.optional("budget.hourly", Money::from_str)?,
                daily: settings.optional("budget.daily", Money::from_str)?,
                monthly: settings.optional("budget.monthly", Money::from_str)?,
                wind_down: settings.required("budget.wind_down", parse_duration)?,
            },
            instance_prefix: settings.required("fleet.instance_prefix", Prefix::from_str)?,
            deployment_id: settings.optional("deployment.id", Mark::from_str)?,
            agent_binary: settings.optional("agent.binary", PathBuf::from_str)?,
            values: values.collect(),
            overrides: overrides.collect(),
        })
    }

    /// Why nothing is rented from `provider`, if it is [retained](Self::retained).
    pub fn retention_notice(&self, provider: &str) -> Option<String> {
        self.retained.contains(&provider).then(|| {
            format!(
                "{provider} has dropped out of providers while it holds machines; they are still \
                 released under the earlier settings and budgets, and nothing new is rented there. \
                 Put it back in {}, or run `stado instances release --all --provider {provider}`",
                self.path.display()
            )
        })
    }

    /// Refuses a profile with an active vendor that cannot be used, the most preferred first.
    pub fn validate(&self) -> Result<(), ConfigError> {
        if let Some(notice) = self.retained.iter().find_map(|id| self.retention_notice(id)) {
            return Err(ConfigError::Setting(notice));
        }
        if self.credential_store == CredentialStore::Skarbiec {
            self.skarbiec.endpoint().map_err(|problem| ConfigError::Setting(problem.into()))?;
        }
        match self.selection.active().find_map(|id| self.vendors.get(id)?.as_ref().err()) {
            Some(problem) => Err(ConfigError::Setting(problem.clone())),
            None => Ok(()),
        }
    }
}

fn coordinator(settings: &Settings) -> Result<CoordinatorSettings, ConfigError> {
    let listen = settings.required("coordinator.listen", SocketAddr::from_str)?;
    let public_address = settings.optional("coordinator.public_url", public_address)?;
    if public_address.is_some() && listen.port() == 0 {
        let fix = "it needs a fixed port in coordinator.listen; set that to the address that the \
                   URL leads to, such as 0.0.0.0:8443";
        return Err(settings.blame("coordinator.public_url", fix));
    }
    let tick = settings.required("coordinator.tick", parse_duration)?;
    let keep_awake = settings.required("coordinator.keep_awake", bool::from_str)?;
    let logs_json = settings.text("coordinator.log_format").as_deref() == Some("json");
    Ok(CoordinatorSettings { listen, public_address, tick, keep_awake, logs_json })
}

fn machines(settings: &Settings) -> Result<MachineSettings, ConfigError> {
    Ok(MachineSettings {
        idle_timeout: settings.required("machines.idle_timeout", parse_duration)?,
        launch_grace: settings.required("machines.launch_grace", parse_duration)?,
        boot_timeout: settings.optional("machines.boot_timeout", parse_duration)?,
        agent_timeout: settings.required("machines.agent_timeout", parse_duration)?,
        abandon_after: settings.required("machines.abandon_after", parse_duration)?,
        max_lifetime: settings.required("machines.max_lifetime", parse_duration)?,
        max_lifetime_is_set: settings.is_set("machines.max_lifetime"),
    })
}
