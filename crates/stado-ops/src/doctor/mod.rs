//! Checks of all that stands between a submitted job and its result. They change nothing, but
//! for the [`launch`] check.

mod launch;
mod machines;
mod providers;
mod redaction;
mod renting;
mod stores;

use std::path::Path;

use futures_util::future::{join, join_all};
use stado_config::ConfigError;
use stado_core::descriptor::Boots;
use stado_protocol::{Check, Diagnosis};

use crate::{Operator, Result};

/// The diagnosis of a profile that does not load. Every other check needs the profile.
pub fn diagnose_profile_error(error: &ConfigError) -> Diagnosis {
    let remedy = match error {
        ConfigError::File { path, .. } if path.exists() => edit(path),
        ConfigError::File { .. } => "stado config init".to_owned(),
        ConfigError::Variable { name, .. } if name == "STADO_HOME" => {
            "export STADO_HOME=~/.stado".to_owned()
        }
        ConfigError::Variable { name, .. } => format!("unset {name}"),
        ConfigError::Setting(_) => "stado config show".to_owned(),
    };
    Diagnosis::of(vec![Check::fail("profile", error, remedy)])
}

impl Operator {
    /// Asks one provider, or all that are active at the same time, and no other.
    pub async fn diagnose(
        &self,
        only: Option<&str>,
        coordinator_running: bool,
    ) -> Result<Diagnosis> {
        let selection = &self.profile.selection;
        let only = only.map(|name| self.registry.canonical(name)).transpose()?;
        only.map(|id| selection.check(id)).transpose()?;
        let is_asked = |id: &str| only.is_none_or(|only| only == id);
        let vendors = selection.active().filter(|id| self.profile.vendors.contains_key(id));
        let vendors = Vec::from_iter(vendors.filter(|id| is_asked(id)));
        let descriptors = vendors.iter().filter_map(|id| self.registry.descriptor(id).ok());
        let dispatchers = Vec::from_iter(descriptors.filter(|it| it.boots != Boots::Never));

        let examinations = join_all(Vec::from_iter(vendors.iter().map(|id| self.examine(id))));
        let (mut examinations, credential_store) =
            join(examinations, self.credential_store_check()).await;
        let (database, records) = self.database_check().await;

        let mut checks = vec![self.profile_check(), database];
        checks.extend([self.object_store_check().await, credential_store]);
        checks.extend(examinations.iter_mut().flat_map(|it| std::mem::take(&mut it.checks)));
        checks.extend(self.quota_checks(&dispatchers, &examinations).await);
        if !dispatchers.is_empty() {
            checks.push(self.route_check(&dispatchers, coordinator_running));
            checks.push(self.agent_check(&dispatchers));
        }
        if let Some(mut records) = records {
            records.live.machines.retain(|machine| is_asked(&machine.provider));
            checks.extend(self.machine_checks(&records, &examinations, coordinator_running));
        }
        Ok(Diagnosis::of(checks))
    }

    fn profile_check(&self) -> Check {
        let file = self.profile.path.display();
        match Vec::from_iter(self.profile.selection.active()).as_slice() {
            [] => {
                let detail = format!("no provider is active in {file}, so no job can run");
                Check::fail("profile", detail, "stado setup")
            }
            active => Check::pass("profile", format!("{file}; active: {}", active.join(", "))),
        }
    }

    /// The line that gives a setting this value, wherever its present one comes from. An empty
    /// value removes it.
    fn setting_remedy(&self, path: &str, value: &str) -> String {
        let saved = match value {
            "" => format!("stado config unset {path}"),
            value => format!("stado config set {path} {}", quoted(value)),
        };
        match self.profile.overrides.get(path) {
            // A running coordinator keeps the environment that it started in.
            Some(variable) => format!("unset {variable} && {saved} && stado coordinator stop"),
            None => saved,
        }
    }
}

/// One word for a shell, whatever a vendor or a user has put in it.
fn quoted(text: &str) -> String {
    shlex::try_quote(&text.replace(char::is_control, " ")).unwrap_or_default().into_owned()
}

fn quoted_path(path: &Path) -> String {
    quoted(&path.to_string_lossy())
}

fn edit(file: &Path) -> String {
    format!("${{EDITOR:-vi}} {}", quoted_path(file))
}
