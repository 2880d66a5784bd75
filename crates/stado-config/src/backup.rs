//! The file in the home that keeps the settings that the coordinator last ran with.

use std::collections::BTreeSet;
use std::io;

use serde::{Deserialize, Serialize};

use crate::durable::{self, Lock};
use crate::file::Layer;
use crate::load::PROVIDERS;
use crate::{Cause, Home, Problem, Result};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Backup {
    /// The providers at which machines are rented.
    #[serde(rename = "held")]
    pub rented_at: BTreeSet<String>,
    /// The providers that were enabled and not fenced.
    pub active: Vec<String>,
    /// Every setting that was set, except the lists of providers.
    pub settings: Layer,
}

impl Backup {
    /// An unreadable backup counts as empty, so that it cannot block a valid profile.
    pub fn read(home: &Home) -> Self {
        let bytes = durable::read(&home.settings_backup()).ok().flatten().unwrap_or_default();
        serde_json::from_slice(&bytes).unwrap_or_default()
    }

    pub fn write(&self, lock: &Lock) -> io::Result<()> {
        lock.replace(&serde_json::to_vec_pretty(self)?)
    }

    /// Removes the settings that the user has changed, so that their old values cannot return.
    pub fn remove_settings(home: &Home, is_changed: impl Fn(&str) -> bool) -> Result<()> {
        let path = home.settings_backup();
        if !path.exists() {
            return Ok(());
        }
        let written = Lock::acquire(&path).and_then(|lock| {
            let mut backup = Self::read(home);
            backup.settings.retain(|setting, _| !is_changed(setting));
            if is_changed(PROVIDERS) {
                backup.active.clear();
            }
            backup.write(&lock)
        });
        written.map_err(|error| Problem::Unwritable(Cause::new(error)).in_file(&path))
    }
}
