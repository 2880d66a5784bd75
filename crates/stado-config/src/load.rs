//! Loads the profile, and uses the backup to keep track of providers that have rented machines.
//!
//! A provider can drop out of `providers` by accident: the file is overwritten or deleted, or a
//! variable is missing from a new shell. While such a provider has machines it is *retained*: it
//! stays enabled for reaping, and the backup supplies each setting that the profile has lost. Only
//! `providers_disabled`, or setting `providers` with `stado config`, fences it.

use std::collections::BTreeSet;
use std::io;

use stado_core::registry::Registry;

use crate::backup::Backup;
use crate::durable::Lock;
use crate::file::{Layer, ProfileFile};
use crate::{Catalog, Entry, Environment, Home, Profile, Result, Settings, Source};

pub(crate) const PROVIDERS: &str = "providers";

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
        let (profile, _) = source.load(&Backup::read(home), true)?;
        Ok(profile)
    }
}

impl ProfileSource<'_> {
    /// Each setting's value, without the backup and without checking them against each other.
    pub fn settings(self) -> Result<Settings> {
        let catalog = Catalog::new(self.registry);
        Settings::layer(self, &catalog, &ProfileFile::values(self, &catalog)?)
    }

    /// Loads the profile for a coordinator that has machines at the providers `rented_at`, and
    /// updates the backup. The second result is that of writing the backup.
    pub fn load_and_back_up(
        self,
        rented_at: &BTreeSet<String>,
    ) -> (Result<Profile>, io::Result<()>) {
        let (profile, new_backup) = self.load_for_coordinator(rented_at);
        if new_backup.is_none() {
            return (profile, Ok(()));
        }
        let lock = match Lock::acquire(&self.home.settings_backup()) {
            Ok(lock) => lock,
            Err(error) => return (profile, Err(error)),
        };
        // Read again under the lock, so as not to restore what `stado config` has just removed.
        let (profile, new_backup) = self.load_for_coordinator(rented_at);
        (profile, new_backup.map_or(Ok(()), |backup| backup.write(&lock)))
    }

    /// Loads the profile for a coordinator that is starting. Machines must be reaped even if the
    /// file is broken, so the backup then replaces it.
    pub fn load_or_restore(self) -> Result<Profile> {
        let Backup { rented_at, active, mut settings } = Backup::read(self.home);
        let (loaded, _) = self.load_for_coordinator(&rented_at);
        if loaded.is_ok() || !active.iter().any(|id| rented_at.contains(id)) {
            return loaded;
        }
        settings.insert(PROVIDERS.to_owned(), active.into());
        let restored = self.build(&Catalog::new(self.registry), &settings, Vec::new());
        restored.map(|(profile, _)| profile).or(loaded)
    }

    /// Returns the profile, and the new backup if it differs from the stored one.
    fn load_for_coordinator(
        self,
        rented_at: &BTreeSet<String>,
    ) -> (Result<Profile>, Option<Backup>) {
        let stored = Backup::read(self.home);
        let mut backup = Backup { rented_at: rented_at.clone(), ..stored.clone() };
        let profile = self.load(&backup, false).map(|(profile, settings)| {
            backup.active.clear();
            backup.settings.clear();
            // Without a vendor there is nothing to protect, and no file is created.
            if !profile.vendors.is_empty() {
                backup.active.extend(profile.selection.active().map(str::to_owned));
                let entries = settings.entries.iter().filter(|entry| is_backed_up(entry));
                backup.settings.extend(entries.map(|e| (e.path.clone(), e.value.clone())));
            }
            profile
        });
        (profile, Some(backup).filter(|backup| *backup != stored))
    }

    /// Loads the file, over the backup if a provider has to be retained. A command that names its
    /// providers in its environment retains none, since it must call no other.
    fn load(self, backup: &Backup, is_command: bool) -> Result<(Profile, Settings)> {
        let catalog = Catalog::new(self.registry);
        let saved = ProfileFile::values(self, &catalog)?;
        let (profile, settings) = self.build(&catalog, &saved, Vec::new())?;
        let selection = &profile.selection;
        let retained: Vec<_> = (backup.active.iter())
            .filter(|id| backup.rented_at.contains(*id))
            .filter_map(|id| self.registry.canonical(id).ok())
            .filter(|id| !selection.enabled.contains(id) && !selection.disabled.contains(id))
            .collect();
        if retained.is_empty() || (is_command && profile.overrides.contains_key(PROVIDERS)) {
            return Ok((profile, settings));
        }
        self.build(&catalog, &backup.settings.clone().into_iter().chain(saved).collect(), retained)
    }

    fn build(
        self,
        catalog: &Catalog,
        saved: &Layer,
        retained: Vec<&'static str>,
    ) -> Result<(Profile, Settings)> {
        let settings = Settings::layer(self, catalog, saved)?;
        Ok((Profile::new(&settings, self, retained)?, settings))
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
