//! The variables of a job, and of its batch's setup.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use stado_protocol::link::AGENT_VARIABLES;

use super::{Job, OUTPUT_VARIABLE};
use crate::workdir::{JobFolder, Relocation, is_environment};

/// What is kept in the machine's cache unless the job says otherwise.
const CACHES: [(&str, &str); 3] =
    [("HF_HOME", "huggingface"), ("PIP_CACHE_DIR", "pip"), ("UV_CACHE_DIR", "uv")];
/// Variables that name a folder of downloads, besides those above.
const OTHER_CACHES: [&str; 5] =
    ["HF_HUB_CACHE", "HF_DATASETS_CACHE", "TRANSFORMERS_CACHE", "TORCH_HOME", "XDG_CACHE_HOME"];
/// These tools name an environment after the project's path, which differs between a sweep's jobs.
const IN_PROJECT: [(&str, &str); 2] =
    [("POETRY_VIRTUALENVS_IN_PROJECT", "true"), ("PIPENV_VENV_IN_PROJECT", "1")];
const SHELL_VARIABLES: [&str; 3] = ["_", "OLDPWD", "SHLVL"];

pub type Environment = BTreeMap<OsString, OsString>;

/// The folders that one process is given.
pub struct Paths<'a> {
    pub workdir: &'a Path,
    pub tmp: &'a Path,
    pub checkpoint: &'a Path,
}

/// What a setup changed of its variables.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SetupVariables {
    /// `None` for one that it unset.
    changes: Vec<(OsString, Option<OsString>)>,
    /// The folders of the attempt that ran it, which its values may name.
    outputs: PathBuf,
    checkpoint: PathBuf,
}

impl SetupVariables {
    /// `after` is the output of `env -0`. It is empty if the setup left no such list.
    pub fn between(before: &Environment, after: &[u8]) -> Self {
        let after = parse_listing(after);
        // Some shells drop a variable whose name they cannot spell.
        let is_plain =
            |name: &OsStr| name.as_bytes().iter().all(|c| c.is_ascii_alphanumeric() || *c == b'_');
        let unset = before.keys().filter(|name| !after.is_empty() && !after.contains_key(*name));
        let unset = unset.filter(|name| is_plain(name)).map(|name| (name.clone(), None));
        let set = after.iter().filter(|(name, value)| before.get(*name) != Some(value));
        let set = set.map(|(name, value)| (name.clone(), Some(value.clone())));
        let changes =
            unset.chain(set).filter(|(name, _)| !SHELL_VARIABLES.iter().any(|it| name == it));
        let folder =
            |name: &str| before.get(OsStr::new(name)).map(PathBuf::from).unwrap_or_default();
        Self {
            changes: changes.collect(),
            outputs: folder(OUTPUT_VARIABLE),
            checkpoint: folder("STADO_CHECKPOINT_DIR"),
        }
    }

    pub fn values(&self) -> impl Iterator<Item = &OsStr> {
        self.changes.iter().filter_map(|(_, value)| value.as_deref())
    }
}

impl Job {
    /// A setup serves every job, so it has no grid values.
    pub(super) fn setup_environment(&self, paths: &Paths) -> Environment {
        let mut environment = self.requested_environment(paths);
        environment.extend(self.own_variables(paths));
        environment
    }

    pub(super) fn environment(
        &self,
        paths: &Paths,
        folder: &JobFolder,
        setup: &SetupVariables,
    ) -> io::Result<Environment> {
        let mut environment = self.requested_environment(paths);
        if !setup.changes.is_empty() {
            let relocation = Relocation::new(&[
                (folder.template_path(), folder.path()),
                (&setup.outputs, &self.files.outputs()),
                (&setup.checkpoint, paths.checkpoint),
            ])?;
            for (name, value) in &setup.changes {
                match value {
                    Some(value) => environment.insert(name.clone(), relocation.of_text(value)),
                    None => environment.remove(name),
                };
            }
        }
        let parameters = self.spec.row.iter().flat_map(|row| &row.parameters);
        environment.extend(parameters.map(|(name, value)| (name.into(), value.into())));
        let source = self.local_source();
        if let Some(hook) =
            folder.python_hook().filter(|_| self.spec.setup.is_some() || source.is_some())
        {
            let mut path = hook.as_os_str().to_owned();
            if let Some(rest) =
                environment.get(OsStr::new("PYTHONPATH")).filter(|it| !it.is_empty())
            {
                path.extend([OsStr::new(":"), rest]);
            }
            environment.insert("PYTHONPATH".into(), path);
            environment.insert("STADO_JOB_FOLDER".into(), paths.workdir.into());
            if self.spec.setup.is_some() {
                environment.insert("STADO_SETUP_FOLDERS".into(), folder.all_templates().into());
            }
            if let Some(source) = source {
                environment.insert("STADO_SOURCE_FOLDER".into(), source.into());
            }
        }
        environment.extend(self.own_variables(paths));
        Ok(environment)
    }

    /// The folders that hold what the job downloads.
    pub(super) fn caches(&self, environment: &Environment, workdir: &Path) -> Vec<PathBuf> {
        let names = CACHES.iter().map(|(name, _)| name).chain(&OTHER_CACHES);
        let named = names.filter_map(|name| environment.get(OsStr::new(name)));
        named.map(|path| workdir.join(path)).chain([self.files.cache()]).collect()
    }

    /// The submitter's own folder, if it is on this host.
    fn local_source(&self) -> Option<&Path> {
        Some(&*self.spec.source.as_ref()?.path).filter(|path| path.is_absolute())
    }

    /// Points a search path's entries in the submitter's folder at the job's copy, where it has them.
    fn relocate_search_path(&self, value: &str, workdir: &Path) -> OsString {
        let relocated = |entry: &Path| {
            let copy = workdir.join(entry.strip_prefix(self.local_source()?).ok()?);
            (copy.is_dir() && !entry.ancestors().take(2).any(is_environment)).then_some(copy)
        };
        let entries = std::env::split_paths(value).map(|entry| relocated(&entry).unwrap_or(entry));
        std::env::join_paths(entries).unwrap_or_else(|_| value.into())
    }

    fn requested_environment(&self, paths: &Paths) -> Environment {
        let is_private = |name: &OsStr| {
            [&b"STADO_"[..], b"WC_"].iter().any(|start| name.as_bytes().starts_with(start))
                || self.hidden_variables.iter().any(|hidden| name == hidden.as_str())
        };
        let mut base: Environment =
            std::env::vars_os().filter(|(name, _)| !is_private(name)).collect();
        base.insert("PYTHONUNBUFFERED".into(), "1".into());
        base.extend(
            CACHES.map(|(name, folder)| (name.into(), self.files.cache().join(folder).into())),
        );
        if self.spec.setup.is_some() && !self.runs_in_template() {
            base.extend(IN_PROJECT.map(|(name, value)| (name.into(), value.into())));
        }
        for (name, value) in &self.spec.host_env {
            let value = match name.ends_with("PATH") {
                true => self.relocate_search_path(value, paths.workdir),
                false => value.into(),
            };
            base.insert(name.into(), value);
        }
        if !self.spec.env.is_empty() {
            base.extend(self.own_variables(paths));
        }
        let asked =
            self.spec.env.iter().map(|(name, value)| (name.into(), expand(name, value, &base)));
        let asked: Vec<_> = asked.collect();
        base.extend(asked);
        base.extend(self.secrets.0.iter().map(|(name, value)| (name.into(), value.into())));
        base
    }

    fn own_variables(&self, paths: &Paths) -> [(OsString, OsString); AGENT_VARIABLES.len()] {
        let index = self.spec.row.as_ref().map_or(self.id.job.index, |row| row.index);
        let own: [(&str, OsString); _] = [
            (OUTPUT_VARIABLE, self.files.outputs().into()),
            ("STADO_CHECKPOINT_DIR", paths.checkpoint.into()),
            ("STADO_CACHE_DIR", self.files.cache().into()),
            ("STADO_INPUT_DIR", self.files.inputs(&self.spec).into()),
            ("TMPDIR", paths.tmp.into()),
            ("PWD", paths.workdir.into()),
            ("STADO_INDEX", index.to_string().into()),
            ("STADO_JOB_ID", self.id.job.to_string().into()),
            ("STADO_ATTEMPT", self.id.number.to_string().into()),
            ("CUDA_VISIBLE_DEVICES", self.visible_devices.clone().into()),
            ("CUDA_DEVICE_ORDER", "PCI_BUS_ID".into()),
        ];
        own.map(|(name, value)| (name.into(), value))
    }
}

/// Reads the output of `env -0`.
pub fn parse_listing(listing: &[u8]) -> Environment {
    let variable = |entry: &[u8]| {
        let (name, value) = entry.split_at(entry.iter().position(|byte| *byte == b'=')?);
        Some((OsStr::from_bytes(name).to_owned(), OsStr::from_bytes(&value[1..]).to_owned()))
    };
    listing.split(|byte| *byte == 0).filter_map(variable).collect()
}

/// Whether `text` holds one of `values`, other than those so short that it may by chance.
pub fn holds_any<'a>(text: &OsStr, values: impl IntoIterator<Item = &'a String>) -> bool {
    let text = text.to_string_lossy();
    values
        .into_iter()
        .map(|value| value.trim())
        .any(|value| value.len() >= 8 && text.contains(value))
}

/// Fills in what the submitter's shell could not know: the variable's own value on this machine,
/// Stado's folders and, in a path, `$HOME` and `$PWD`. Any other `$` is text.
fn expand(name: &str, value: &str, base: &Environment) -> OsString {
    let is_path = ["PATH", "_DIR", "_HOME", "_CACHE"].iter().any(|end| name.ends_with(end));
    let is_expanded = |other: &str| {
        other == name
            || (other.ends_with("_DIR") && AGENT_VARIABLES.contains(&other))
            || (is_path && matches!(other, "HOME" | "PWD" | "PATH"))
    };
    let mut expanded = OsString::new();
    let mut rest = value;
    while let Some((before, after)) = rest.split_once('$') {
        let is_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let braced = after.strip_prefix('{').and_then(|inner| inner.split_once('}'));
        let bare = || after.split_at(after.find(|c| !is_name(c)).unwrap_or(after.len()));
        let (other, following) = braced.unwrap_or_else(bare);
        if !is_expanded(other) {
            expanded.extend([before, "$"].map(OsStr::new));
            rest = after;
        } else if let Some(known) = base.get(OsStr::new(other)).filter(|it| !it.is_empty()) {
            expanded.extend([OsStr::new(before), known]);
            rest = following;
        } else {
            // An empty entry in a search path would stand for the current folder.
            let trimmed = before.strip_suffix(':');
            expanded.push(trimmed.unwrap_or(before));
            rest = following.strip_prefix(':').filter(|_| trimmed.is_none()).unwrap_or(following);
        }
    }
    expanded.push(rest);
    expanded
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_extends_its_own_variable_and_other_dollars_are_text() {
        let base = [("PATH", "/bin"), ("HOME", "/root"), ("STADO_CACHE_DIR", "/cache")];
        let base = base.map(|(name, value)| (name.into(), value.into())).into();
        for (name, value, expected) in [
            ("PATH", "/x:$PATH", "/x:/bin"),
            ("PATH", "${PATH}:$HOME/bin:$PATHS", "/bin:/root/bin:$PATHS"),
            ("PYTHONPATH", "src:$PYTHONPATH", "src"),
            ("PYTHONPATH", "$PYTHONPATH:src", "src"),
            ("PYTHONPATH", "a:${PYTHONPATH}:b", "a:b"),
            ("MODELS", "$STADO_CACHE_DIR/models", "/cache/models"),
            ("TEXT", "$HOME $PATH $(id) ${ $$ 5$", "$HOME $PATH $(id) ${ $$ 5$"),
        ] {
            assert_eq!(expand(name, value, &base), expected, "{name}={value}");
        }
    }
}
