//! Loads the profile, and uses the backup to keep track of providers that have rented machines.
//!
//! A provider can drop out of `providers` by accident: the file is overwritten or deleted, or a
//! variable is missing from a new shell. While such a provider has machines it is *retained*: it
//! stays enabled for reaping, and the backup supplies each setting that the profile has lost. Only
//! `providers_disabled`, or setting `providers` with `stado config`, fences it.

use std::collections::BTreeSet;
use std::io;

use stado_core::registry::Registry;

use crate::backup::{Backup, PROVIDERS};
use crate::catalog::Catalog;
use crate::durable::Lock;
use crate::environment::Environment;
use crate::error::ConfigError;
use crate::file::{Layer, ProfileFile};
use crate::home::Home;
use crate::profile::Profile;
use crate::settings::{Entry, Settings, Source};

type Result<T> = std::result::Result<T, ConfigError>;

/// Where a profile comes from.
#[derive(Clone, Copy)]
pub struct ProfileSource<'a> {
    pub home: &'a Home,
    pub environment: &'a Environment,
    pub registry: &'a Registry,
}

impl Profile {
    /// Loads the profile for a command. This reads two small files and writes nothing.
    pub fn load(home: &Home, environment: &Environment, registry: &Registry) -> Result<Self> {
        let source = ProfileSource { home, environment, registry };
        let (profile, _) = source.read(Layer::new(), Vec::new())?;
        // A command that names its providers in its environment calls no other.
        if profile.overrides.contains_key(PROVIDERS) {
            return Ok(profile);
        }
        let restored = source.with_retained(&profile, &Backup::read(home))?;
        Ok(restored.map_or(profile, |(profile, _)| profile))
    }
}

impl ProfileSource<'_> {
    /// Loads the profile for a coordinator that has machines at the providers `held`, and updates
    /// the backup. The second result is that of writing the backup.
    pub fn load_and_back_up(self, held: &BTreeSet<String>) -> (Result<Profile>, io::Result<()>) {
        let (profile, new_backup) = self.load_for_coordinator(held);
        if new_backup.is_none() {
            return (profile, Ok(()));
        }
        let lock = match Lock::acquire(&self.home.settings_backup()) {
            Ok(lock) => lock,
            Err(error) => return (profile, Err(error)),
        };
        // Read again under the lock, so as not to restore what `stado config` has just removed.
        let (profile, new_backup) = self.load_for_coordinator(held);
        (profile, new_backup.map_or(Ok(()), |backup| backup.write(&lock)))
    }

    /// Loads the profile for a coordinator that is starting. Machines must be reaped even if the
    /// file is broken, so the backup then replaces it.
    pub fn load_or_restore(self) -> Result<Profile> {
        let Backup { held, active, mut settings } = Backup::read(self.home);
        let (loaded, _) = self.load_for_coordinator(&held);
        if loaded.is_ok() || !active.iter().any(|id| held.contains(id)) {
            return loaded;
        }
        settings.insert(PROVIDERS.to_owned(), active.into());
        let restored = self.build(&Catalog::new(self.registry), &settings, Vec::new());
        restored.map(|(profile, _)| profile).or(loaded)
    }

    /// Returns the profile, and the new backup if it differs from the stored one.
    fn load_for_coordinator(self, held: &BTreeSet<String>) -> (Result<Profile>, Option<Backup>) {
        let stored = Backup::read(self.home);
        let mut backup = Backup { held: held.clone(), ..stored.clone() };
        let loaded = self
            .read(Layer::new(), Vec::new())
            .and_then(|current| Ok(self.with_retained(&current.0, &backup)?.unwrap_or(current)));
        let profile = loaded.map(|(profile, settings)| {
            backup.active.clear();
            backup.settings.clear();
            // Without a vendor there is nothing to protect, and no file is created.
            if !profile.vendors.is_empty() {
                backup.active.extend(profile.selection.active().map(str::to_owned));
                let entries = settings.entries().filter(|entry| is_backed_up(entry));
                backup.settings.extend(entries.map(|e| (e.path.clone(), e.value.clone())));
            }
            profile
        });
        (profile, Some(backup).filter(|backup| *backup != stored))
    }

    /// Reloads over the backup if a provider that has machines has dropped out of `current`.
    fn with_retained(
        self,
        current: &Profile,
        backup: &Backup,
    ) -> Result<Option<(Profile, Settings)>> {
        let selection = &current.selection;
        let retained: Vec<_> = (backup.active.iter())
            .filter(|id| backup.held.contains(*id))
            .filter_map(|id| self.registry.canonical(id).ok())
            .filter(|id| !selection.enabled.contains(id) && !selection.disabled.contains(id))
            .collect();
        if retained.is_empty() {
            return Ok(None);
        }
        self.read(backup.settings.clone(), retained).map(Some)
    }

    /// Reads the file, with `fallback` for the settings that it does not set.
    fn read(self, mut fallback: Layer, retained: Vec<&'static str>) -> Result<(Profile, Settings)> {
        let catalog = Catalog::new(self.registry);
        let file = ProfileFile::locate(self.home, self.environment)?;
        fallback.extend(file.values(&catalog, self.environment)?);
        self.build(&catalog, &fallback, retained)
    }

    fn build(
        self,
        catalog: &Catalog,
        saved: &Layer,
        retained: Vec<&'static str>,
    ) -> Result<(Profile, Settings)> {
        let settings = Settings::layer(self.home, self.environment, catalog, saved)?;
        Ok((Profile::new(&settings, self.environment, self.registry, retained)?, settings))
    }
}

fn is_backed_up(entry: &Entry) -> bool {
    match entry.source {
        _ if [PROVIDERS, "providers_disabled"].contains(&&*entry.path) => false,
        Source::Default => false,
        Source::File => true,
        // A secret that was given in the environment must not be written to disk.
        Source::Environment { .. } => !entry.is_secret(),
    }
}
