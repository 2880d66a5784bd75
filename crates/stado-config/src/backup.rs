//! The settings that the coordinator last ran under, kept in the home.
//!
//! A provider can drop out of `providers` by accident: the file is overwritten or deleted, or a
//! variable is missing from a new shell. While such a provider holds machines it stays enabled for
//! reaping, and the backup supplies each setting that the profile has lost. Only
//! `providers_disabled`, or setting `providers` with `stado config`, fences it.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use stado_core::registry::Registry;

use crate::durable::{self, Lock};
use crate::{ConfigError, Entry, Environment, Home, Profile, Settings, Source};

const PROVIDERS: &str = "providers";
/// A secret that was given in the environment is not to reach the disk.
const SECRET_SETTINGS: [&str; 2] = ["database.url", "webhook.url"];

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Backup {
    /// The providers at which machines are held.
    held: BTreeSet<String>,
    /// Those that could be called.
    active: Vec<String>,
    /// By path, all that were set, other than the lists of providers.
    settings: BTreeMap<String, Value>,
}

/// Where a profile comes from.
#[derive(Clone, Copy)]
pub struct ProfileSource<'a> {
    pub home: &'a Home,
    pub environment: &'a Environment,
    pub registry: &'a Registry,
}

impl ProfileSource<'_> {
    /// A command that names its providers in its environment calls no other.
    pub(crate) fn load(self) -> Result<Profile, ConfigError> {
        let (written, _) = self.as_written()?;
        if written.overrides.contains_key(PROVIDERS) {
            return Ok(written);
        }
        Ok(self.with_retained(&written, &Backup::read(self.home))?.map_or(written, |it| it.0))
    }

    /// Loads the profile for a coordinator that holds machines at `held`, and renews the backup.
    /// The second value says why the backup could not be written.
    pub fn load_and_back_up(
        self,
        held: &BTreeSet<String>,
    ) -> (Result<Profile, ConfigError>, io::Result<()>) {
        let (mut profile, is_outdated) = {
            let (profile, renewed) = self.renew(held);
            (profile, renewed.is_some())
        };
        let mut write = || {
            // Read again under the lock, so as not to undo what `stado config` has just removed.
            let lock = Lock::acquire(&self.home.settings_backup())?;
            let renewed;
            (profile, renewed) = self.renew(held);
            renewed.map_or(Ok(()), |backup| backup.write(&lock))
        };
        let written = if is_outdated { write() } else { Ok(()) };
        (profile, written)
    }

    /// For a coordinator that is starting. Machines must be reaped even if the file is broken.
    pub fn load_or_restore(self) -> Result<Profile, ConfigError> {
        let Backup { held, active, mut settings } = Backup::read(self.home);
        let (loaded, _) = self.renew(&held);
        if loaded.is_ok() || !active.iter().any(|id| held.contains(id)) {
            return loaded;
        }
        settings.insert(PROVIDERS.to_owned(), active.into());
        let settings = Settings::of_values(self, settings);
        settings.and_then(|settings| Profile::of(&settings, self, Vec::new())).or(loaded)
    }

    /// The profile in force, and the backup if that has to change.
    fn renew(self, held: &BTreeSet<String>) -> (Result<Profile, ConfigError>, Option<Backup>) {
        let stored = Backup::read(self.home);
        let mut backup = Backup { held: held.clone(), ..stored.clone() };
        let loaded = self
            .as_written()
            .and_then(|written| Ok(self.with_retained(&written.0, &backup)?.unwrap_or(written)));
        let profile = loaded.map(|(profile, settings)| {
            // Without a vendor there is nothing to protect, and no file is made.
            (backup.active, backup.settings) = Default::default();
            if !profile.vendors.is_empty() {
                backup.active = profile.selection.active().map(str::to_owned).collect();
                let kept = settings.entries().filter(|entry| is_backed_up(entry));
                backup.settings = kept.map(|it| (it.path.clone(), it.value.clone())).collect();
            }
            profile
        });
        (profile, Some(backup).filter(|backup| *backup != stored))
    }

    fn as_written(self) -> Result<(Profile, Settings), ConfigError> {
        let settings = Settings::load(self.home, self.environment, self.registry)?;
        Ok((Profile::of(&settings, self, Vec::new())?, settings))
    }

    /// None unless a provider that holds machines has dropped out of `written`.
    fn with_retained(
        self,
        written: &Profile,
        backup: &Backup,
    ) -> Result<Option<(Profile, Settings)>, ConfigError> {
        let selection = &written.selection;
        let held = backup.active.iter().filter(|id| backup.held.contains(*id));
        let retained = held.filter_map(|id| self.registry.canonical(id).ok());
        let retained = Vec::from_iter(
            retained
                .filter(|id| !selection.enabled.contains(id) && !selection.disabled.contains(id)),
        );
        if retained.is_empty() {
            return Ok(None);
        }
        let settings = Settings::load_over(self, backup.settings.clone())?;
        Ok(Some((Profile::of(&settings, self, retained)?, settings)))
    }
}

fn is_backed_up(entry: &Entry) -> bool {
    match entry.source {
        _ if [PROVIDERS, "providers_disabled"].contains(&&*entry.path) => false,
        Source::Default => false,
        Source::File => true,
        Source::Environment { .. } => !SECRET_SETTINGS.contains(&&*entry.path),
    }
}

/// The user has changed the settings that `is_changed` picks, so their earlier values must not
/// come back.
pub(crate) fn forget(home: &Home, is_changed: impl Fn(&str) -> bool) -> Result<(), ConfigError> {
    let path = home.settings_backup();
    if !path.exists() {
        return Ok(());
    }
    let forget = || {
        let lock = Lock::acquire(&path)?;
        let mut backup = Backup::read(home);
        backup.settings.retain(|setting, _| !is_changed(setting));
        if is_changed(PROVIDERS) {
            backup.active.clear();
        }
        backup.write(&lock)
    };
    forget().map_err(|error| ConfigError::file(&path, format!("cannot write it: {error}")))
}

impl Backup {
    /// One that cannot be read is no reason to refuse a profile that can.
    fn read(home: &Home) -> Self {
        let bytes = durable::read(&home.settings_backup()).ok().flatten().unwrap_or_default();
        serde_json::from_slice(&bytes).unwrap_or_default()
    }

    fn write(&self, lock: &Lock) -> io::Result<()> {
        lock.replace(&serde_json::to_vec_pretty(self)?)
    }
}
