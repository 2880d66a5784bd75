//! A snapshot of the environment variables.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::{Path, PathBuf};

use crate::{Cause, ConfigError, Problem};

/// Environment variables. A blank one counts as unset, since that is what a template or a CI
/// system leaves in place of a value that it lacks.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Environment(BTreeMap<OsString, OsString>);

impl Environment {
    pub fn from_process() -> Self {
        std::env::vars_os().collect()
    }

    pub fn is_set(&self, name: &str) -> bool {
        self.get(name) != Ok(None)
    }

    /// The variable's value, trimmed.
    pub fn get(&self, name: &str) -> Result<Option<&str>, ConfigError> {
        let Some(value) = self.0.get(OsStr::new(name)) else { return Ok(None) };
        let text = value.to_str().ok_or_else(|| Problem::VariableEncoding.in_variable(name))?;
        Ok(Some(text.trim()).filter(|text| !text.is_empty()))
    }

    /// The absolute path that a variable names.
    pub(crate) fn path(&self, name: &str) -> Result<Option<PathBuf>, ConfigError> {
        let path = self.get(name)?.map(|text| self.absolute(text, Path::new("")));
        path.transpose().map_err(|problem| problem.in_variable(name))
    }

    /// Resolves `text` against `base`, which may itself be relative to the working folder. No shell
    /// expands a `~` in a file, so that is done here.
    pub(crate) fn absolute(&self, text: &str, base: &Path) -> Result<PathBuf, Problem> {
        let path = match Path::new(text).strip_prefix("~") {
            Ok(rest) => {
                let home =
                    self.get("HOME").map_err(|_| Problem::VariableEncoding.within("HOME"))?;
                Path::new(home.ok_or(Problem::TildeWithoutHome)?).join(rest)
            }
            Err(_) => base.join(text),
        };
        let unlocated =
            |error| Problem::RelativePath { path: text.into(), cause: Cause::new(error) };
        let path = std::path::absolute(path).map_err(unlocated)?;
        Ok(path.components().collect())
    }
}

impl<K: Into<OsString>, V: Into<OsString>> FromIterator<(K, V)> for Environment {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(variables: I) -> Self {
        Self(variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}

/// Shows only the names, since a value can be a credential.
impl fmt::Debug for Environment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}
