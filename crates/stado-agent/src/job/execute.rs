//! Runs a job's or a setup's command to its end, in the job's runtime.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use futures_util::future::OptionFuture;
use stado_model::Outcome;
use stado_protocol::link::EXEC_SCRIPT;
use tokio::time::sleep;

use super::{Control, Job};
use crate::data::RecordEntry;
use crate::data::checkpoint::{Exit, Saver};
use crate::data::mounts::{Bind, Placement};
use crate::environment::contains_any;
use crate::runtime::{Launch, StartError};
use crate::util::{lock, warn_if_unwritten};

/// How much of the log's end is searched for a GPU out-of-memory error. This leaves room for a
/// launcher's summary after the traceback. An error further back may have been handled.
const LOG_TAIL_BYTES: u64 = 4 << 10;
/// A shorter job gets no script for `stado ssh`, since nobody could log in to it in time.
const EXEC_SCRIPT_DELAY: Duration = Duration::from_millis(100);

pub(super) struct Executed {
    pub outcome: Outcome,
    pub exit: Exit,
    /// The programs that were still running after the command had exited by itself.
    pub left_running: Vec<String>,
}

impl Executed {
    fn not_started(outcome: Outcome) -> Self {
        Self { outcome, exit: Exit::Failure, left_running: Vec::new() }
    }
}

impl Job {
    /// A setup has no `saver`, since what it wrote would replace the job's checkpoint.
    pub(super) async fn execute(&self, launch: &Launch, saver: Option<&mut Saver>) -> Executed {
        let home = launch.environment.get(OsStr::new("HOME")).map_or(Path::new("/"), Path::new);
        let placed = tokio::select! {
            biased;
            placed = self.mounts.place(&launch.workdir, home, &self.log) => placed,
            () = self.wait_for_stop() => Err(Outcome::Cancelled),
        };
        let (executed, placement) = match placed {
            Ok(placement) => (self.run_to_end(launch, &placement.binds, saver).await, placement),
            Err(outcome) => (Executed::not_started(outcome), Placement::default()),
        };
        self.mounts.remove(placement).await;
        executed
    }

    async fn run_to_end(
        &self,
        launch: &Launch,
        binds: &[Bind],
        mut saver: Option<&mut Saver>,
    ) -> Executed {
        let Self { log, order, .. } = self;
        let log_start = log.bytes();
        let (mut execution, mut pipe) = match self.runtime.start(launch, binds) {
            Ok(started) => started,
            Err(error) => {
                let outcome = if let StartError::Program { code, .. } = error {
                    log.write_notice(&error.to_string());
                    Outcome::Exited(code)
                } else {
                    Outcome::InfrastructureError(error.to_string())
                };
                return Executed::not_started(outcome);
            }
        };
        self.files.append_record(&RecordEntry::Started(execution.handle()));

        let offer_ssh = async {
            sleep(EXEC_SCRIPT_DELAY).await;
            self.write_exec_script(launch);
            std::future::pending().await
        };
        let saving = OptionFuture::from(saver.as_mut().map(|saver| saver.run(log)));
        let outcome = tokio::select! {
            biased;
            outcome = execution.wait() => outcome,
            () = self.wait_for_stop() => Outcome::Cancelled,
            () = sleep(order.spec.timeout.unwrap_or(Duration::MAX)) => Outcome::TimedOut,
            // This comes before the copying, which a job that prints without a pause keeps busy.
            Some(never) = saving => match never {},
            never = self.mounts.save_periodically(&self.runtime, log) => match never {},
            error = log.copy_from(&mut pipe) => error.into(),
            limit = log.stall(order.spec.stall_timeout) => Outcome::Stalled(limit),
            never = offer_ssh => never,
        };
        let exited_by_itself = matches!(outcome, Outcome::Exited(_) | Outcome::Signalled(_));
        let mut left_running = Vec::new();
        let end = async {
            if exited_by_itself {
                let Some(programs) = execution.drain().await else { return false };
                left_running = programs;
            }
            if let Some(saver) = &mut saver {
                saver.before_stop(&*execution).await;
            }
            execution.stop().await
        };
        // A shutdown can signal the job and the agent together.
        let hit_by_shutdown = exited_by_itself && *self.control.borrow() == Control::Interrupt;
        let took_sigkill = tokio::select! {
            biased;
            took_sigkill = end => took_sigkill,
            never = async { loop { log.copy_from(&mut pipe).await; } } => never,
        };
        log.drain(&pipe);

        // A shell reports a child that died of a signal with a code above 128.
        let died = matches!(outcome, Outcome::Signalled(_) | Outcome::Exited(129..));
        let ran_out_of_disk = || outcome != Outcome::Exited(0) && self.disk_is_full();
        let exit = if died || took_sigkill || ran_out_of_disk() {
            Exit::Abrupt
        } else if execution.has_exited_cleanly() {
            Exit::Success
        } else {
            Exit::Failure
        };
        let outcome = if hit_by_shutdown { Outcome::Cancelled } else { outcome };
        let was_killed = matches!(outcome, Outcome::Signalled(9) | Outcome::Exited(137));
        let has_failed = matches!(outcome, Outcome::Exited(1..) | Outcome::Signalled(_));
        let tail_start = log.bytes().saturating_sub(LOG_TAIL_BYTES).max(log_start);
        let outcome = if was_killed && execution.had_oom_kill() {
            Outcome::OutOfMemory(Box::new(outcome))
        } else if has_failed && self.gpus.shows_out_of_memory(&log.read_from(tail_start)) {
            Outcome::OutOfGpuMemory(Box::new(outcome))
        } else {
            outcome
        };
        Executed { outcome, exit, left_running }
    }

    /// Writes the script by which `stado ssh` enters the job's folder and environment, without its
    /// secrets. If the write fails, the job continues without a script.
    pub(super) fn write_exec_script(&self, launch: &Launch) {
        let secrets = &self.order.secrets.0;
        let mut environment = launch.environment.clone();
        environment.retain(|name, value| {
            !secrets.keys().any(|secret| name == secret.as_str())
                && !contains_any(value, secrets.values())
        });
        let path = self.files.root.join(EXEC_SCRIPT);
        let script = write_script(&path, &self.runtime.exec_script(&launch.workdir, &environment));
        warn_if_unwritten(&path, script.map(|script| *lock(&self.exec_script) = Some(script)));
    }
}

/// The script exists for as long as the returned file is open.
fn write_script(path: &Path, text: &[u8]) -> io::Result<File> {
    let draft = path.with_extension("new");
    let mut file = create_script(&draft)?;
    file.write_all(text)?;
    fs::rename(draft, path).map(|()| file)
}

/// The script contains the `--env` values, so it stays in memory and `path` is only a symlink.
#[cfg(target_os = "linux")]
fn create_script(path: &Path) -> io::Result<File> {
    use std::os::fd::AsRawFd;

    let file = rustix::fs::memfd_create(EXEC_SCRIPT, rustix::fs::MemfdFlags::CLOEXEC)?;
    let handle = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
    std::os::unix::fs::symlink(handle, path).map(|()| file.into())
}

#[cfg(not(target_os = "linux"))]
fn create_script(path: &Path) -> io::Result<File> {
    use std::os::unix::fs::OpenOptionsExt;

    File::options().create(true).write(true).truncate(true).mode(0o600).open(path)
}
