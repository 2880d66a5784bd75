//! The value of each setting: the environment over the file over the defaults.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::Value;
use stado_core::Descriptor;
use stado_core::registry::Registry;

use crate::file::ProfileFile;
use crate::kind::{Kind, Reader};
use crate::{Catalog, ConfigError, Environment, Home, ProfileSource, SecretUrl, Setting};

/// Every setting's value, each valid alone. [`Profile`](crate::Profile) checks them together.
#[derive(Debug, Clone)]
pub struct Settings {
    path: PathBuf,
    entries: Vec<Entry>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Entry {
    #[serde(rename = "setting")]
    pub path: String,
    /// Null when it is not set and has no default.
    pub value: Value,
    #[serde(flatten)]
    pub source: Source,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "source", rename_all = "snake_case")]
pub enum Source {
    Default,
    File,
    Environment { variable: String },
}

impl Entry {
    /// As it may be printed: without the secret that a URL holds.
    pub fn shown(&self) -> Self {
        let url = self.value.as_str().and_then(|text| match self.path.as_str() {
            "database.url" => SecretUrl::of_database(text).ok(),
            "webhook.url" => SecretUrl::of_webhook(text).ok(),
            _ => None,
        });
        Self { value: url.map_or(self.value.clone(), |url| url.to_string().into()), ..self.clone() }
    }

    /// The value as an environment variable would give it.
    pub fn text(&self) -> Option<String> {
        let names = |items: &[Value]| -> Option<String> {
            Some(items.iter().map(Value::as_str).collect::<Option<Vec<_>>>()?.join(","))
        };
        match &self.value {
            Value::Null => None,
            Value::String(text) => Some(text.clone()),
            Value::Array(items) => names(items).or_else(|| Some(self.value.to_string())),
            other => Some(other.to_string()),
        }
    }
}

impl Settings {
    pub fn load(
        home: &Home,
        environment: &Environment,
        registry: &Registry,
    ) -> Result<Self, ConfigError> {
        Self::load_over(ProfileSource { home, environment, registry }, BTreeMap::new())
    }

    /// With `base` for what the file does not set.
    pub(crate) fn load_over(
        source: ProfileSource,
        mut base: BTreeMap<String, Value>,
    ) -> Result<Self, ConfigError> {
        let file = ProfileFile::locate(source.home, source.environment)?;
        base.extend(file.values(&Catalog::new(source.registry), source.environment)?);
        Self::of_values(source, base)
    }

    /// With `saved` in place of the file's values.
    pub(crate) fn of_values(
        ProfileSource { home, environment, registry }: ProfileSource,
        mut saved: BTreeMap<String, Value>,
    ) -> Result<Self, ConfigError> {
        let catalog = Catalog::new(registry);
        let file = ProfileFile::locate(home, environment)?;
        let in_home = Reader { registry, environment, base: home.root() };
        let in_working_folder = Reader { base: Path::new(""), ..in_home };

        let mut entries = Vec::new();
        for setting in &catalog.settings {
            let path = setting.path.clone();
            let in_file = saved.remove(&path);
            let (value, source) = match (override_of(setting, &in_working_folder)?, in_file) {
                (Some((variable, mut value)), in_file) => {
                    if let (Kind::Additions, Some(Value::Array(first)), Value::Array(more)) =
                        (setting.kind, in_file, &mut value)
                    {
                        more.retain(|word| !first.contains(word));
                        more.splice(..0, first);
                    }
                    (value, Source::Environment { variable: variable.to_owned() })
                }
                (None, Some(value)) => (value, Source::File),
                (None, None) => {
                    let default = setting.default.map(|it| in_home.read(setting.kind, &it.into()));
                    let blame = |e| ConfigError::file(home.root(), format!("{path}: {e}"));
                    (default.transpose().map_err(blame)?.unwrap_or_default(), Source::Default)
                }
            };
            entries.push(Entry { path, value, source });
        }

        let mut settings = Self { entries, path: file.path };
        for setting in &catalog.settings {
            if let Some(other) = &setting.stands_for
                && settings.is_set(&setting.path)
            {
                settings.drop_default(other);
            }
        }
        Ok(settings)
    }

    /// The file, which need not exist.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Stado's own settings, then each vendor's.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter()
    }

    /// The entry with this canonical path.
    pub fn get(&self, path: &str) -> Option<&Entry> {
        self.entries().find(|entry| entry.path == path)
    }

    /// Goes on as if `entry` had been saved. `vendor` is the one whose setting it may be.
    pub fn assume(&mut self, entry: &Entry, vendor: &Descriptor) {
        let path = |key| format!("{}.{key}", vendor.id);
        let setting = vendor.settings.iter().find(|setting| path(setting.key) == entry.path);
        if let Some(other) = setting.and_then(|setting| setting.stands_for) {
            self.drop_default(&path(other));
        }
        if let Some(old) = self.entries.iter_mut().find(|old| old.path == entry.path) {
            *old = entry.clone();
        }
    }

    /// For a setting that has been given under its other name.
    fn drop_default(&mut self, path: &str) {
        let is_it = |entry: &&mut Entry| entry.path == path && entry.source == Source::Default;
        if let Some(entry) = self.entries.iter_mut().find(is_it) {
            entry.value = Value::Null;
        }
    }

    /// Whether the file or the environment sets it.
    pub(crate) fn is_set(&self, path: &str) -> bool {
        self.get(path).is_some_and(|entry| entry.source != Source::Default)
    }

    pub(crate) fn text(&self, path: &str) -> Option<String> {
        self.get(path)?.text()
    }

    pub(crate) fn optional<T, E: Display>(
        &self,
        path: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, ConfigError> {
        self.text(path).as_deref().map(parse).transpose().map_err(|error| self.blame(path, error))
    }

    pub(crate) fn required<T, E: Display>(
        &self,
        path: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<T, ConfigError> {
        self.optional(path, parse)?.ok_or_else(|| self.blame(path, "it must be set"))
    }

    /// An error that names the place where the setting was set.
    pub(crate) fn blame(&self, path: &str, problem: impl Display) -> ConfigError {
        let problem = format!("{path}: {problem}");
        match self.get(path).map(|entry| &entry.source) {
            Some(Source::Environment { variable }) => ConfigError::variable(variable, problem),
            _ => ConfigError::file(&self.path, problem),
        }
    }
}

/// The variable that overrides `setting`, with its value.
fn override_of<'a>(
    setting: &'a Setting,
    reader: &Reader,
) -> Result<Option<(&'a str, Value)>, ConfigError> {
    let mut found = None;
    for variable in &setting.variables {
        let Some(text) = reader.environment.get(variable)? else { continue };
        let blame =
            |problem| ConfigError::variable(variable, format!("{}: {problem}", setting.path));
        let value = reader.read(setting.kind, &text.into()).map_err(blame)?;
        match &found {
            None => found = Some((variable.as_str(), value)),
            Some((_, first)) if *first == value => {}
            Some((other, _)) => return Err(blame(format!("{other} disagrees; unset one"))),
        }
    }
    Ok(found)
}
