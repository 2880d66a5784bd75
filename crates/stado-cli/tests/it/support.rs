//! Runs the `stado` binary in a temporary home, and waits for conditions.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

/// Runs `stado` in a temporary folder, with a home inside it that does not exist yet and with no
/// variable but those set here. Dropping it stops that home's coordinator and agent.
pub struct Stado {
    folder: TempDir,
    variables: BTreeMap<String, OsString>,
}

#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// A command that runs beside the test. Dropping it kills it.
pub struct Running {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Stado {
    pub fn new() -> Self {
        let mut stado = Self { folder: tempfile::tempdir().unwrap(), variables: BTreeMap::new() };
        fs::create_dir(stado.working_folder()).unwrap();
        stado.env("STADO_HOME", stado.home());
        // Simulated machines must not trigger this host's sleep inhibitor.
        stado.env("STADO_COORDINATOR_KEEP_AWAKE", "false");
        if is_on_postgres() {
            stado.env("STADO_DATABASE_URL", crate::team::postgres::fresh_database());
        }
        stado
    }

    /// Uses SQLite even under `STADO_TEST_ON_POSTGRES`, for a test of the database file itself.
    pub fn force_sqlite(&mut self) {
        self.env("STADO_DATABASE_URL", "");
    }

    pub fn home(&self) -> PathBuf {
        self.folder.path().join("home")
    }

    pub fn working_folder(&self) -> PathBuf {
        self.folder.path().join("work")
    }

    /// Sets a variable for every later command.
    pub fn env(&mut self, name: &str, value: impl Into<OsString>) {
        self.variables.insert(name.to_owned(), value.into());
    }

    pub fn write_profile(&self, contents: &str) {
        fs::create_dir_all(self.home()).unwrap();
        fs::write(self.home().join("config.json"), contents).unwrap();
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_stado"));
        command.args(args).env_clear().envs(&self.variables).current_dir(self.working_folder());
        command
    }

    pub fn run(&self, args: &[&str]) -> Finished {
        self.run_with_input(args, "")
    }

    pub fn run_with_input(&self, args: &[&str], input: &str) -> Finished {
        // A file rather than a pipe, which would break if the command ended without reading it.
        let mut stdin = tempfile::tempfile().unwrap();
        stdin.write_all(input.as_bytes()).unwrap();
        stdin.rewind().unwrap();
        let output = self.command(args).stdin(stdin).output().unwrap();
        Finished {
            code: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    pub fn spawn(&self, args: &[&str]) -> Running {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let mut command = self.command(args);
        command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        Running { child: command.stdin(Stdio::null()).spawn().unwrap(), stdout, stderr }
    }

    /// The coordinator that runs for this home, if one does.
    pub fn coordinator_pid(&self) -> Option<Pid> {
        lock_holder(&self.home().join("coordinator.lock"))
    }

    /// This host's agent, if it runs.
    pub fn agent_pid(&self) -> Option<Pid> {
        lock_holder(&self.home().join("agent/agent.lock"))
    }

    /// The document that a command prints under `--json`. It must succeed.
    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Value {
        self.run(&[&["--json"], args].concat()).success().json()
    }

    /// The message of a command that must exit 1 and leave every file byte for byte as it was.
    #[track_caller]
    pub fn refusal(&self, args: &[&str], input: &str) -> String {
        let before = self.files();
        let finished = self.run_with_input(args, input);
        assert_eq!((finished.code, finished.stdout.as_str()), (Some(1), ""), "{finished:?}");
        assert_eq!(self.files(), before, "{finished:?}");
        finished.stderr
    }

    /// The objects below a prefix of the store, such as `chunks`, in the order of their keys.
    pub fn stored(&self, prefix: &str) -> Vec<fs::Metadata> {
        let objects = walkdir::WalkDir::new(self.home().join("store").join(prefix));
        let objects = objects.sort_by_file_name().into_iter().flatten();
        objects.flat_map(|object| object.metadata()).filter(fs::Metadata::is_file).collect()
    }

    /// Every path in the temporary folder, with its bytes if it is a regular file.
    pub fn files(&self) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
        fn walk(folder: &Path, found: &mut BTreeMap<PathBuf, Option<Vec<u8>>>) {
            for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
                if path.is_dir() {
                    walk(&path, found);
                }
                found.insert(path.clone(), path.is_file().then(|| fs::read(path).unwrap()));
            }
        }
        let mut found = BTreeMap::new();
        walk(self.folder.path(), &mut found);
        found
    }
}

impl Drop for Stado {
    fn drop(&mut self) {
        if self.home().join("stado.sock").exists() {
            let _ = self.command(&["coordinator", "stop"]).output();
        }
        // One that still has jobs outlives its coordinator, and ends them on SIGTERM.
        if let Some(agent) = self.agent_pid() {
            let _ = kill_process(agent, Signal::INT);
            poll_until(|| self.agent_pid().is_none());
        }
    }
}

/// Whether each home is given a PostgreSQL database, in place of its SQLite file.
fn is_on_postgres() -> bool {
    std::env::var_os("STADO_TEST_ON_POSTGRES").is_some()
}

/// The database files in the home of a running coordinator.
pub fn database_files() -> &'static [&'static str] {
    if is_on_postgres() { &[] } else { &["stado.db", "stado.db-wal"] }
}

/// Runs `future` on a new thread, since some tests are already inside a runtime.
pub fn block_on<T: Send>(future: impl Future<Output = T> + Send) -> T {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    std::thread::scope(|scope| scope.spawn(|| runtime().block_on(future)).join().unwrap())
}

/// The process id in a lock file, for as long as the lock is held: later it may be another's.
fn lock_holder(lock: &Path) -> Option<Pid> {
    let pid = Pid::from_raw(fs::read_to_string(lock).ok()?.trim().parse().ok()?)?;
    File::open(lock).ok()?.try_lock_shared().is_err().then_some(pid)
}

impl Running {
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Returns once all its threads have stopped or ended.
    pub fn suspend(&self) {
        self.signal(Signal::STOP);
        let is_halted = |thread: fs::DirEntry| {
            let status = fs::read_to_string(thread.path().join("status"));
            status.ok().is_none_or(|it| it.contains("State:\tT") || it.contains("State:\tZ"))
        };
        let threads = format!("/proc/{}/task", self.child.id());
        wait_until("it has stopped", || fs::read_dir(&threads).unwrap().flatten().all(is_halted));
    }

    /// None once it has ended.
    pub fn peak_mib(&self) -> Option<u64> {
        peak_mib(&fs::read_to_string(format!("/proc/{}/status", self.child.id())).ok()?)
    }

    pub fn stdout(&self) -> String {
        fs::read_to_string(&self.stdout).unwrap()
    }

    pub fn stderr(&self) -> String {
        fs::read_to_string(&self.stderr).unwrap()
    }

    #[track_caller]
    pub fn finish(mut self) -> Finished {
        let has_ended = poll_until(|| self.child.try_wait().unwrap().is_some());
        assert!(has_ended, "the command has not ended:\n{}{}", self.stdout(), self.stderr());
        let code = self.child.wait().unwrap().code();
        Finished { code, stdout: self.stdout(), stderr: self.stderr() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A stopped process, which continues when this is dropped, also by a failing test.
pub struct Frozen(Pid);

impl Frozen {
    pub fn new(pid: Pid) -> Self {
        kill_process(pid, Signal::STOP).unwrap();
        Self(pid)
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        let _ = kill_process(self.0, Signal::CONT);
    }
}

impl Finished {
    #[track_caller]
    pub fn success(self) -> Self {
        assert_eq!(self.code, Some(0), "{self:?}");
        self
    }

    /// Standard output, which must be one JSON document.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

/// The highest peak of memory in the text of one or more `/proc/PID/status` files.
pub fn peak_mib(status: &str) -> Option<u64> {
    let peaks = status.lines().filter_map(|line| line.strip_prefix("VmHWM:"));
    peaks.map(|peak| peak.trim_end_matches("kB").trim().parse::<u64>().unwrap() / 1024).max()
}

/// Writes incompressible bytes.
pub fn write_random_bytes(path: &Path, mib: usize, seed: u64) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let mut file = File::create(path).unwrap();
    let mut block = vec![0; 1 << 20];
    fastrand::Rng::with_seed(seed).fill(&mut block);
    for number in 0..mib {
        block[..8].copy_from_slice(&(number as u64).to_le_bytes());
        file.write_all(&block).unwrap();
    }
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "`{part}` is not in:\n{text}");
}

#[track_caller]
pub fn wait_until(what: &str, condition: impl FnMut() -> bool) {
    assert!(poll_until(condition), "gave up waiting until {what}");
}

fn poll_until(mut condition: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + WAIT_TIMEOUT;
    while !condition() {
        if Instant::now() > deadline {
            return false;
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    true
}
