//! Changes to the profile's file. Only the setting being changed is checked, so that a profile
//! can be built up, and a broken one mended, one setting at a time.

use std::path::Path;

use serde_json::{Value, json};
use stado_core::registry::Registry;
use stado_core::text;

use crate::durable::{self, Lock};
use crate::file::{Object, ProfileFile};
use crate::kind::{Kind, Reader, is_blank};
use crate::{Catalog, ConfigError, Entry, Environment, Home, Source, backup};

pub struct Editor<'a> {
    home: &'a Home,
    environment: &'a Environment,
    catalog: Catalog<'a>,
    file: ProfileFile,
}

impl<'a> Editor<'a> {
    /// Refuses a file that cannot be edited: a name that this build does not know may be right in
    /// a later format.
    pub fn new(
        home: &'a Home,
        environment: &'a Environment,
        registry: &'a Registry,
    ) -> Result<Self, ConfigError> {
        let file = ProfileFile::locate(home, environment)?;
        file.read_unless_empty()?;
        Ok(Self { home, environment, catalog: Catalog::new(registry), file })
    }

    pub fn path(&self) -> &Path {
        &self.file.path
    }

    /// Writes a profile that enables nothing, unless there is one that is not an empty file. Says
    /// whether it wrote.
    pub fn init(&self) -> Result<bool, ConfigError> {
        self.edit_as_read(ProfileFile::read_unless_empty, |root| {
            if root.is_empty() {
                root.insert("providers".into(), json!([]));
            }
            Ok(())
        })
    }

    /// Saves `value`, read as JSON or else as text, in place of every spelling of the setting. A
    /// relative path starts at the working folder. Returns what was saved.
    pub fn set(&self, typed: &str, value: &str) -> Result<Entry, ConfigError> {
        let value = match text::parse_json(value.as_bytes()) {
            // A number stays as it was typed: 24.10 may be the name of an image.
            Ok(Value::Number(_)) | Err(_) => value.into(),
            Ok(json) => json,
        };
        let entry = self.read(typed, &value)?;
        self.save(std::slice::from_ref(&entry))?;
        backup::forget(self.home, |path| path == entry.path)?;
        Ok(entry)
    }

    /// Checks `value` as one of the setting, and saves nothing.
    pub fn read(&self, typed: &str, value: &Value) -> Result<Entry, ConfigError> {
        let setting = self.catalog.find(typed).map_err(ConfigError::Setting)?;
        let path = &setting.path;
        let refuse = |problem| ConfigError::Setting(format!("{path}: {problem}"));
        if is_blank(value) && setting.kind != Kind::Providers {
            return Err(refuse(format!("give a value, or run `stado config unset {path}`")));
        }
        let (registry, environment) = (self.catalog.registry, self.environment);
        let reader = Reader { registry, environment, base: Path::new("") };
        let value = reader.read(setting.kind, value).map_err(refuse)?;
        Ok(Entry { path: path.clone(), value, source: Source::File })
    }

    /// Saves all that was [read](Self::read), in one write. A null value removes its setting.
    pub fn save(&self, entries: &[Entry]) -> Result<(), ConfigError> {
        let change = |root: &mut Object| {
            entries.iter().try_for_each(|Entry { path, value, .. }| {
                self.remove(root, "", &self.catalog.fold(path));
                if value.is_null() { Ok(()) } else { self.insert(root, path, value.clone()) }
            })
        };
        self.edit(change).map(drop)
    }

    /// Removes a setting or a section, known or not. Says whether the file had it.
    pub fn unset(&self, typed: &str) -> Result<bool, ConfigError> {
        let is_section = self.catalog.section(typed).next().is_some();
        let target = self.catalog.fold(typed);
        let removed = self.edit(|root| {
            if !self.remove(root, "", &target) && !is_section {
                self.catalog.find(typed).map_err(ConfigError::Setting)?;
            }
            Ok(())
        })?;
        backup::forget(self.home, |path| self.is_within(path, &target))?;
        Ok(removed)
    }

    /// Whether `typed` is at or under the folded path `target`.
    fn is_within(&self, typed: &str, target: &str) -> bool {
        format!("{}.", self.catalog.fold(typed)).starts_with(&format!("{target}."))
    }

    /// Says whether `change` changed anything.
    fn edit(
        &self,
        change: impl Fn(&mut Object) -> Result<(), ConfigError>,
    ) -> Result<bool, ConfigError> {
        self.edit_as_read(ProfileFile::read, change)
    }

    fn edit_as_read(
        &self,
        read: fn(&ProfileFile) -> Result<Option<Object>, ConfigError>,
        change: impl Fn(&mut Object) -> Result<(), ConfigError>,
    ) -> Result<bool, ConfigError> {
        let changed = || {
            let before = read(&self.file)?.unwrap_or_default();
            let mut after = before.clone();
            change(&mut after)?;
            Ok((after != before).then_some(after))
        };
        // A first try without the lock, so that a refusal does not even make the folder.
        if changed()?.is_none() {
            return Ok(false);
        }
        let unwritable = |error| self.file.error(format!("cannot write it: {error}"));
        if self.file.is_named {
            std::fs::create_dir_all(durable::folder_of(self.path())).map_err(unwritable)?;
        } else {
            self.home.create()?;
        }
        let lock = Lock::acquire(self.path()).map_err(unwritable)?;
        let Some(root) = changed()? else { return Ok(false) };
        lock.replace(ProfileFile::text_of(root).as_bytes()).map_err(unwritable)?;
        Ok(true)
    }

    /// Removes all that is at or under the folded path `target`, and the sections this empties.
    fn remove(&self, object: &mut Object, start: &str, target: &str) -> bool {
        let mut removed = false;
        object.retain(|key, value| {
            let typed = format!("{start}{key}");
            if self.is_within(&typed, target) {
                removed = true;
                return false;
            }
            let Value::Object(section) = value else { return true };
            let removed_inside = self.remove(section, &format!("{typed}."), target);
            removed |= removed_inside;
            !(removed_inside && section.is_empty())
        });
        removed
    }

    /// Adds a setting to its sections, however the file spells them.
    fn insert(&self, root: &mut Object, path: &str, value: Value) -> Result<(), ConfigError> {
        let (mut object, mut start) = (root, 0);
        for (end, _) in path.match_indices('.') {
            let (section, name) = (&path[..end], &path[start..end]);
            let folded = self.catalog.fold(name);
            let spelt = object.keys().find(|typed| self.catalog.fold(typed) == folded).cloned();
            let inner = object.entry(spelt.as_deref().unwrap_or(name)).or_insert(Value::Null);
            if inner.is_null() {
                *inner = json!({});
            }
            object = inner.as_object_mut().ok_or_else(|| {
                self.file.error(format!(
                    "{section} holds a value in place of settings; remove it with `stado config \
                     unset {section}`"
                ))
            })?;
            start = end + 1;
        }
        object.insert(path[start..].to_owned(), value);
        Ok(())
    }
}
