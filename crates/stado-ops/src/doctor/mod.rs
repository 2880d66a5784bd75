//! Checks of all that stands between a submitted job and its result. They change nothing, but
//! for the [`launch`] check.

pub(crate) mod launch;
mod machines;
mod providers;
mod renting;
mod stores;

use std::path::Path;

use futures_util::future::{join, join_all};
use jiff::Timestamp;
use serde::Serialize;
use stado_config::ConfigError;
use stado_core::descriptor::Boots;

use crate::{Operator, Result};

#[derive(Debug, Serialize)]
pub struct Diagnosis {
    /// That of the worst check.
    pub status: Verdict,
    pub checks: Vec<Check>,
}

#[derive(Debug, Serialize)]
pub struct Check {
    pub id: String,
    pub status: Verdict,
    pub detail: String,
    /// A line for a shell. Only a check that passes has none.
    pub remedy: Option<String>,
    /// How long a stage of the launch check took.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds: Option<f64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Pass,
    Warn,
    Fail,
}

impl Diagnosis {
    /// Every other check depends on the profile.
    pub fn without_profile(error: &ConfigError) -> Self {
        let remedy = match error {
            ConfigError::File { path, .. } if path.exists() => edit(path),
            ConfigError::File { .. } => "stado config init".to_owned(),
            ConfigError::Variable { name, .. } if name == "STADO_HOME" => {
                "export STADO_HOME=~/.stado".to_owned()
            }
            ConfigError::Variable { name, .. } => format!("unset {name}"),
            ConfigError::Setting(_) => "stado config show".to_owned(),
        };
        Self::of(vec![Check::fail("profile", error, remedy)])
    }

    fn of(checks: Vec<Check>) -> Self {
        let status = checks.iter().map(|check| check.status).max().unwrap_or(Verdict::Pass);
        Self { status, checks }
    }
}

impl Check {
    fn pass(id: &str, detail: impl ToString) -> Self {
        let (id, detail) = (id.to_owned(), detail.to_string());
        Self { id, status: Verdict::Pass, detail, remedy: None, seconds: None }
    }

    fn warn(id: &str, detail: impl ToString, remedy: impl ToString) -> Self {
        Self { status: Verdict::Warn, remedy: Some(remedy.to_string()), ..Self::pass(id, detail) }
    }

    fn fail(id: &str, detail: impl ToString, remedy: impl ToString) -> Self {
        Self { status: Verdict::Fail, ..Self::warn(id, detail, remedy) }
    }

    fn timed(self, start: Timestamp, end: Timestamp) -> Self {
        let millis = end.duration_since(start).as_millis().max(0);
        Self { seconds: Some(millis as f64 / 1000.0), ..self }
    }
}

impl Operator<'_> {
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

        let examinations = join_all(vendors.iter().map(|id| self.examine(id)));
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
