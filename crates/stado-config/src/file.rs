//! The profile's JSON file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};
use stado_core::text;

use crate::kind::{Reader, is_blank};
use crate::version::{self, Problem};
use crate::{Catalog, ConfigError, Environment, Home, durable, fold};

const VARIABLE: &str = "STADO_CONFIG";
pub(crate) const VERSION_KEY: &str = "version";
const FORMAT_VERSION: u32 = 1;

pub(crate) type Object = Map<String, Value>;

pub(crate) struct ProfileFile {
    pub path: PathBuf,
    /// Whether `STADO_CONFIG` chose it.
    pub is_named: bool,
}

impl ProfileFile {
    pub fn locate(home: &Home, environment: &Environment) -> Result<Self, ConfigError> {
        let named = environment.path(VARIABLE)?;
        let is_named = named.is_some();
        Ok(Self { path: named.unwrap_or_else(|| home.root().join("config.json")), is_named })
    }

    /// The file's JSON without its version, and with no setting checked yet. None without a file.
    pub fn read(&self) -> Result<Option<Object>, ConfigError> {
        let bytes =
            durable::read(&self.path).map_err(|e| self.error(format!("cannot read it: {e}")))?;
        let Some(bytes) = bytes else { return Ok(None) };
        if self.path == Path::new("/dev/null") {
            return Ok(Some(Object::new()));
        }
        // A shell's `> config.json` leaves it so, and the defaults enable no provider.
        if is_blank_text(&bytes) {
            return Err(
                self.error("it is empty; restore it, or start anew with `stado config init`")
            );
        }
        match text::parse_json(&bytes) {
            Ok(Value::Object(root)) => self.without_version(root).map(Some),
            Ok(_) => Err(self.error(r#"write one JSON object, such as {"providers": ["local"]}"#)),
            Err(problem) => {
                Err(self.error(format!("{problem}; edit it into plain JSON, without comments")))
            }
        }
    }

    /// As [`read`](Self::read), but a file that is empty counts as none.
    pub fn read_unless_empty(&self) -> Result<Option<Object>, ConfigError> {
        match durable::read(&self.path) {
            Ok(Some(bytes)) if is_blank_text(&bytes) => Ok(None),
            _ => self.read(),
        }
    }

    /// The text of a file that [reads](Self::read) as `root`.
    pub fn text_of(mut root: Object) -> String {
        root.insert(VERSION_KEY.to_owned(), FORMAT_VERSION.into());
        format!("{:#}\n", Value::Object(root))
    }

    /// A file that names no version has the first.
    fn without_version(&self, root: Object) -> Result<Object, ConfigError> {
        let (versions, rest): (Vec<_>, _) =
            root.into_iter().partition(|(key, _)| fold(key) == VERSION_KEY);
        for (_, found) in versions.iter().filter(|(_, found)| !is_blank(found)) {
            version::check(found, FORMAT_VERSION).map_err(|problem| match problem {
                Problem::Later { .. } => self.error(problem),
                Problem::Nonsense => self.error(format!(
                    r#"{problem}; edit it to say "{VERSION_KEY}": {FORMAT_VERSION}"#
                )),
            })?;
        }
        Ok(Object::from_iter(rest))
    }

    /// The canonical value of each setting that the file sets, by path.
    pub fn values(
        &self,
        catalog: &Catalog,
        environment: &Environment,
    ) -> Result<BTreeMap<String, Value>, ConfigError> {
        let root = match self.read()? {
            None if self.is_named => {
                return Err(self.error(format!(
                    "{VARIABLE} names this file, which does not exist; correct the variable, or \
                     create the file with `stado config init`"
                )));
            }
            root => root.unwrap_or_default(),
        };
        let base = durable::folder_of(&self.path);
        let reader = Reader { registry: catalog.registry, environment, base };
        let (mut values, mut spellings) = (BTreeMap::new(), BTreeMap::new());
        for (typed, value) in leaves(&root, "", catalog) {
            let setting = catalog.find(&typed).map_err(|problem| {
                self.error(format!("{problem}; `stado config unset` removes it"))
            })?;
            let path = &setting.path;
            if let Some(first) = spellings.insert(path, typed.clone()) {
                let problem = format!("{path} is set twice, as `{first}` and `{typed}`; keep one");
                return Err(self.error(problem));
            }
            if !is_blank(value) {
                let value = reader.read(setting.kind, value);
                values.insert(path.clone(), value.map_err(|e| self.error(format!("{path}: {e}")))?);
            }
        }
        Ok(values)
    }

    pub fn error(&self, problem: impl ToString) -> ConfigError {
        ConfigError::file(&self.path, problem)
    }
}

fn is_blank_text(bytes: &[u8]) -> bool {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii().is_empty()
}

/// Each value that should be a setting, under its dotted path as written.
fn leaves<'a>(object: &'a Object, start: &str, catalog: &Catalog) -> Vec<(String, &'a Value)> {
    let mut found = Vec::new();
    for (key, value) in object {
        let typed = format!("{start}{key}");
        match value {
            _ if catalog.is_left_out(&typed) => {}
            Value::Object(section) if catalog.get(&typed).is_none() => {
                found.extend(leaves(section, &format!("{typed}."), catalog));
            }
            Value::Null if catalog.section(&typed).next().is_some() => {}
            _ => found.push((typed, value)),
        }
    }
    found
}
