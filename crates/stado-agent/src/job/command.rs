//! Starts the first process of a job or a setup.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::process::{Command, Stdio};

use stado_model::{Command as Line, Outcome};
use tokio::net::unix::pipe::Receiver;

use super::environment::Environment;
use super::shell::Script;
use super::{Job, Log};
use crate::process::Tree;

pub struct Launch<'a> {
    pub line: &'a Line,
    pub workdir: &'a Path,
    pub environment: &'a Environment,
    /// Where a shell line is to leave its variables.
    pub variables: Option<&'a Path>,
}

impl Job {
    /// Returns the process, and the pipe that it prints to.
    pub(super) fn start(
        &self,
        launch: &Launch,
        log: &mut Log,
    ) -> Result<(Tree, Receiver), Outcome> {
        let broke = |error: io::Error| {
            Outcome::InfrastructureError(format!("cannot start the job: {error}"))
        };
        let (reader, writer) = io::pipe().map_err(broke)?;
        let pipe = Receiver::from_owned_fd(reader.into()).map_err(broke)?;
        let mut command = self.command(launch).map_err(broke)?;
        command.current_dir(launch.workdir).stdin(Stdio::null());
        command.stdout(writer.try_clone().map_err(broke)?).stderr(writer);
        let program = command.get_program().to_string_lossy().into_owned();
        let tree = self.children.spawn(command).map_err(|error| {
            let Some((code, complaint)) = launch.blame(&program, &error) else {
                return broke(error);
            };
            log.say(&format!("{program}: {complaint}"));
            Outcome::Exited(code)
        })?;
        Ok((tree, pipe))
    }

    fn command(&self, launch: &Launch) -> io::Result<Command> {
        match launch.line {
            Line::Shell(text) => {
                let script = Script {
                    text,
                    shell: self.spec.shell.as_deref(),
                    log: &self.files.log(),
                    overflow: &self.files.script(),
                    variables: launch.variables,
                };
                script.command(launch.environment)
            }
            Line::Argv(words) => {
                let (program, arguments) =
                    words.split_first().ok_or_else(|| io::Error::other("its command is empty"))?;
                let mut command = Command::new(program);
                command.args(arguments).env_clear().envs(launch.environment);
                Ok(command)
            }
        }
    }
}

impl Launch<'_> {
    /// The exit code and complaint that a shell would give, if the program is why it did not start.
    fn blame(&self, program: &str, error: &io::Error) -> Option<(i32, &'static str)> {
        use ErrorKind::{ArgumentListTooLong, NotADirectory, NotFound, PermissionDenied};
        Some(match error.kind() {
            _ if !self.workdir.is_dir() => return None,
            // A folder in PATH that may not be searched also gives "permission denied".
            NotFound | NotADirectory | PermissionDenied if !self.exists(program) => {
                (127, "command not found")
            }
            NotFound => (127, "its interpreter is missing; check its #! line and line endings"),
            PermissionDenied => (126, "permission denied; is it an executable file?"),
            ArgumentListTooLong => (126, "its arguments or variables are too long"),
            _ if error.raw_os_error() == Some(rustix::io::Errno::NOEXEC.raw_os_error()) => {
                (126, "not a program for this machine")
            }
            _ => return None,
        })
    }

    fn exists(&self, program: &str) -> bool {
        if program.contains('/') {
            return self.workdir.join(program).exists();
        }
        let mut folders =
            self.environment.get(OsStr::new("PATH")).into_iter().flat_map(std::env::split_paths);
        folders.any(|folder| self.workdir.join(folder).join(program).is_file())
    }
}
