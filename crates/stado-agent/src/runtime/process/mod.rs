//! The runtime that runs a command as a plain child process of the agent.

mod leftovers;
mod stop_plan;
mod tree;

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tokio::net::unix::pipe::Receiver;

pub use self::tree::{Children, Leader, ProcessTree};
use super::shell::{self, quote};
use super::{Execution, Handle, Launch, Runtime, StartError};
use crate::data::mounts::Bind;
use crate::environment::Environment;
use crate::os::namespace;
use crate::os::process::{self, Process};

pub struct ProcessRuntime {
    pub children: Children,
}

#[async_trait::async_trait]
impl Runtime for ProcessRuntime {
    fn start(
        &self,
        launch: &Launch,
        binds: &[Bind],
    ) -> Result<(Box<dyn Execution>, Receiver), StartError> {
        let (reader, writer) = io::pipe()?;
        let output = Receiver::from_owned_fd(reader.into())?;
        let mut command = command_for(launch)?;
        command.current_dir(&launch.workdir).stdin(Stdio::null());
        namespace::bind(&mut command, binds.iter().map(|it| (&*it.from, &*it.to)))?;
        command.stdout(writer.try_clone()?).stderr(writer);
        let program = command.get_program().to_string_lossy().into_owned();
        let tree = self.children.spawn(command).map_err(|error| explain(launch, program, error))?;
        Ok((Box::new(tree), output))
    }

    fn exec_script(&self, workdir: &Path, environment: &Environment) -> Vec<u8> {
        let mut script = b"cd ".to_vec();
        script.extend(quote(workdir.as_os_str().as_bytes()));
        script.extend(b" || exit\n[ $# != 0 ] || set -- \"${SHELL:-/bin/sh}\"\n");
        script.extend(b"exec env -i ${TERM:+\"TERM=$TERM\"}");
        for (name, value) in environment.iter().filter(|(name, _)| *name != "TERM") {
            script.push(b' ');
            script.extend(quote(&[name.as_bytes(), b"=", value.as_bytes()].concat()));
        }
        script.extend(b" \"$@\"\n");
        script
    }

    fn files_open_for_writing(&self) -> Vec<PathBuf> {
        let processes = process::with_descendants(process::children(rustix::process::getpid()));
        processes.iter().flat_map(Process::files_open_for_writing).collect()
    }

    async fn stop_leftovers(&self, handles: &[Handle], attempts_dir: &Path) {
        leftovers::stop(handles.iter().map(|Handle::Process(leader)| leader), attempts_dir).await;
    }
}

fn command_for(launch: &Launch) -> io::Result<Command> {
    match &launch.command {
        stado_model::Command::Shell(script) => {
            shell::command(script, &launch.shell, &launch.environment)
        }
        stado_model::Command::Argv(words) => {
            let (program, arguments) =
                words.split_first().ok_or_else(|| io::Error::other("its command is empty"))?;
            let mut command = Command::new(program);
            command.args(arguments).env_clear().envs(&launch.environment);
            Ok(command)
        }
    }
}

/// Reports a program that cannot be run as a shell would. Any other failure is the machine's.
fn explain(launch: &Launch, program: String, error: io::Error) -> StartError {
    use ErrorKind::{ArgumentListTooLong, NotADirectory, NotFound, PermissionDenied};
    let (code, problem) = match error.kind() {
        _ if !launch.workdir.is_dir() => return error.into(),
        // A folder in PATH that may not be searched also gives "permission denied".
        NotFound | NotADirectory | PermissionDenied if !exists(launch, &program) => {
            (127, "command not found")
        }
        NotFound => (127, "its interpreter is missing; check its #! line and line endings"),
        PermissionDenied => (126, "permission denied; is it an executable file?"),
        ArgumentListTooLong => (126, "its arguments or variables are too long"),
        _ if error.raw_os_error() == Some(rustix::io::Errno::NOEXEC.raw_os_error()) => {
            (126, "not a program for this machine")
        }
        _ => return error.into(),
    };
    StartError::Program { program, problem, code }
}

fn exists(launch: &Launch, program: &str) -> bool {
    if program.contains('/') {
        return launch.workdir.join(program).exists();
    }
    let mut folders =
        launch.environment.get(OsStr::new("PATH")).into_iter().flat_map(std::env::split_paths);
    folders.any(|folder| launch.workdir.join(folder).join(program).is_file())
}
