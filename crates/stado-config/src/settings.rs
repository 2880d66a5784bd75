//! The value of each setting: the environment over the file over the defaults.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use figment::Figment;
use figment::providers::Serialized;
use serde::Serialize;
use serde_json::Value;
use stado_core::Descriptor;
use stado_core::registry::Registry;

use crate::file::ProfileFile;
use crate::kind::{Kind, Reader};
use crate::{Catalog, ConfigError, Environment, Home, SecretUrl, Setting};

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
        let catalog = Catalog::new(registry);
        let file = ProfileFile::locate(home, environment)?;
        let saved = file.values(&catalog, environment)?;
        let in_home = Reader { registry, environment, base: home.root() };
        let in_working_folder = Reader { base: Path::new(""), ..in_home };

        let (mut defaults, mut overrides) = (BTreeMap::new(), BTreeMap::new());
        let mut sources = Vec::new();
        for setting in &catalog.settings {
            if let Some(default) = setting.default {
                let value = in_home.read(setting.kind, &default.into());
                let blame = |e| ConfigError::file(home.root(), format!("{}: {e}", setting.path));
                defaults.insert(&setting.path, value.map_err(blame)?);
            }
            sources.push(match override_of(setting, &in_working_folder)? {
                Some((variable, mut value)) => {
                    if let (Kind::Additions, Some(Value::Array(first)), Value::Array(more)) =
                        (setting.kind, saved.get(&setting.path), &mut value)
                    {
                        more.retain(|word| !first.contains(word));
                        more.splice(..0, first.iter().cloned());
                    }
                    overrides.insert(&setting.path, value);
                    Source::Environment { variable: variable.to_owned() }
                }
                None if saved.contains_key(&setting.path) => Source::File,
                None => Source::Default,
            });
        }

        let set = catalog.settings.iter().zip(&sources).filter(|(_, s)| **s != Source::Default);
        for path in set.filter_map(|(setting, _)| setting.stands_for.as_ref()) {
            defaults.remove(path);
        }

        let mut values: BTreeMap<String, Value> = Figment::from(Serialized::defaults(defaults))
            .merge(Serialized::defaults(saved))
            .merge(Serialized::defaults(overrides))
            .extract()
            .map_err(|error| file.error(error))?;
        let entries = catalog.settings.into_iter().zip(sources).map(|(setting, source)| Entry {
            value: values.remove(&setting.path).unwrap_or_default(),
            path: setting.path,
            source,
        });
        Ok(Self { entries: entries.collect(), path: file.path })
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
        let displaced = setting.and_then(|setting| setting.stands_for).map(path);
        for old in &mut self.entries {
            if old.path == entry.path {
                *old = entry.clone();
            } else if Some(&old.path) == displaced.as_ref() && old.source == Source::Default {
                old.value = Value::Null;
            }
        }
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

/// The variable that overrides `setting`, with its value. Figment's own environment provider
/// guesses types, and would turn an id of digits into a number.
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
