//! Runs a job's shell script: in bash where there is one, and without hiding a failure.

mod checks;
mod command;
mod lexer;
mod parser;
#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use self::checks::{Checks, Dialect};
use crate::environment::Environment;

const PRELUDE: &str = include_str!("prelude.sh");
const PRELUDE_VARIABLE: &str = "STADO_PRELUDE";
/// Shells are named in full, so that a job's own `PATH` need not contain them.
const BASH_PATHS: [&str; 4] =
    ["/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash", "/run/current-system/sw/bin/bash"];
const POSIX_SHELLS: [&str; 5] = ["sh", "dash", "ash", "ksh", "zsh"];
/// Linux allows one argument 128 KiB.
const MAX_ARGUMENT_BYTES: usize = 120 << 10;

pub struct Options {
    /// The shell that `--shell` names.
    pub program: Option<String>,
    /// The attempt's log, in which the checks look for a broken pipe.
    pub log: PathBuf,
    /// Where a script is written if it is too long for an argument.
    pub script_file: PathBuf,
    /// Where the script's exported variables are written when it ends, as by `env -0`.
    pub variables_file: Option<PathBuf>,
}

/// The command that runs `script`, with `environment` and what the checks need.
pub fn command(script: &str, options: &Options, environment: &Environment) -> io::Result<Command> {
    let default = || BASH_PATHS.into_iter().find(|path| Path::new(path).exists());
    let program = options.program.as_deref().or_else(default).unwrap_or("/bin/sh");
    let name = program.rsplit('/').next().unwrap_or(program);
    let mut command = Command::new(program);
    command.env_clear().envs(environment);
    let dialect = match name {
        "bash" => Dialect::Bash,
        _ if POSIX_SHELLS.contains(&name) => Dialect::Posix,
        _ => {
            command.args(["-c", script]);
            return Ok(command);
        }
    };
    command.arg0(name);
    if dialect == Dialect::Bash {
        // Bash reads ~/.bashrc if its variables show that sshd started it.
        command.arg("--norc");
    }
    let mut text = with_checks(script, dialect, options.variables_file.is_some());
    if text != script {
        text.insert_str(0, &format!("eval \"${PRELUDE_VARIABLE}\"; "));
        command.env(PRELUDE_VARIABLE, prelude(options));
    }
    if text.len() <= MAX_ARGUMENT_BYTES {
        command.args(["-c", &text]);
    } else {
        fs::write(&options.script_file, text)?;
        command.arg(&options.script_file);
    }
    Ok(command)
}

fn with_checks(script: &str, dialect: Dialect, saves_variables: bool) -> String {
    // What cannot be parsed is most likely a syntax error, which the shell will explain.
    let mut text = add_checks(script, dialect, saves_variables).unwrap_or_else(|| {
        format!("set -e; (set -o pipefail) 2>/dev/null && set -o pipefail; {script}")
    });
    if saves_variables {
        // Save twice, since the script may exit early or set a trap of its own.
        const SAVE: &str = "{ __stado_save_variables; } 2>/dev/null";
        text = format!("trap '{SAVE}' EXIT; {text}\n\n{SAVE}");
    }
    text
}

/// Returns `None` if the script cannot be parsed.
fn add_checks(script: &str, dialect: Dialect, saves_variables: bool) -> Option<String> {
    Some(parser::parse(script, Checks::new(script, dialect, saves_variables))?.apply())
}

fn prelude(options: &Options) -> OsString {
    let mut prelude = PRELUDE.as_bytes().to_vec();
    let mut define = |name: &str, path: &Path| {
        let value = quote(path.as_os_str().as_encoded_bytes());
        prelude.extend([name.as_bytes(), b"=", &value, b"\n"].concat());
    };
    define("__stado_log", &options.log);
    if let Some(path) = &options.variables_file {
        define("__stado_variables", path);
    }
    OsString::from_vec(prelude)
}

/// Whether a program of this name is a shell.
pub fn is_shell(name: &str) -> bool {
    matches!(name, "bash" | "busybox") || POSIX_SHELLS.contains(&name)
}

/// The command for one of the agent's own scripts, which any POSIX shell can run.
pub fn sh(line: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.arg0("sh").args(["-c", line]).stdin(Stdio::null());
    command
}

pub fn quote(word: &[u8]) -> Vec<u8> {
    // Quoting fails only for a NUL, which is allowed here and refused when the command starts.
    shlex::bytes::Quoter::new().allow_nul(true).quote(word).unwrap_or_default().into_owned()
}
