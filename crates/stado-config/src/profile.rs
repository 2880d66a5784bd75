//! The typed settings that programs use, checked against each other.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use stado_core::Size;
use stado_core::names::{Mark, Prefix};
use stado_core::registry::{LOCAL, Selection};
use stado_core::settings::ProviderSettings;
use stado_model::{Budgets, Placement, SecretField, Storage};

use crate::sections::{BudgetSection, General, StorageSection};
use crate::storage::locate_storage;
use crate::{
    CoordinatorSettings, CredentialStore, DataSettings, MachineSettings, Problem, ProfileSource,
    Result, Retention, SecretUrl, Settings, SkarbiecSettings, Source, job_secrets, public_address,
};

/// The effective settings. `sections.rs` describes each one.
#[derive(Debug, Clone, PartialEq)]
pub struct Profile {
    /// The file, which need not exist.
    pub path: PathBuf,
    pub selection: Selection,
    /// The providers that are enabled only because they dropped out of `providers` by accident
    /// while they had machines.
    pub retained: Vec<&'static str>,
    /// Each active vendor's settings, or why it cannot be used. One vendor that lacks a required
    /// setting, or is not in this build, does not stop the others.
    pub vendors: BTreeMap<&'static str, Result<ProviderSettings>>,
    pub this_host: bool,
    pub database: Option<SecretUrl>,
    pub storage: Storage,
    pub max_log: Size,
    pub max_outputs: Size,
    pub retention: Retention,
    pub data: DataSettings,
    pub webhook: Option<SecretUrl>,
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
    pub deployment_id: Option<Mark>,
    pub agent_binary: Option<PathBuf>,
    /// Every setting's canonical value as text, by path.
    pub values: BTreeMap<String, String>,
    /// The paths whose value came from the environment, each with its variable.
    pub overrides: BTreeMap<String, String>,
}

impl Profile {
    pub(crate) fn new(
        settings: &Settings,
        source: ProfileSource,
        retained: Vec<&'static str>,
    ) -> Result<Self> {
        let registry = source.registry;
        let general: General = settings.extract()?;
        let storage: StorageSection = settings.extract()?;
        let BudgetSection { hourly, daily, monthly, wind_down } = settings.extract()?;
        let ids = |path, names: &[String]| {
            let ids = names.iter().map(|name| registry.canonical(name));
            ids.collect::<Result<Vec<_>, _>>().map_err(|error| settings.error(path, error.into()))
        };
        let selection = Selection::new(
            [ids("providers", &general.providers)?, retained.clone()].concat(),
            ids("providers_disabled", &general.providers_disabled)?,
        );
        let vendor = |id| settings.vendor_settings(registry.descriptor(id).map_err(Problem::from)?);
        let vendors = selection.active().filter(|id| *id != LOCAL);
        let values = settings.entries.iter().filter_map(|e| Some((e.path.clone(), e.text()?)));
        let overrides = settings.entries.iter().filter_map(|entry| match &entry.source {
            Source::Environment { variable } => Some((entry.path.clone(), variable.clone())),
            Source::File | Source::Default => None,
        });
        let credential_store = general.credential_store;
        Ok(Self {
            path: settings.path.clone(),
            vendors: vendors.map(|id| (id, vendor(id))).collect(),
            selection,
            retained,
            this_host: general.this_host,
            database: general.database,
            storage: locate_storage(&storage, settings)?,
            max_log: storage.max_log,
            max_outputs: storage.max_outputs,
            retention: settings.extract()?,
            data: settings.extract()?,
            webhook: general.webhook,
            stuck_after: general.stuck_after,
            credential_store,
            skarbiec: skarbiec(settings)?,
            job_secrets: job_secrets::allowed(settings, credential_store, source)?,
            coordinator: coordinator(settings)?,
            machines: MachineSettings {
                max_lifetime_is_set: settings.is_set("machines.max_lifetime"),
                ..settings.extract()?
            },
            placement: general.placement,
            budgets: Budgets { hourly, daily, monthly, wind_down },
            instance_prefix: general.instance_prefix,
            deployment_id: general.deployment_id,
            agent_binary: general.agent_binary,
            values: values.collect(),
            overrides: overrides.collect(),
        })
    }

    /// Explains why nothing is rented from `provider`, if it is [retained](Self::retained).
    pub fn retention_notice(&self, provider: &str) -> Option<String> {
        self.retained.contains(&provider).then(|| self.retained_problem(provider).to_string())
    }

    /// Refuses a profile with an active vendor that cannot be used, the most preferred first.
    pub fn validate(&self) -> Result<()> {
        if let Some(provider) = self.retained.first() {
            return Err(self.retained_problem(provider).into());
        }
        if self.credential_store == CredentialStore::Skarbiec {
            self.skarbiec.endpoint()?;
        }
        let error = self.selection.active().find_map(|id| self.vendors.get(id)?.as_ref().err());
        error.cloned().map_or(Ok(()), Err)
    }

    fn retained_problem(&self, provider: &str) -> Problem {
        Problem::Retained { provider: provider.to_owned(), file: self.path.clone() }
    }
}

fn coordinator(settings: &Settings) -> Result<CoordinatorSettings> {
    let section: CoordinatorSettings = settings.extract()?;
    let error = |problem| settings.error("coordinator.public_url", problem);
    let address = section.public_url.as_deref().map(public_address).transpose().map_err(error)?;
    if address.is_some() && section.listen.port() == 0 {
        return Err(error(Problem::NoFixedPort));
    }
    Ok(CoordinatorSettings { public_address: address, ..section })
}

fn skarbiec(settings: &Settings) -> Result<SkarbiecSettings> {
    let skarbiec: SkarbiecSettings = settings.extract()?;
    // The name is sent in an HTTP header.
    if !skarbiec.consumer.chars().all(|c| c.is_ascii_graphic()) {
        let expected = "the name of the grant's consumer, in ASCII and without spaces";
        return Err(settings.error("secrets.skarbiec.consumer", Problem::Expected(expected)));
    }
    Ok(skarbiec)
}
