//! Changes to the profile's file. Only the setting being changed is checked, so that a profile
//! can be built up, and a broken one fixed, one setting at a time.

use std::path::Path;

use serde_json::{Value, json};
use stado_core::text;

use crate::backup::Backup;
use crate::durable::{self, Lock};
use crate::file::{Object, ProfileFile};
use crate::text::is_blank;
use crate::value_type::{ValueParser, ValueType};
use crate::{Catalog, Cause, Entry, Problem, ProfileSource, Result, Source};

pub struct Editor<'a> {
    source: ProfileSource<'a>,
    catalog: Catalog<'a>,
    file: ProfileFile,
}

impl<'a> Editor<'a> {
    /// Fails if the file is unreadable, or has a newer format version than this build knows.
    pub fn new(source: ProfileSource<'a>) -> Result<Self> {
        let file = ProfileFile::locate(source)?;
        file.read_unless_empty().map_err(|problem| problem.in_file(&file.path))?;
        Ok(Self { source, catalog: Catalog::new(source.registry), file })
    }

    pub fn path(&self) -> &Path {
        &self.file.path
    }

    /// Writes a profile that enables nothing, unless a non-empty one exists.
    /// Returns whether it wrote.
    pub fn init(&self) -> Result<bool> {
        self.edit(ProfileFile::read_unless_empty, |root| {
            if root.is_empty() {
                root.insert("providers".into(), json!([]));
            }
            Ok(())
        })
    }

    /// Saves `value`, read as JSON or else as text, replacing the setting in whatever case or
    /// alias the file has it. A relative path starts at the working folder. Returns what was saved.
    pub fn set(&self, name: &str, value: &str) -> Result<Entry> {
        let value = match text::parse_json(value.as_bytes()) {
            // A number stays as it was written: 24.10 may be the name of an image.
            Ok(Value::Number(_)) | Err(_) => value.into(),
            Ok(json) => json,
        };
        let entry = self.validate(name, &value)?;
        self.save(std::slice::from_ref(&entry))?;
        Backup::remove_settings(self.source.home, |path| path == entry.path)?;
        Ok(entry)
    }

    /// Validates `value` for the setting `name`, without saving it.
    pub fn validate(&self, name: &str, value: &Value) -> Result<Entry> {
        let setting = self.catalog.find(name)?;
        let path = &setting.path;
        let value_type = setting.declared.value_type;
        if is_blank(value) && value_type != ValueType::Providers {
            return Err(Problem::Blank(path.clone()).into());
        }
        let ProfileSource { registry, environment, .. } = self.source;
        let parser = ValueParser { registry, environment, base: Path::new("") };
        let value = parser.parse(value_type, value).map_err(|problem| problem.within(path))?;
        Ok(Entry { path: path.clone(), value, source: Source::File })
    }

    /// Saves [validated](Self::validate) entries in one write. A null value removes its setting.
    pub fn save(&self, entries: &[Entry]) -> Result<()> {
        let change = |root: &mut Object| {
            entries.iter().try_for_each(|Entry { path, value, .. }| {
                self.remove(root, "", &self.catalog.normalize(path));
                if value.is_null() { Ok(()) } else { self.insert(root, path, value.clone()) }
            })
        };
        self.edit(ProfileFile::read, change)?;
        Ok(())
    }

    /// Removes a setting or a section, known or not. Returns whether the file had it.
    pub fn unset(&self, name: &str) -> Result<bool> {
        let is_section = self.catalog.section(name).next().is_some();
        let target = self.catalog.normalize(name);
        let removed = self.edit(ProfileFile::read, |root| {
            if !self.remove(root, "", &target) && !is_section {
                self.catalog.find(name)?;
            }
            Ok(())
        })?;
        Backup::remove_settings(self.source.home, |path| self.is_within(path, &target))?;
        Ok(removed)
    }

    /// Whether `name` is at or under the normalized path `target`.
    fn is_within(&self, name: &str, target: &str) -> bool {
        format!("{}.", self.catalog.normalize(name)).starts_with(&format!("{target}."))
    }

    /// Applies `change` to what `read` returns. Returns whether the file changed.
    fn edit(
        &self,
        read: fn(&ProfileFile) -> Result<Option<Object>, Problem>,
        change: impl Fn(&mut Object) -> Result<()>,
    ) -> Result<bool> {
        let changed = || -> Result<_> {
            let before = read(&self.file).map_err(|e| e.in_file(self.path()))?.unwrap_or_default();
            let mut after = before.clone();
            change(&mut after)?;
            Ok((after != before).then_some(after))
        };
        // Try without the lock first, so that a refused edit does not create the folder.
        if changed()?.is_none() {
            return Ok(false);
        }
        let unwritable = |e| Problem::Unwritable(Cause::new(e)).in_file(self.path());
        if self.file.is_explicit {
            std::fs::create_dir_all(durable::folder_of(self.path())).map_err(unwritable)?;
        } else {
            self.source.home.create()?;
        }
        let lock = Lock::acquire(self.path()).map_err(unwritable)?;
        let Some(root) = changed()? else { return Ok(false) };
        lock.replace(ProfileFile::format(root).as_bytes()).map_err(unwritable)?;
        Ok(true)
    }

    /// Removes all that is at or under the normalized path `target`, and the sections this empties.
    fn remove(&self, object: &mut Object, prefix: &str, target: &str) -> bool {
        let mut removed = false;
        object.retain(|key, value| {
            let name = format!("{prefix}{key}");
            if self.is_within(&name, target) {
                removed = true;
                return false;
            }
            let Value::Object(section) = value else { return true };
            let removed_inside = self.remove(section, &format!("{name}."), target);
            removed |= removed_inside;
            !(removed_inside && section.is_empty())
        });
        removed
    }

    /// Adds a setting to its sections, however the file spells them.
    fn insert(&self, root: &mut Object, path: &str, value: Value) -> Result<()> {
        let mut object = root;
        let mut start = 0;
        for (end, _) in path.match_indices('.') {
            let name = &path[start..end];
            let normalized = self.catalog.normalize(name);
            let existing =
                object.keys().find(|key| self.catalog.normalize(key) == normalized).cloned();
            let inner = object.entry(existing.as_deref().unwrap_or(name)).or_insert(Value::Null);
            if inner.is_null() {
                *inner = json!({});
            }
            let not_section = || Problem::NotSection(path[..end].to_owned()).in_file(self.path());
            object = inner.as_object_mut().ok_or_else(not_section)?;
            start = end + 1;
        }
        object.insert(path[start..].to_owned(), value);
        Ok(())
    }
}
