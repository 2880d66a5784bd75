//! How a shell line is run: in bash where there is one, and without hiding a failure.

mod lexer;
mod strict;
#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use self::strict::Dialect;

const PRELUDE: &str = include_str!("prelude.sh");
const PRELUDE_VARIABLE: &str = "STADO_PRELUDE";
/// Shells are named in full, so that a job's own `PATH` need not hold them.
const BASH_PATHS: [&str; 4] =
    ["/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash", "/run/current-system/sw/bin/bash"];
const POSIX_SHELLS: [&str; 5] = ["sh", "dash", "ash", "ksh", "zsh"];
/// Linux allows one argument 128 KiB.
const MAX_ARGUMENT_BYTES: usize = 120 << 10;

pub struct Script<'a> {
    pub text: &'a str,
    /// `--shell`.
    pub shell: Option<&'a str>,
    pub log: &'a Path,
    /// Where the text is written if it is too long for an argument.
    pub overflow: &'a Path,
    /// Where the script's exported variables are written when it ends, as by `env -0`.
    pub variables: Option<&'a Path>,
}

impl Script<'_> {
    /// Its environment is `environment` and what the checks need.
    pub fn command<'e>(
        &self,
        environment: impl IntoIterator<Item = (&'e OsString, &'e OsString)>,
    ) -> io::Result<Command> {
        let default = || BASH_PATHS.into_iter().find(|path| Path::new(path).exists());
        let program = self.shell.or_else(default).unwrap_or("/bin/sh");
        let name = program.rsplit('/').next().unwrap_or(program);
        let mut command = Command::new(program);
        command.env_clear().envs(environment);
        let dialect = match name {
            "bash" => Dialect::Bash,
            _ if POSIX_SHELLS.contains(&name) => Dialect::Posix,
            _ => {
                command.args(["-c", self.text]);
                return Ok(command);
            }
        };
        command.arg0(name);
        if dialect == Dialect::Bash {
            // Bash reads ~/.bashrc if its variables say that sshd started it.
            command.arg("--norc");
        }
        let mut text = self.checked(dialect);
        if text != self.text {
            text.insert_str(0, &format!("eval \"${PRELUDE_VARIABLE}\"; "));
            command.env(PRELUDE_VARIABLE, self.prelude());
        }
        if text.len() <= MAX_ARGUMENT_BYTES {
            command.args(["-c", &text]);
        } else {
            fs::write(self.overflow, text)?;
            command.arg(self.overflow);
        }
        Ok(command)
    }

    fn checked(&self, dialect: Dialect) -> String {
        // What cannot be parsed is most likely a syntax error, which the shell will explain.
        let mut text = strict::add_checks(self.text, dialect, self.variables.is_some())
            .unwrap_or_else(|| {
                format!("set -e; (set -o pipefail) 2>/dev/null && set -o pipefail; {}", self.text)
            });
        if self.variables.is_some() {
            // Both, since the script may exit early or set a trap of its own.
            const SAVE: &str = "{ __stado_save_variables; } 2>/dev/null";
            text = format!("trap '{SAVE}' EXIT; {text}\n\n{SAVE}");
        }
        text
    }

    fn prelude(&self) -> OsString {
        let mut prelude = PRELUDE.as_bytes().to_vec();
        for (name, path) in [("__stado_log", Some(self.log)), ("__stado_variables", self.variables)]
        {
            if let Some(path) = path {
                prelude.extend(format!("{name}=").bytes());
                prelude.extend(quote_bytes(path.as_os_str().as_encoded_bytes()));
                prelude.push(b'\n');
            }
        }
        OsString::from_vec(prelude)
    }
}

/// Whether a program of this name is a shell.
pub fn is_shell(name: &str) -> bool {
    matches!(name, "bash" | "busybox") || POSIX_SHELLS.contains(&name)
}

/// For the agent's own lines, which are written for any POSIX shell.
pub fn sh(line: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.arg0("sh").args(["-c", line]);
    command
}

pub fn quote_bytes(word: &[u8]) -> Vec<u8> {
    let parts: Vec<_> = word.split(|byte| *byte == b'\'').collect();
    [b"'", &parts.join(&br"'\''"[..])[..], b"'"].concat()
}

fn quote(word: &str) -> String {
    String::from_utf8_lossy(&quote_bytes(word.as_bytes())).into_owned()
}
