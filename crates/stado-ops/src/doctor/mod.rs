//! Checks of all that stands between a submitted job and its result. They change nothing.

mod machines;
mod providers;
mod renting;
mod stores;

use std::path::Path;

use futures_util::future::{join, join_all};
use serde::Serialize;
use stado_config::ConfigError;
use stado_core::Descriptor;
use stado_core::descriptor::Boots;

use crate::Operator;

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
        Self { id: id.to_owned(), status: Verdict::Pass, detail: detail.to_string(), remedy: None }
    }

    fn warn(id: &str, detail: impl ToString, remedy: impl ToString) -> Self {
        Self { status: Verdict::Warn, remedy: Some(remedy.to_string()), ..Self::pass(id, detail) }
    }

    fn fail(id: &str, detail: impl ToString, remedy: impl ToString) -> Self {
        Self { status: Verdict::Fail, ..Self::warn(id, detail, remedy) }
    }
}

impl Operator<'_> {
    /// Asks all active providers at the same time, and no other.
    pub async fn diagnose(&self, has_coordinator: bool) -> Diagnosis {
        let active = self.profile.selection.active();
        let visits = active.filter(|id| self.profile.vendors.contains_key(id));
        let visits = join_all(visits.map(|id| self.examine(id)));
        let (mut visits, credential_store) = join(visits, self.credential_store_check()).await;
        let (database, records) = self.database_check().await;

        let mut checks = vec![self.profile_check(), database];
        checks.extend([self.object_store_check().await, credential_store]);
        checks.extend(visits.iter_mut().flat_map(|visit| std::mem::take(&mut visit.checks)));
        checks.extend(self.quota_checks(&visits).await);
        if self.dispatchers().next().is_some() {
            checks.extend([self.route_check(has_coordinator), self.agent_check()]);
        }
        if let Some(records) = records {
            checks.extend(self.machine_checks(&records, &visits, has_coordinator));
        }
        Diagnosis::of(checks)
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

    /// The active vendors that machines are rented from.
    fn dispatchers(&self) -> impl Iterator<Item = &'static Descriptor> {
        let active = self.profile.selection.active();
        active
            .filter_map(|id| self.registry.descriptor(id).ok())
            .filter(|it| it.boots != Boots::Never)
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
