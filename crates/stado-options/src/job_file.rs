//! Reads `-f job.toml` into the options that the command line has left unset.

mod stages;

use std::path::{Path, PathBuf};
use std::str::FromStr;

use clap::Args;
use stado_core::{parse_duration, text};
use stado_spec::{Axis, Command};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

pub use self::stages::Stage;
use crate::data::{self, Input, Mount};
use crate::job::{JobOptions, RunOptions};
use crate::text_file::{Cause, FileError, LineError, TextFile};
use crate::values::{self, expand_home};

const STAGES_KEY: &str = "jobs";
/// The keys that only `stado run` takes.
const RUN_KEYS: [&str; 2] = ["output", "rm"];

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
    #[error("write each stage as a table with its name, as in [jobs.train]")]
    NotStages,
    #[error("`{0}` applies to the whole pipeline; move it above the first [jobs] table")]
    NotForStage(String),
    #[error("stage {0} has no command; add command = \"python3 train.py\"")]
    NoCommand(String),
}

/// What the flags and the job file ask for.
pub enum Jobs {
    One(Box<JobOptions>),
    /// Each stage follows those that it refers to.
    Pipeline(Vec<Stage>),
}

/// Adds to `flags` and `run` what the job file says, if `flags` names one. Without `run`, the keys
/// that only `stado run` takes are skipped, and a warning is returned for each.
pub fn read(
    flags: JobOptions,
    run: Option<&mut RunOptions>,
) -> Result<(Jobs, Vec<String>), FileError> {
    let Some(path) = flags.file.clone() else { return Ok((Jobs::One(flags.into()), Vec::new())) };
    let text = TextFile::read(&path)?;
    let table = DeTable::parse(&text.text).map_err(|error| {
        let offset = error.span().unwrap_or_default().start;
        text.error_at(offset, KeyError::Syntax(error.into()))
    })?;
    let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    let file = JobFile { text: &text, folder };
    let mut entries = file.entries(table.get_ref())?;
    let stages = entries.extract_if(.., |entry| entry.name == STAGES_KEY).next();
    let run_entries = Vec::from_iter(entries.extract_if(.., |it| RUN_KEYS.contains(&&*it.name)));
    let warnings = file.apply_to_run(&run_entries, run)?;
    if let Some(stages) = stages {
        return Ok((Jobs::Pipeline(stages::read(&file, &stages, &entries, &flags)?), warnings));
    }
    let mut job = flags;
    file.apply(&entries, &mut job)?;
    if !has_command(&job) {
        return Err(FileError::NoCommand(text.name));
    }
    file.set_default_workdir(&mut job);
    Ok((Jobs::One(job.into()), warnings))
}

struct JobFile<'a> {
    text: &'a TextFile,
    /// The file's folder, which relative paths start from.
    folder: &'a Path,
}

impl<'a> JobFile<'a> {
    fn entries(&self, table: &'a DeTable) -> Result<Vec<Entry<'a>>, LineError> {
        let mut entries = Vec::<Entry>::new();
        for (key, value) in in_file_order(table) {
            let name = key.to_lowercase().replace('_', "-");
            let entry = Entry { key, name, value, source: &self.text.text, folder: self.folder };
            if entries.iter().any(|other| other.name == entry.name) {
                return Err(self.error(&entry, KeyError::Duplicate(key.to_owned())));
            }
            entries.push(entry);
        }
        Ok(entries)
    }

    /// Fills the options that `job` leaves unset.
    fn apply<'e>(
        &self,
        entries: impl IntoIterator<Item = &'e Entry<'e>>,
        job: &mut JobOptions,
    ) -> Result<(), LineError> {
        let had_workdir = job.workdir.is_some() || job.no_workdir;
        let had_command = has_command(job);
        for entry in entries {
            let result = match entry.name.as_str() {
                "workdir" | "no-workdir" if had_workdir => Ok(()),
                "command" | "batch" if had_command => Ok(()),
                _ => fill(job, entry).and_then(|()| check_conflicts(job)),
            };
            result.map_err(|error| self.error(entry, error))?;
        }
        Ok(())
    }

    /// Returns the warnings.
    fn apply_to_run(
        &self,
        entries: &[Entry],
        run: Option<&mut RunOptions>,
    ) -> Result<Vec<String>, LineError> {
        let Some(run) = run else {
            let skipped =
                |it: &Entry| format!("{}: `{}` counts only in `stado run`", self.text.name, it.key);
            return Ok(entries.iter().map(skipped).collect());
        };
        for entry in entries {
            let result = match entry.name.as_str() {
                "output" => entry.fill_path(&mut run.output),
                _ => entry.fill_switch(&mut run.rm),
            };
            result.map_err(|error| self.error(entry, error))?;
        }
        Ok(Vec::new())
    }

    fn set_default_workdir(&self, job: &mut JobOptions) {
        if !job.no_workdir {
            job.workdir.get_or_insert_with(|| self.folder.to_owned());
        }
    }

    fn error(&self, entry: &Entry, error: KeyError) -> LineError {
        self.text.error_at(entry.value.span().start, error)
    }
}

fn has_command(job: &JobOptions) -> bool {
    !job.command.is_empty() || job.sweep.batch.is_some()
}

fn fill(job: &mut JobOptions, entry: &Entry) -> Result<(), KeyError> {
    let name = entry.name.as_str();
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
            let in_folder = |it: Input| Input { origin: it.origin.within(entry.folder), ..it };
            entry.prepend(&mut job.input, |it| data::input(it).map(in_folder), |it| Some(&it.name))
        }
        "mount" => {
            let in_folder = |it: Mount| Mount { origin: it.origin.within(entry.folder), ..it };
            entry.prepend(&mut job.mount, |it| data::mount(it).map(in_folder), |it| Some(&it.path))
        }
        "output-to" => entry.fill(&mut job.output_to, data::bucket),
        "after" => entry.prepend(&mut job.after, data::after, |_| None),
        "after-any" => entry.prepend(&mut job.after_any, data::after, |_| None),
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
            let suggestion =
                text::suggestion(name, keys().iter().map(String::as_str).chain([STAGES_KEY]));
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
    /// The key as its flag is spelled.
    name: String,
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

    fn read(text: &str) -> Result<Jobs, String> {
        read_with_flags(text, JobOptions::default())
    }

    pub(super) fn read_with_flags(text: &str, flags: JobOptions) -> Result<Jobs, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let flags = JobOptions { file: Some(file.path().into()), ..flags };
        let read = super::read(flags, Some(&mut RunOptions::default()));
        read.map(|(jobs, _)| jobs).map_err(|error| error.to_string())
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
