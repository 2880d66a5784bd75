//! Layers the defaults, the file and the environment into one value for each setting.

use std::path::{Path, PathBuf};

use figment::Figment;
use figment::providers::Serialized;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde::de::value::MapDeserializer;
use serde_json::Value;
use stado_core::Descriptor;
use stado_core::settings::{ProviderSettings, SettingError};

use crate::file::{Layer, ProfileFile};
use crate::sections::{VendorCommon, VendorIdentity};
use crate::value_type::ValueParser;
use crate::{Catalog, Cause, ConfigError, Problem, ProfileSource, Result, SecretUrl, Setting};

/// Every setting's value, each valid by itself. `Profile` checks them against each other.
#[derive(Debug, Clone)]
pub struct Settings {
    /// The profile's file, which need not exist.
    pub path: PathBuf,
    /// Stado's own settings, then each vendor's.
    pub entries: Vec<Entry>,
}

/// One setting's canonical value, and where it came from.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Entry {
    #[serde(rename = "setting")]
    pub path: String,
    /// Null if the setting is unset and has no default.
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
    /// A copy that is safe to print, without the secret in a URL.
    pub fn redacted(&self) -> Self {
        let text = self.value.as_str().filter(|_| self.is_secret());
        let url = text.and_then(|text| text.parse::<SecretUrl>().ok());
        Self { value: url.map_or(self.value.clone(), |url| url.to_string().into()), ..self.clone() }
    }

    /// The value as an environment variable would give it.
    pub fn text(&self) -> Option<String> {
        match &self.value {
            Value::Null => None,
            Value::String(text) => Some(text.clone()),
            Value::Array(items) if items.iter().all(Value::is_string) => {
                Some(items.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(","))
            }
            other => Some(other.to_string()),
        }
    }

    pub(crate) fn is_secret(&self) -> bool {
        matches!(self.path.as_str(), "database.url" | "webhook.url")
    }
}

impl Settings {
    /// Puts `saved` over the defaults, and the environment over both.
    ///
    /// Each layer is validated before figment sees it. Its own providers would not do: they know
    /// one spelling of a key, guess a variable's type, and ignore a bad value that is overridden.
    pub(crate) fn layer(from: ProfileSource, catalog: &Catalog, saved: &Layer) -> Result<Self> {
        let ProfileSource { home, environment, registry } = from;
        let env_parser = ValueParser { registry, environment, base: Path::new("") };
        let default_parser = ValueParser { base: home.root(), ..env_parser };
        let mut defaults = Layer::new();
        let mut overrides = Layer::new();
        let mut additions = Layer::new();
        let mut entries = Vec::new();
        for setting @ Setting { path, declared, .. } in &catalog.settings {
            let mut source = if saved.contains_key(path) { Source::File } else { Source::Default };
            if let Some((variable, mut value)) = from_environment(setting, &env_parser)? {
                source = Source::Environment { variable: variable.to_owned() };
                if setting.is_replaced_by_variable() {
                    overrides.insert(path.clone(), value);
                } else if let Value::Array(words) = &mut value {
                    let in_file = saved.get(path).and_then(Value::as_array);
                    words.retain(|word| !in_file.is_some_and(|list| list.contains(word)));
                    additions.insert(path.clone(), value);
                }
            } else if let (Source::Default, Some(default)) = (&source, declared.default) {
                let value = default_parser.parse(declared.value_type, &default.into());
                let value = value.map_err(|error| error.within(path).in_file(home.root()))?;
                defaults.insert(path.clone(), value);
            }
            entries.push(Entry { path: path.clone(), value: Value::Null, source });
        }
        let path = ProfileFile::locate(from)?.path;
        let mut values: Layer = Figment::from(Serialized::defaults(defaults))
            .merge(Serialized::defaults(saved))
            .merge(Serialized::defaults(overrides))
            .admerge(Serialized::defaults(additions))
            .extract()
            .map_err(|error| Problem::Deserialize(Cause::new(error)).in_file(&path))?;
        for entry in &mut entries {
            entry.value = values.remove(&entry.path).unwrap_or_default();
        }
        let mut settings = Self { path, entries };
        for vendor in registry.descriptors() {
            settings.clear_replaced_defaults(vendor);
        }
        Ok(settings)
    }

    /// The entry with this canonical path.
    pub fn get(&self, path: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.path == path)
    }

    /// Applies `entry` as if it had been saved. It may be one of `vendor`'s settings.
    pub fn assume(&mut self, entry: &Entry, vendor: &Descriptor) {
        if let Some(old) = self.entries.iter_mut().find(|old| old.path == entry.path) {
            *old = entry.clone();
        }
        self.clear_replaced_defaults(vendor);
    }

    /// The vendor's section, enabled or not, if it is complete and consistent.
    pub fn vendor_settings(&self, vendor: &Descriptor) -> Result<ProviderSettings> {
        let section = self.partial_vendor_settings(vendor)?;
        let unusable = |error| Problem::Vendor(Cause::new(error));
        let mut required = vendor.settings.iter().filter(|setting| setting.required);
        if let Some(missing) = required.find(|setting| !section.values.contains_key(setting.key)) {
            let key = format!("{}.{}", vendor.id, missing.key);
            return Err(
                unusable(SettingError::new(key, vendor.missing_setting(missing.key))).into()
            );
        }
        section.offers(vendor).map_err(unusable)?;
        Ok(section)
    }

    /// The vendor's section, even if a required setting is missing.
    pub fn partial_vendor_settings(&self, vendor: &Descriptor) -> Result<ProviderSettings> {
        let prefix = format!("{}.", vendor.id);
        let common: VendorCommon = self.extract_under(&prefix)?;
        let mut section = ProviderSettings::default();
        section.common.endpoint = common.endpoint;
        section.common.launch_interval = common.launch_interval;
        section.common.request_interval = common.request_interval;
        section.common.request_timeout = common.request_timeout;
        section.common.offers = common.offers.unwrap_or_default();
        if vendor.platform_identity.is_some() {
            let identity: VendorIdentity = self.extract_under(&prefix)?;
            section.common.identity_endpoint = identity.endpoint.unwrap_or_default();
        }
        for key in vendor.settings.iter().map(|setting| setting.key) {
            let entry = self.get(&format!("{prefix}{key}"));
            if let Some(entry) = entry.filter(|entry| !entry.value.is_null()) {
                section.values.insert(key.to_owned(), entry.value.clone());
            }
        }
        Ok(section)
    }

    /// Deserialises one of the structs in `sections.rs`.
    pub(crate) fn extract<T: DeserializeOwned>(&self) -> Result<T> {
        self.extract_under("")
    }

    /// Whether the file or the environment sets the setting.
    pub(crate) fn is_set(&self, path: &str) -> bool {
        self.get(path).is_some_and(|entry| entry.source != Source::Default)
    }

    /// An error that names the setting, and the file or variable that set it.
    pub(crate) fn error(&self, path: &str, problem: Problem) -> ConfigError {
        match self.get(path).map(|entry| &entry.source) {
            Some(Source::Environment { variable }) => problem.within(path).in_variable(variable),
            _ => problem.within(path).in_file(&self.path),
        }
    }

    fn extract_under<T: DeserializeOwned>(&self, prefix: &str) -> Result<T> {
        let values =
            self.entries.iter().filter_map(|e| Some((e.path.strip_prefix(prefix)?, &e.value)));
        serde_path_to_error::deserialize(MapDeserializer::new(values)).map_err(|error| {
            let path = format!("{prefix}{}", error.path());
            self.error(&path, Problem::Deserialize(Cause::new(error.into_inner())))
        })
    }

    /// A setting has no default while another that `stands_for` it is set.
    fn clear_replaced_defaults(&mut self, vendor: &Descriptor) {
        let path = |key| format!("{}.{key}", vendor.id);
        for setting in &vendor.settings {
            if let Some(replaced) = setting.stands_for.map(path)
                && self.is_set(&path(setting.key))
                && !self.is_set(&replaced)
                && let Some(entry) = self.entries.iter_mut().find(|entry| entry.path == replaced)
            {
                entry.value = Value::Null;
            }
        }
    }
}

/// The variable that overrides `setting`, and its value. If two are set, they must agree.
fn from_environment<'a>(
    setting: &'a Setting,
    parser: &ValueParser,
) -> Result<Option<(&'a str, Value)>> {
    let mut found: Option<(&str, Value)> = None;
    for variable in &setting.variables {
        let Some(text) = parser.environment.get(variable)? else { continue };
        let error = |problem: Problem| problem.within(&setting.path).in_variable(variable);
        let value = parser.parse(setting.declared.value_type, &text.into()).map_err(error)?;
        match &found {
            None => found = Some((variable, value)),
            Some((_, first)) if *first == value => {}
            Some((other, _)) => return Err(error(Problem::VariableConflict(other.to_string()))),
        }
    }
    Ok(found)
}
