//! A folder, a socket, and agents that are this test program started again.

use std::fs;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};
use stado_agent::{AgentError, Route};
use stado_model::{AttemptId, JobSpec};
use tempfile::TempDir;

use crate::coordinator::Link;

pub const DEADLINE: Duration = Duration::from_mins(1);
pub const ALREADY_RUNNING: i32 = 3;
const ROLE: &str = "TEST_ROLE";
/// Any test will do, since each begins with [`Rig::new`].
const ENTRY: &str = "jobs::a_log_arrives_while_its_job_still_runs";

pub struct Rig {
    dir: TempDir,
    listener: UnixListener,
}

impl Rig {
    /// In a process that was given a role, this plays it and never returns.
    pub fn new() -> Self {
        if let Ok(role) = std::env::var(ROLE) {
            std::process::exit(play(&role));
        }
        let dir = TempDir::new().unwrap();
        let listener = UnixListener::bind(dir.path().join("socket")).unwrap();
        listener.set_nonblocking(true).unwrap();
        Self { dir, listener }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// The command for an agent on the socket. Its jobs find this rig's folder in `$RIG`.
    pub fn command(&self) -> Command {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", ENTRY, "--nocapture"]).stdout(Stdio::null());
        command.env(ROLE, "agent").env("RIG", self.dir.path());
        command
    }

    pub fn enrolled_agent(&self) -> Agent {
        Agent::start(&mut self.enrolled_command())
    }

    pub fn enrolled_command(&self) -> Command {
        let mut command = self.command();
        command.env(ROLE, "enrolled");
        command
    }

    pub fn agent(&self) -> Agent {
        Agent::start(&mut self.command())
    }

    /// The next connection, greeted but not welcomed.
    pub fn accept(&self) -> Link {
        let (stream, _) = wait_for("a connection", || self.listener.accept().ok());
        stream.set_nonblocking(false).unwrap();
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        Link::accept(Box::new(stream)).unwrap()
    }

    pub fn welcomed(&self) -> (Agent, Link) {
        (self.agent(), self.accept().welcome())
    }

    /// Waits for a process to write its id into a file.
    pub fn pid(&self, name: &str) -> Pid {
        let read = || fs::read_to_string(self.path(name)).ok()?.strip_suffix('\n')?.parse().ok();
        Pid::from_raw(wait_for(name, read)).unwrap()
    }

    /// A shell line that starts a process as far from its job as it can get: orphaned, with no
    /// environment and in a session of its own. It holds the job's output open, and writes its id
    /// into the file `name`.
    pub fn escapee(&self, name: &str) -> String {
        let (program, file) = (std::env::current_exe().unwrap(), self.path(name));
        let (program, file) = (program.display(), file.display());
        format!(
            "(env -i {ROLE}=escapee 'FILE={file}' '{program}' --exact {ENTRY} >/dev/null &); \
             until [ -s '{file}' ]; do sleep 0.01; done"
        )
    }

    pub fn is_empty(&self, name: &str) -> bool {
        fs::read_dir(self.path(name)).unwrap().next().is_none()
    }
}

fn play(role: &str) -> i32 {
    if role == "escapee" {
        rustix::process::setsid().unwrap();
        fs::write(std::env::var("FILE").unwrap(), format!("{}\n", std::process::id())).unwrap();
        std::thread::sleep(DEADLINE * 2);
        return 0;
    }
    let rig = PathBuf::from(std::env::var_os("RIG").unwrap());
    let route = if role == "agent" { Route::Socket(rig.join("socket")) } else { Route::Enrolled };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    match runtime.block_on(stado_agent::run(rig.join("agent"), route)) {
        Ok(()) => 0,
        Err(AgentError::AlreadyRunning) => ALREADY_RUNNING,
        Err(error) => panic!("{error}"),
    }
}

pub struct Agent(Child);

impl Agent {
    pub fn start(command: &mut Command) -> Self {
        Self(command.spawn().unwrap())
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.0)
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(self.pid(), signal).unwrap();
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        wait_for("the agent's exit", || self.0.try_wait().unwrap()).code()
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        if self.0.try_wait().unwrap().is_none() {
            self.signal(Signal::INT);
            self.0.wait().unwrap();
        }
    }
}

pub fn wait_for<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(began.elapsed() < DEADLINE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub fn wait_until(what: &str, mut check: impl FnMut() -> bool) {
    wait_for(what, || check().then_some(()));
}

pub fn is_alive(pid: Pid) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

pub fn id(text: &str) -> AttemptId {
    text.parse().unwrap()
}

pub fn shell(line: &str) -> JobSpec {
    JobSpec::new(stado_model::Command::Shell(line.to_owned()))
}

/// A shell line that waits for the test to make the file `name`.
pub fn until(name: &str) -> String {
    format!("until [ -e \"$RIG/{name}\" ]; do sleep 0.01; done")
}

pub fn write_program(path: &Path, text: &str) {
    // A file that this process had open could still be open in a child that another test forked,
    // and could not be run.
    let mut write = Command::new("sh");
    write.args(["-c", r#"mkdir -p "${0%/*}" && printf %s "$1" >"$0" && chmod +x "$0""#]);
    assert!(write.arg(path).arg(text).status().unwrap().success());
}

/// Bytes that do not compress.
pub fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
}
