//! Reads `-f job.toml` into the options that the command line has left unset.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use clap::Args;
use stado_core::{parse_duration, text};
use stado_spec::{Axis, Command};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::job::{JobOptions, RunOptions};
use crate::text_file::{Cause, FileError, TextFile};
use crate::values::{self, Input, expand_home};

#[derive(Debug, thiserror::Error)]
enum KeyError {
    #[error("{}; write TOML, as in gpu = \"a10\"", .0.message())]
    Syntax(Box<toml::de::Error>),
    #[error("`{0}` is given twice; keep one")]
    Duplicate(String),
    #[error("`{key}` is not an option{suggestion}; the keys are the flags of `stado run`")]
    Unknown { key: String, suggestion: String },
    #[error("`{0}` takes true or false")]
    NotBoolean(String),
    #[error("one value is expected here, not a list or a table")]
    NotScalar,
    #[error("invalid value '{value}' for `{key}`: {cause}")]
    Invalid { key: String, value: String, cause: Cause },
    #[error("`{0}` cannot be used with `{1}`; keep one")]
    Conflict(&'static str, &'static str),
}

/// Fills `job` and `run` from the job file that `job` names, if it names one. Without `run`, the
/// keys that only `stado run` takes are skipped, and a warning is returned for each.
pub fn apply(
    job: &mut JobOptions,
    mut run: Option<&mut RunOptions>,
) -> Result<Vec<String>, FileError> {
    let Some(path) = job.file.clone() else { return Ok(Vec::new()) };
    let file = TextFile::read(&path)?;
    let table = DeTable::parse(&file.text).map_err(|error| {
        let offset = error.span().unwrap_or_default().start;
        file.error_at(offset, KeyError::Syntax(error.into()))
    })?;
    let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    let flags_give_workdir = job.workdir.is_some() || job.no_workdir;
    let flags_give_command = !job.command.is_empty() || job.sweep.batch.is_some();
    let mut warnings = Vec::new();
    let mut seen = BTreeSet::new();
    for (key, value) in in_file_order(table.get_ref()) {
        let entry = Entry { key, value, source: &file.text, folder };
        let name = key.to_lowercase().replace('_', "-");
        let result = match (name.as_str(), run.as_deref_mut()) {
            _ if !seen.insert(name.clone()) => Err(KeyError::Duplicate(key.to_owned())),
            ("workdir" | "no-workdir", _) if flags_give_workdir => Ok(()),
            ("command" | "batch", _) if flags_give_command => Ok(()),
            ("output", Some(run)) => entry.fill_path(&mut run.output),
            ("rm", Some(run)) => entry.fill_switch(&mut run.rm),
            ("output" | "rm", None) => {
                warnings.push(format!("{}: `{key}` counts only in `stado run`", file.name));
                Ok(())
            }
            _ => fill(job, &name, &entry).and_then(|()| check_conflicts(job)),
        };
        result.map_err(|error| file.error_at(value.span().start, error))?;
    }
    if job.command.is_empty() && job.sweep.batch.is_none() {
        return Err(FileError::NoCommand(file.name));
    }
    if !job.no_workdir {
        job.workdir.get_or_insert_with(|| folder.to_owned());
    }
    Ok(warnings)
}

fn fill(job: &mut JobOptions, name: &str, entry: &Entry) -> Result<(), KeyError> {
    let JobOptions { resources, sweep, timeouts, .. } = job;
    match name {
        "gpu" if resources.gpu.is_some() => Ok(()),
        "gpu" => {
            resources.gpu = Some(entry.parse(&entry.scalars(entry.value)?.join(","), values::gpu)?);
            Ok(())
        }
        "vram" => entry.fill(&mut resources.vram, str::parse),
        "min-cuda" => entry.fill(&mut resources.min_cuda, str::parse),
        "cpus" => entry.fill(&mut resources.cpus, values::cpus),
        "memory" => entry.fill(&mut resources.memory, str::parse),
        "disk" => entry.fill(&mut resources.disk, str::parse),
        "provider" => entry.fill(&mut resources.provider, str::parse),
        "image" => entry.fill(&mut resources.image, str::parse),
        "spot" => entry.fill_switch(&mut resources.spot),
        "max-price" => entry.fill(&mut resources.max_price, str::parse),
        "placement" => entry.fill(&mut resources.placement, str::parse),
        "timeout" => entry.fill(&mut resources.timeout, parse_duration),

        "array" => entry.fill(&mut sweep.array, str::parse),
        "grid" => entry.prepend(&mut sweep.grid, Axis::from_str, |axis| Some(&axis.name)),
        "batch" => entry.fill_path(&mut sweep.batch),
        "budget" => entry.fill(&mut sweep.budget, values::budget),
        "priority" => entry.fill(&mut sweep.priority, values::priority),
        "parallel" => entry.fill(&mut sweep.parallel, values::job_count),
        "max-failures" => entry.fill(&mut sweep.max_failures, values::job_count),
        "retries" => entry.fill(&mut sweep.retries, values::retries),

        "workdir" => entry.fill_path(&mut job.workdir),
        "no-workdir" => entry.fill_switch(&mut job.no_workdir),
        "max-workdir" => entry.fill(&mut job.max_workdir, values::workdir_limit),
        "input" => {
            let relative_to_file =
                |input: Input| Input { path: entry.folder.join(input.path), ..input };
            let parse = |text: &str| values::input(text).map(relative_to_file);
            entry.prepend(&mut job.input, parse, |input| Some(&input.name))
        }
        "setup" => entry.fill(&mut job.setup, str::parse),
        "shell" => entry.fill(&mut job.shell, str::parse),
        "checkpoint" => entry.fill(&mut job.checkpoint, str::parse),
        "discard" => entry.prepend(&mut job.discard, String::from_str, |_| None),
        "env" => entry.prepend(&mut job.env, String::from_str, |item| item.split('=').next()),
        "secret" => entry.prepend(&mut job.secret, String::from_str, |item| item.split('=').next()),
        "env-file" => entry.prepend(&mut job.env_file, |text| entry.path(text), |_| None),
        "queue-timeout" => entry.fill(&mut timeouts.queue_timeout, parse_duration),
        "stall-timeout" => entry.fill(&mut timeouts.stall_timeout, parse_duration),
        "keep-on-failure" => entry.fill(&mut timeouts.keep_on_failure, parse_duration),
        "dry-run" => entry.fill_switch(&mut job.dry_run),
        "command" => {
            job.command = entry.command()?;
            Ok(())
        }
        _ => {
            let suggestion = text::suggestion(name, keys().iter().map(String::as_str));
            Err(KeyError::Unknown { key: entry.key.to_owned(), suggestion })
        }
    }
}

fn check_conflicts(job: &JobOptions) -> Result<(), KeyError> {
    if job.no_workdir && job.workdir.is_some() {
        Err(KeyError::Conflict("no-workdir", "workdir"))
    } else if job.sweep.batch.is_some() && !job.command.is_empty() {
        Err(KeyError::Conflict("batch", "command"))
    } else {
        Ok(())
    }
}

/// The keys of a job file: the flags of `stado run`, and `command`.
fn keys() -> Vec<String> {
    let run = RunOptions::augment_args(JobOptions::augment_args(clap::Command::new("run")));
    let names = run.get_arguments().map(|arg| arg.get_long().unwrap_or("command"));
    names.filter(|name| *name != "file").map(str::to_owned).collect()
}

type Value<'a> = Spanned<DeValue<'a>>;

/// One key of the file, with its value.
struct Entry<'a> {
    key: &'a str,
    value: &'a Value<'a>,
    source: &'a str,
    /// The file's folder, which relative paths start from.
    folder: &'a Path,
}

impl Entry<'_> {
    fn fill<T, E: Into<Cause>>(
        &self,
        option: &mut Option<T>,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<(), KeyError> {
        if option.is_none() {
            *option = Some(self.parse(&self.scalar(self.value)?, parse)?);
        }
        Ok(())
    }

    fn fill_path(&self, option: &mut Option<PathBuf>) -> Result<(), KeyError> {
        self.fill(option, |text| self.path(text))
    }

    fn fill_switch(&self, option: &mut bool) -> Result<(), KeyError> {
        let DeValue::Boolean(is_set) = self.value.get_ref() else {
            return Err(KeyError::NotBoolean(self.key.to_owned()));
        };
        *option |= is_set;
        Ok(())
    }

    /// Puts the file's values before those of the command line, except those whose name the command
    /// line also has.
    fn prepend<T, E: Into<Cause>>(
        &self,
        given: &mut Vec<T>,
        parse: impl Fn(&str) -> Result<T, E>,
        name_of: impl Fn(&T) -> Option<&str>,
    ) -> Result<(), KeyError> {
        let items = self.items()?.into_iter().map(|text| self.parse(&text, &parse));
        let mut items = items.collect::<Result<Vec<_>, _>>()?;
        items.retain(|item| {
            name_of(item).is_none() || given.iter().all(|it| name_of(it) != name_of(item))
        });
        given.splice(0..0, items);
        Ok(())
    }

    fn parse<T, E: Into<Cause>>(
        &self,
        text: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<T, KeyError> {
        parse(text).map_err(|cause| KeyError::Invalid {
            key: self.key.to_owned(),
            value: text.to_owned(),
            cause: cause.into(),
        })
    }

    /// `-` stays standard input.
    fn path(&self, text: &str) -> Result<PathBuf, std::convert::Infallible> {
        Ok(if text == "-" { text.into() } else { self.folder.join(expand_home(text)) })
    }

    fn command(&self) -> Result<Vec<String>, KeyError> {
        let words = self.scalars(self.value)?;
        // A list of one word is a program, and would otherwise be taken for a shell line.
        if self.value.get_ref().is_array() && words.len() == 1 {
            return Ok(vec![Command::Argv(words).to_string()]);
        }
        Ok(words)
    }

    /// A list has the values of a repeated flag as they are typed. A table has them by name.
    fn items(&self) -> Result<Vec<String>, KeyError> {
        let DeValue::Table(table) = self.value.get_ref() else { return self.scalars(self.value) };
        let item = |(name, value): (&str, &Value)| {
            let text = if self.key.eq_ignore_ascii_case("grid") && value.get_ref().is_array() {
                Vec::from_iter(self.scalars(value)?.iter().map(|it| Axis::escape(it))).join(",")
            } else {
                self.scalar(value)?
            };
            Ok(format!("{name}={text}"))
        };
        in_file_order(table).map(item).collect()
    }

    fn scalars(&self, value: &Value) -> Result<Vec<String>, KeyError> {
        match value.get_ref() {
            DeValue::Array(items) => items.iter().map(|item| self.scalar(item)).collect(),
            _ => Ok(vec![self.scalar(value)?]),
        }
    }

    /// A number keeps its spelling, so that `1e-3` and `12.10` reach the job as written.
    fn scalar(&self, value: &Value) -> Result<String, KeyError> {
        match value.get_ref() {
            DeValue::String(text) => Ok(text.to_string()),
            DeValue::Array(_) | DeValue::Table(_) => Err(KeyError::NotScalar),
            _ => Ok(self.source.get(value.span()).unwrap_or_default().replace('_', "")),
        }
    }
}

fn in_file_order<'a>(table: &'a DeTable) -> impl Iterator<Item = (&'a str, &'a Value<'a>)> {
    let mut entries: Vec<_> = table.iter().collect();
    entries.sort_by_key(|(key, _)| key.span().start);
    entries.into_iter().map(|(key, value)| (&**key.get_ref(), value))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<JobOptions, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let mut job = JobOptions { file: Some(file.path().into()), ..JobOptions::default() };
        apply(&mut job, Some(&mut RunOptions::default())).map_err(|error| error.to_string())?;
        Ok(job)
    }

    #[test]
    fn every_flag_of_run_is_a_key() {
        assert!(keys().len() > 30);
        for key in keys() {
            let error = read(&format!("{key} = '1'")).err().unwrap_or_default();
            assert!(!error.contains("is not an option"), "{error}");
        }
    }

    #[test]
    fn a_key_that_is_given_in_two_spellings_is_refused() {
        let error = read("command = 'true'\nmax_price = 1\nmax-price = 9").err().unwrap();
        assert!(error.ends_with("line 3: `max-price` is given twice; keep one"), "{error}");
    }
}
