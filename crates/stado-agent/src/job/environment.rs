//! The variables of a job, and of its batch's setup.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use stado_protocol::link::{AGENT_VARIABLES, StartOrder};

use super::Job;
use crate::data::inputs_in;
use crate::data::workdir::{JobFolder, Relocation, SetupVariables, is_environment};
use crate::environment::{CHECKPOINT_VARIABLE, Environment, OUTPUT_VARIABLE};

/// Download caches that point into the machine's cache unless the job sets them.
const CACHES: [(&str, &str); 3] =
    [("HF_HOME", "huggingface"), ("PIP_CACHE_DIR", "pip"), ("UV_CACHE_DIR", "uv")];
/// Variables that name a folder of downloads, besides those above.
const OTHER_CACHES: [&str; 5] =
    ["HF_HUB_CACHE", "HF_DATASETS_CACHE", "TRANSFORMERS_CACHE", "TORCH_HOME", "XDG_CACHE_HOME"];
/// These tools name an environment after the project's path, which differs between a sweep's jobs.
const VENV_IN_PROJECT: [(&str, &str); 2] =
    [("POETRY_VIRTUALENVS_IN_PROJECT", "true"), ("PIPENV_VENV_IN_PROJECT", "1")];

/// The folders that a job or a setup is given.
pub struct Paths<'a> {
    pub workdir: &'a Path,
    pub tmp: &'a Path,
    pub checkpoint: &'a Path,
}

impl Job {
    /// A setup is shared by all jobs, so it gets no grid values.
    pub(super) fn setup_environment(&self, paths: &Paths) -> Environment {
        let mut environment = self.requested_environment(paths);
        environment.extend(self.agent_variables(paths));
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
                (&setup.outputs, &self.files.outputs),
                (&setup.checkpoint, paths.checkpoint),
            ])?;
            for (name, value) in &setup.changes {
                match value.as_ref().map(|value| relocation.apply_to_text(value)) {
                    Some(value) => environment.insert(name.clone(), value),
                    None => environment.remove(name),
                };
            }
        }
        let parameters = self.order.spec.row.iter().flat_map(|row| &row.parameters);
        environment.extend(parameters.map(|(name, value)| (name.into(), value.into())));
        let source = self.local_source();
        let has_setup = self.order.spec.setup.is_some();
        if let Some(hook) = folder.python_hook().filter(|_| has_setup || source.is_some()) {
            let mut path = hook.as_os_str().to_owned();
            let python_path = environment.get(OsStr::new("PYTHONPATH"));
            if let Some(rest) = python_path.filter(|it| !it.is_empty()) {
                path.extend([OsStr::new(":"), rest]);
            }
            environment.insert("PYTHONPATH".into(), path);
            environment.insert("STADO_JOB_FOLDER".into(), paths.workdir.into());
            if has_setup {
                environment.insert("STADO_SETUP_FOLDERS".into(), folder.all_templates().into());
            }
            if let Some(source) = source {
                environment.insert("STADO_SOURCE_FOLDER".into(), source.into());
            }
        }
        environment.extend(self.agent_variables(paths));
        Ok(environment)
    }

    /// The folders in which the job caches its downloads.
    pub(super) fn caches(&self, environment: &Environment, workdir: &Path) -> Vec<PathBuf> {
        let names = CACHES.iter().map(|(name, _)| name).chain(&OTHER_CACHES);
        let named = names.filter_map(|name| environment.get(OsStr::new(name)));
        named.map(|path| workdir.join(path)).chain([self.files.cache.clone()]).collect()
    }

    /// The submitter's own folder, if it is on this host.
    fn local_source(&self) -> Option<&Path> {
        Some(&*self.order.spec.source.as_ref()?.path).filter(|path| path.is_absolute())
    }

    /// Redirects search path entries in the submitter's folder to the job's copy, if it has them.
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
            [&b"STADO_"[..], b"WC_"].iter().any(|prefix| name.as_bytes().starts_with(prefix))
                || self.hidden_variables.iter().any(|hidden| name == hidden.as_str())
        };
        let mut base: Environment =
            std::env::vars_os().filter(|(name, _)| !is_private(name)).collect();
        base.insert("PYTHONUNBUFFERED".into(), "1".into());
        base.extend(CACHES.map(|(name, dir)| (name.into(), self.files.cache.join(dir).into())));
        if self.order.spec.setup.is_some() && !self.runs_in_template() {
            base.extend(VENV_IN_PROJECT.map(|(name, value)| (name.into(), value.into())));
        }
        for (name, value) in &self.order.spec.host_env {
            let value = match name.ends_with("PATH") {
                true => self.relocate_search_path(value, paths.workdir),
                false => value.into(),
            };
            base.insert(name.into(), value);
        }
        let requested = &self.order.spec.env;
        if !requested.is_empty() {
            base.extend(self.agent_variables(paths));
        }
        let expanded =
            requested.iter().map(|(name, value)| (name.into(), expand(name, value, &base)));
        base.extend(expanded.collect::<Environment>());
        base.extend(self.order.secrets.0.iter().map(|(name, value)| (name.into(), value.into())));
        base
    }

    fn agent_variables(&self, paths: &Paths) -> Environment {
        let StartOrder { attempt, spec, .. } = &self.order;
        let index = spec.row.as_ref().map_or(attempt.job.index, |row| row.index);
        let own: [(&str, OsString); _] = [
            (OUTPUT_VARIABLE, self.files.outputs.clone().into()),
            (CHECKPOINT_VARIABLE, paths.checkpoint.into()),
            ("STADO_CACHE_DIR", self.files.cache.clone().into()),
            ("STADO_INPUT_DIR", inputs_in(&self.files.all_inputs, spec).into()),
            ("TMPDIR", paths.tmp.into()),
            ("PWD", paths.workdir.into()),
            ("STADO_INDEX", index.to_string().into()),
            ("STADO_JOB_ID", attempt.job.to_string().into()),
            ("STADO_ATTEMPT", attempt.number.to_string().into()),
        ];
        let gpus = self.gpu_variables.iter().map(|(name, value)| (*name, value.into()));
        let all: Environment =
            own.into_iter().chain(gpus).map(|(name, value)| (name.into(), value)).collect();
        debug_assert!(all.keys().eq(&AGENT_VARIABLES));
        all
    }
}

/// Expands what the submitter's shell could not know: the variable's own value on this machine,
/// Stado's folders and, in a path, `$HOME` and `$PWD`. Any other `$` is left as text.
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
