//! Recognises common first failures, and gives a one-line fix only where it is certain.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use stado_content::{MAX_WORKDIR, list_workdir};
use stado_model::WorkdirSource;
use stado_ops::shell_quote;
use stado_protocol::{BatchStatus, JobStatus};

use crate::output::join;

const NOT_FOUND: i32 = 127;
const NOT_EXECUTABLE: i32 = 126;
const TIMED_OUT: i32 = 124;

/// `lines` are the last lines of the job's log.
pub fn for_failure(batch: &BatchStatus, job: &JobStatus, lines: &[String]) -> Option<String> {
    // After a timeout or a signal, the last lines are not the cause.
    let code = job.exit_code.filter(|code| (1..=NOT_FOUND).contains(code) && *code != TIMED_OUT)?;
    let folder = batch.source.as_ref().map(|source| Folder { source, batch });
    // No shell reports on a program that the agent starts directly.
    let command = shlex::split(job.command.as_ref().unwrap_or(&batch.command)).unwrap_or_default();
    let program = command.first().filter(|_| code == NOT_EXECUTABLE);
    let failure = recognise(code, lines).or(program.map(|path| Failure::NotExecutable(path)))?;
    Some(format!("hint: {}", advice(failure, folder.as_ref())?))
}

#[derive(Debug, PartialEq)]
enum Failure<'a> {
    Command(&'a str),
    NotExecutable(&'a str),
    Module(&'a str),
    /// The parts of an error message that may be the path.
    File(Vec<&'a str>),
    Variable(&'a str),
    WindowsLineEndings,
    SystemPip,
    NoRepository,
    NoInput,
}

fn recognise(code: i32, lines: &[String]) -> Option<Failure<'_>> {
    let subject = |endings: &[&str]| {
        let mut lines = lines.iter().rev();
        let start = lines.find_map(|line| endings.iter().find_map(|it| line.strip_suffix(it)))?;
        start.rsplit(": ").next()
    };
    let has_carriage_return = |line: &String| {
        line.contains("^M: bad interpreter")
            || line.ends_with(r"$'\r': command not found")
            || (line.contains("env: ") && [r"\r'", r"\r’"].iter().any(|end| line.contains(end)))
    };
    if code >= NOT_EXECUTABLE && lines.iter().any(has_carriage_return) {
        return Some(Failure::WindowsLineEndings);
    }
    // Only the last line that the job wrote counts: it may have survived an earlier error.
    let last = lines.iter().rev().find(|line| !line.starts_with("stado: "));
    let last = last.map_or("", String::as_str);
    if ["No such file", "can't cd to "].iter().any(|words| last.contains(words))
        || last.starts_with("FileNotFoundError: ")
    {
        return Some(Failure::File(paths_in(last)));
    }
    // The agent uses a shell's wording too, for a program that it starts directly.
    if code == NOT_FOUND {
        return subject(&[": command not found", ": not found"]).map(Failure::Command);
    }
    if code == NOT_EXECUTABLE {
        return subject(&[": Permission denied"]).map(Failure::NotExecutable);
    }
    let mentions = |words: &str| lines.iter().any(|line| line.contains(words));
    if let Some((_, name)) = last.split_once(": No module named ") {
        let name = name.trim_matches('\'');
        let is_name = name.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '.'));
        is_name.then_some(Failure::Module(name))
    } else if let Some(name) = last.strip_prefix("KeyError: '").and_then(|it| it.strip_suffix('\''))
    {
        let frame = lines.iter().rfind(|line| line.trim_start().starts_with("File \""))?;
        let is_environment = frame.contains("\"<frozen os>\"") || frame.contains("/os.py\"");
        (is_environment && frame.ends_with("in __getitem__")).then_some(Failure::Variable(name))
    } else if last == "EOFError: EOF when reading a line" {
        Some(Failure::NoInput)
    } else if last.starts_with("fatal: not a git repository") {
        Some(Failure::NoRepository)
    } else if last.contains("PEP 668") && mentions("--break-system-packages") {
        Some(Failure::SystemPip)
    } else {
        None
    }
}

/// The quoted parts, then the parts between colons. The first part is the program's name.
fn paths_in(line: &str) -> Vec<&str> {
    let Some((_, rest)) = line.split_once(": ") else { return Vec::new() };
    let quoted = rest.split(['\'', '"', '‘', '’']).skip(1);
    let parts = rest.split(": ").map(|part| {
        let part = part.trim_start_matches("cannot open ").trim_start_matches("can't cd to ");
        part.trim_end_matches(" not found.")
    });
    quoted.chain(parts).collect()
}

fn advice(failure: Failure, folder: Option<&Folder>) -> Option<String> {
    let advice = match failure {
        Failure::Command(path) if path.contains('/') => return folder?.why_left_out(path),
        Failure::Command(name) if folder.is_some_and(|it| it.source.path.join(name).is_file()) => {
            format!("{name} is not on the job's PATH; to run the file of that name, write ./{name}")
        }
        Failure::Command("python") => "the job's PATH has no `python`; write `python3`, or make \
             and activate an environment in --setup"
            .to_owned(),
        Failure::Command(name) => format!(
            "the job's PATH has no `{name}`; check its spelling, or install it with --setup"
        ),
        Failure::NotExecutable(path) => {
            let file = folder?.source.path.join(folder?.relative(path)?).metadata().ok()?;
            if !file.is_file() || file.permissions().mode() & 0o111 != 0 {
                return None;
            }
            let quoted = shell_quote(path);
            format!("{path} is not executable; run `chmod +x {quoted}`, and submit again")
        }
        Failure::Module(name) => return module_advice(name, folder),
        Failure::File(paths) => return paths.iter().find_map(|path| folder?.why_left_out(path)),
        Failure::Variable(name) if name.starts_with("STADO_") => return None,
        Failure::Variable(name) => format!(
            "the job has no variable {name}; pass it with --env {name}, or with --secret {name} if \
             it is a token"
        ),
        Failure::WindowsLineEndings => {
            "a script has Windows line endings; save it with LF line endings".to_owned()
        }
        Failure::SystemPip => "pip may not change this machine's Python; start --setup with \
             `python3 -m venv .venv && . .venv/bin/activate`"
            .to_owned(),
        Failure::NoRepository => "the working folder is sent without .git; pass what the job \
             needs from git with --env, as in --env COMMIT=$(git rev-parse HEAD)"
            .to_owned(),
        Failure::NoInput => {
            "a job has no terminal to read from; give the answer as an argument or in a file"
                .to_owned()
        }
    };
    Some(advice)
}

fn module_advice(name: &str, folder: Option<&Folder>) -> Option<String> {
    if let Some(folder) = folder {
        let package = name.replace('.', "/");
        let mut own = [format!("{package}.py"), package].into_iter();
        if let Some(path) = own.find(|path| folder.source.path.join(path).exists()) {
            return folder.why_left_out(&path);
        }
    }
    // The package of a submodule was found, so installing it may not help.
    if name.contains('.') {
        return None;
    }
    let has_requirements =
        folder.is_some_and(|it| it.source.path.join("requirements.txt").exists());
    let what = if has_requirements { "-r requirements.txt" } else { "PACKAGE" };
    Some(format!(
        "the job's Python has no module `{name}`; if a package provides it, install that with \
         --setup 'pip install {what}'"
    ))
}

/// The submitter's folder, as it is on this computer.
struct Folder<'a> {
    source: &'a WorkdirSource,
    batch: &'a BatchStatus,
}

impl Folder<'_> {
    /// The advice for a path that existed at submit time but was not sent.
    fn why_left_out(&self, path: &str) -> Option<String> {
        let name = self.relative(path)?;
        let here = self.source.path.join(&name);
        let metadata = here.metadata().ok()?;
        let is_empty_folder = here.read_dir().is_ok_and(|mut children| children.next().is_none());
        let is_behind_symlink = here.canonicalize().ok()? != here;
        if metadata.mtime() > self.batch.submitted_at.as_second()
            || is_empty_folder
            || is_behind_symlink
        {
            return None;
        }
        let shown = name.display();
        let file_name = name.file_name()?.to_string_lossy();
        if self.source.excluded.iter().any(|excluded| here.starts_with(excluded)) {
            let inputs = self.batch.inputs.iter().map(|name| format!("$STADO_INPUT_DIR/{name}"));
            let inputs = join(inputs, ", ")?;
            return Some(format!(
                "{shown} is not in the job's working folder; it finds what --input sent at {inputs}"
            ));
        }
        if name.starts_with(".git") || self.is_sent(&name)? {
            return None;
        }
        Some(if metadata.is_file() && (file_name == ".env" || file_name.starts_with(".env.")) {
            format!(
                "{shown} is never sent, since it may contain secrets; pass --env-file {}",
                shell_quote(&name.to_string_lossy())
            )
        } else {
            let top = Path::new(name.iter().next()?);
            let lines = match self.source.path.join(top).is_dir() {
                true => format!("the lines `!/{0}` and `!/{0}/**`", top.display()),
                false => format!("the line `!/{shown}`"),
            };
            format!(
                "{shown} is ignored, so it was not sent; add {lines} to .stadoignore, or send it with --input"
            )
        })
    }

    fn is_sent(&self, name: &Path) -> Option<bool> {
        let WorkdirSource { path, excluded, .. } = self.source;
        let listing = list_workdir(path, excluded, MAX_WORKDIR).ok()?;
        Some(listing.contains(name))
    }

    /// `path` as the job wrote it, relative to the working folder.
    fn relative(&self, path: &str) -> Option<PathBuf> {
        let path = Path::new(path);
        let parts: Vec<_> = path.components().filter(|part| *part != Component::CurDir).collect();
        if parts.is_empty() || parts.contains(&Component::ParentDir) {
            return None;
        }
        if path.is_relative() {
            return Some(parts.iter().collect());
        }
        // On a machine, the working folder is three levels below one that is named after the batch.
        let prefix = format!("{}-", self.batch.id);
        let is_named = |part: &Component| part.as_os_str().to_string_lossy().starts_with(&prefix);
        Some(parts.get(parts.iter().position(is_named)? + 4..)?.iter().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(code: i32, log: &str, expected: Option<Failure>) {
        let lines: Vec<_> = log.lines().map(str::to_owned).collect();
        assert_eq!(recognise(code, &lines), expected, "{log}");
    }

    #[test]
    fn each_shells_wording_is_recognised() {
        for log in [
            "bash: line 1: python: command not found\nstado: line 1 failed",
            "sh: 1: python: not found",
            "stado: python: command not found",
        ] {
            check(127, log, Some(Failure::Command("python")));
            check(1, log, None);
        }
        check(126, "sh: 1: ./run: Permission denied", Some(Failure::NotExecutable("./run")));
        let carriage_return = r"/usr/bin/env: 'python3\r': No such file or directory";
        check(127, carriage_return, Some(Failure::WindowsLineEndings));
    }

    #[test]
    fn the_path_is_found_in_each_programs_error() {
        for line in [
            "FileNotFoundError: [Errno 2] No such file or directory: 'data/a b.csv'",
            "FileNotFoundError: data/a b.csv not found.",
            "python3: can't open file 'data/a b.csv': [Errno 2] No such file or directory",
            "cat: 'data/a b.csv': No such file or directory",
            "bash: line 1: data/a b.csv: No such file or directory",
            "sh: 1: cannot open data/a b.csv: No such file",
        ] {
            assert!(paths_in(line).contains(&"data/a b.csv"), "{line}");
        }
    }

    #[test]
    fn an_error_that_the_job_survived_gives_no_hint() {
        let missing = "ModuleNotFoundError: No module named 'apex'";
        check(1, missing, Some(Failure::Module("apex")));
        check(1, &format!("{missing}\nValueError: the loss is nan"), None);
        check(1, "cat: a: No such file or directory\nValueError: the loss is nan", None);
    }

    #[test]
    fn a_missing_key_is_a_variable_only_in_the_environment() {
        let frame = |file| format!("  File \"{file}\", line 6, in __getitem__\nKeyError: 'SEED'");
        check(1, &frame("<frozen os>"), Some(Failure::Variable("SEED")));
        check(1, &frame("dataset.py"), None);
    }
}
