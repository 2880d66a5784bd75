//! Reads the profile's JSON file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};
use stado_core::text::parse_json;

use crate::catalog::VERSION_KEY;
use crate::text::{decode, is_blank, normalize, parse_count, scalar};
use crate::value_type::ValueParser;
use crate::{Catalog, Cause, ConfigError, Problem, ProfileSource, durable};

const FORMAT_VERSION: u32 = 1;

pub(crate) type Object = Map<String, Value>;
/// The canonical values from one source, by path.
pub(crate) type Layer = BTreeMap<String, Value>;

pub(crate) struct ProfileFile {
    pub path: PathBuf,
    /// Whether `STADO_CONFIG` chose the path.
    pub is_explicit: bool,
}

impl ProfileFile {
    pub fn locate(source: ProfileSource) -> Result<Self, ConfigError> {
        let path = source.environment.path("STADO_CONFIG")?;
        let is_explicit = path.is_some();
        Ok(Self { path: path.unwrap_or(source.home.root().join("config.json")), is_explicit })
    }

    /// The file's JSON, unvalidated and without its version, or none if there is no file.
    pub fn read(&self) -> Result<Option<Object>, Problem> {
        let bytes = durable::read(&self.path).map_err(|e| Problem::Unreadable(Cause::new(e)))?;
        let Some(bytes) = bytes else { return Ok(None) };
        if self.path == Path::new("/dev/null") {
            return Ok(Some(Object::new()));
        }
        let text = decode(&bytes)?;
        // A shell's `> config.json` empties the file, and the defaults enable no provider.
        if text.trim_ascii().is_empty() {
            return Err(Problem::EmptyFile);
        }
        let Value::Object(mut root) = parse_json(text.as_bytes()).map_err(Problem::NotJson)? else {
            return Err(Problem::NotObject);
        };
        for (key, version) in &root {
            if normalize(key) == VERSION_KEY && !is_blank(version) {
                check_version(version, FORMAT_VERSION)?;
            }
        }
        root.retain(|key, _| normalize(key) != VERSION_KEY);
        Ok(Some(root))
    }

    /// Like [`read`](Self::read), but an empty file counts as no file.
    pub fn read_unless_empty(&self) -> Result<Option<Object>, Problem> {
        match self.read() {
            Err(Problem::EmptyFile) => Ok(None),
            other => other,
        }
    }

    /// The text of a file that [`read`](Self::read) would return as `root`.
    pub fn format(mut root: Object) -> String {
        root.insert(VERSION_KEY.to_owned(), FORMAT_VERSION.into());
        format!("{:#}\n", Value::Object(root))
    }

    /// Validates and returns the settings that the file sets.
    pub fn values(source: ProfileSource, catalog: &Catalog) -> Result<Layer, ConfigError> {
        let file = Self::locate(source)?;
        let ProfileSource { registry, environment, .. } = source;
        let parser = ValueParser { registry, environment, base: durable::folder_of(&file.path) };
        let values = file.read().and_then(|root| match root {
            None if file.is_explicit => Err(Problem::MissingFile),
            root => parse(&root.unwrap_or_default(), catalog, &parser),
        });
        values.map_err(|problem| problem.in_file(&file.path))
    }
}

/// Refuses a format version that is later than `known`, or is not a number. Call this before
/// reading the rest of a file, whose keys a later format may have changed.
pub fn check_version(found: &Value, known: u32) -> Result<(), Problem> {
    match scalar(found).and_then(|text| parse_count(&text)) {
        Ok(found) if found > known => Err(Problem::LaterVersion { found, known }),
        Ok(_) => Ok(()),
        Err(_) => Err(Problem::InvalidVersion(known)),
    }
}

fn parse(root: &Object, catalog: &Catalog, parser: &ValueParser) -> Result<Layer, Problem> {
    let mut values = Layer::new();
    let mut spellings = BTreeMap::new();
    for (name, value) in flatten(root, "", catalog) {
        let setting = catalog.find(&name).map_err(|e| Problem::UnknownInFile(Box::new(e)))?;
        let path = setting.path.clone();
        if let Some(first) = spellings.insert(&setting.path, name.clone()) {
            return Err(Problem::SetTwice { path, first, second: name });
        }
        if !is_blank(value) {
            let value = parser.parse(setting.declared.value_type, value);
            values.insert(path, value.map_err(|problem| problem.within(&setting.path))?);
        }
    }
    Ok(values)
}

/// Lists each value that should be a setting, with its dotted path as the file spells it.
fn flatten<'a>(object: &'a Object, prefix: &str, catalog: &Catalog) -> Vec<(String, &'a Value)> {
    let mut found = Vec::new();
    for (key, value) in object {
        let name = format!("{prefix}{key}");
        match value {
            _ if catalog.is_left_out(&name) => {}
            Value::Object(section) if catalog.get(&name).is_none() => {
                found.extend(flatten(section, &format!("{name}."), catalog));
            }
            Value::Null if catalog.section(&name).next().is_some() => {}
            _ => found.push((name, value)),
        }
    }
    found
}
