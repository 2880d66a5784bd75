//! What a job's first process is started with.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind, PipeWriter};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use stado_api::link::AGENT_VARIABLES;
use stado_model::Command as Line;

use super::{Job, OUTPUT_VARIABLE};

/// What is kept in the machine's cache unless the job says otherwise.
const CACHES: [(&str, &str); 3] =
    [("HF_HOME", "huggingface"), ("PIP_CACHE_DIR", "pip"), ("UV_CACHE_DIR", "uv")];

pub struct Launch<'a> {
    line: &'a Line,
    workdir: &'a Path,
    pub environment: BTreeMap<OsString, OsString>,
}

impl<'a> Launch<'a> {
    pub fn new(job: &'a Job, workdir: &'a Path) -> Self {
        let is_private = |name: &OsStr| {
            [&b"STADO_"[..], b"WC_"].iter().any(|start| name.as_encoded_bytes().starts_with(start))
                || job.hidden_variables.iter().any(|hidden| name == hidden.as_str())
        };
        let mut environment: BTreeMap<_, _> =
            std::env::vars_os().filter(|(name, _)| !is_private(name)).collect();
        environment.insert("PYTHONUNBUFFERED".into(), "1".into());
        let caches =
            CACHES.map(|(name, folder)| (name.into(), job.files.cache().join(folder).into()));
        environment.extend(caches);
        let row = job.spec.row.as_ref();
        let parameters = row.iter().flat_map(|row| &row.parameters).map(|(a, b)| (a, b));
        let asked = job.spec.host_env.iter().chain(&job.spec.env).chain(&job.secrets.0);
        let asked = asked.chain(parameters);
        environment.extend(asked.map(|(name, value)| (name.into(), value.into())));

        let gpus: Vec<_> = job.gpus.iter().map(u32::to_string).collect();
        let own: [(&str, OsString); AGENT_VARIABLES.len()] = [
            (OUTPUT_VARIABLE, job.files.outputs().into()),
            ("STADO_CHECKPOINT_DIR", job.files.checkpoint().into()),
            ("STADO_CACHE_DIR", job.files.cache().into()),
            ("STADO_INPUT_DIR", job.files.inputs(&job.spec).into()),
            ("TMPDIR", job.files.tmp().into()),
            ("PWD", workdir.into()),
            ("STADO_INDEX", row.map_or(job.id.job.index, |row| row.index).to_string().into()),
            ("STADO_JOB_ID", job.id.job.to_string().into()),
            ("STADO_ATTEMPT", job.id.number.to_string().into()),
            ("CUDA_VISIBLE_DEVICES", gpus.join(",").into()),
            ("CUDA_DEVICE_ORDER", "PCI_BUS_ID".into()),
        ];
        environment.extend(own.map(|(name, value)| (name.into(), value)));
        Self { line: &job.spec.command, workdir, environment }
    }

    pub fn command(&self, output: PipeWriter) -> io::Result<Command> {
        let mut command = match self.line {
            Line::Shell(line) => shell(line),
            Line::Argv(words) => {
                let (program, arguments) =
                    words.split_first().ok_or_else(|| io::Error::other("its command is empty"))?;
                let mut command = Command::new(program);
                command.args(arguments);
                command
            }
        };
        command.env_clear().envs(&self.environment).current_dir(self.workdir);
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        Ok(command)
    }

    /// The exit code and complaint that a shell would give, if the program is why it did not start.
    pub fn blame_program(&self, error: &io::Error) -> Option<(i32, String)> {
        use ErrorKind::{NotADirectory, NotFound, PermissionDenied};
        let Line::Argv(words) = self.line else { return None };
        let program = words.first()?;
        let (code, complaint) = match error.kind() {
            // A folder in PATH that may not be searched also gives "permission denied".
            NotFound | NotADirectory | PermissionDenied if !self.exists(program) => {
                (127, "command not found")
            }
            NotFound => (127, "its interpreter is missing; check its #! line and line endings"),
            PermissionDenied => (126, "permission denied; is it an executable file?"),
            _ if error.raw_os_error() == Some(rustix::io::Errno::NOEXEC.raw_os_error()) => {
                (126, "not a program for this machine")
            }
            _ => return None,
        };
        Some((code, format!("{program}: {complaint}")))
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

/// The shell is named in full, so that a job's own `PATH` need not hold it.
pub fn shell(line: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.arg0("sh").args(["-c", line]);
    command
}
