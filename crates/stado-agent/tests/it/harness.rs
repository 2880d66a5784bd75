//! The test harness: a temporary folder, a socket, and agents, which are this test program run
//! again.

use std::fs;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};
use stado_agent::{AgentError, Route};
use stado_model::AttemptId;
use stado_protocol::link::AgentJob;
use tempfile::TempDir;

use crate::coordinator::{Link, POLL_INTERVAL};
use crate::store::Store;

pub const DEADLINE: Duration = Duration::from_mins(1);
pub const ALREADY_RUNNING: i32 = 3;
const ROLE: &str = "TEST_ROLE";
/// Any test will do, since each begins with [`Harness::new`].
const ENTRY_TEST: &str = "jobs::a_log_arrives_while_its_job_still_runs";

pub struct Harness {
    dir: TempDir,
    listener: UnixListener,
    pub store: Store,
}

impl Harness {
    /// In a process that was started with a role, this acts as that role and never returns.
    pub fn new() -> Self {
        if let Ok(role) = std::env::var(ROLE) {
            std::process::exit(run_role(&role));
        }
        let dir = TempDir::new().unwrap();
        let listener = UnixListener::bind(dir.path().join("socket")).unwrap();
        listener.set_nonblocking(true).unwrap();
        Self { dir, listener, store: Store::default() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// The command for an agent on the socket. Its jobs find the harness's folder in `$TEST_DIR`.
    pub fn command(&self) -> Command {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", ENTRY_TEST, "--nocapture"]).stdout(Stdio::null());
        command.env(ROLE, "agent").env("TEST_DIR", self.dir.path());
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

    /// Accepts the next connection and reads its greeting, without sending a welcome.
    pub fn accept(&self) -> Link {
        let listener = self.listener.try_clone().unwrap();
        let accept = move || {
            let (stream, _) = listener.accept().ok()?;
            stream.set_nonblocking(false).unwrap();
            stream.set_read_timeout(Some(POLL_INTERVAL)).unwrap();
            Some(Box::new(stream) as _)
        };
        Link::accept(Box::new(accept), self.store.clone()).unwrap()
    }

    pub fn connected_agent(&self) -> (Agent, Link) {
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
    pub fn detached_process(&self, name: &str) -> String {
        let program = std::env::current_exe().unwrap();
        let file = self.path(name);
        let program = program.display();
        let file = file.display();
        format!(
            "(env -i {ROLE}=escapee 'FILE={file}' '{program}' --exact {ENTRY_TEST} >/dev/null &); \
             until [ -s '{file}' ]; do sleep 0.01; done"
        )
    }

    pub fn is_empty(&self, name: &str) -> bool {
        fs::read_dir(self.path(name)).unwrap().next().is_none()
    }
}

fn run_role(role: &str) -> i32 {
    if role == "escapee" {
        rustix::process::setsid().unwrap();
        fs::write(std::env::var("FILE").unwrap(), format!("{}\n", std::process::id())).unwrap();
        std::thread::sleep(DEADLINE * 2);
        return 0;
    }
    let harness = PathBuf::from(std::env::var_os("TEST_DIR").unwrap());
    let route =
        if role == "agent" { Route::Socket(harness.join("socket")) } else { Route::Enrolled };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    match runtime.block_on(stado_agent::run(harness.join("agent"), route)) {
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

pub fn shell(line: &str) -> AgentJob {
    stado_model::BatchSpec::from(stado_model::JobSpec::new(stado_model::Command::Shell(
        line.to_owned(),
    )))
    .into()
}

/// A shell line that waits for the test to make the file `name`.
pub fn until(name: &str) -> String {
    format!("until [ -e \"$TEST_DIR/{name}\" ]; do sleep 0.01; done")
}

pub fn write_program(path: &Path, text: &str) {
    // A file that this process had open could still be open in a child that another test forked,
    // and could not be run.
    let mut write = Command::new("sh");
    write.args(["-c", r#"mkdir -p "${0%/*}" && printf %s "$1" >"$0" && chmod +x "$0""#]);
    assert!(write.arg(path).arg(text).status().unwrap().success());
}

/// Bytes that do not compress.
pub fn random_bytes(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
}
