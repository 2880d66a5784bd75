//! Running programs, and reading what they use.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

/// `/proc` counts in these on every architecture.
const CLOCK_TICK: Duration = Duration::from_millis(10);

/// With none of the caller's variables, which could hold a real credential or a proxy.
pub fn bare(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", "/usr/bin:/bin");
    command
}

/// What a command that must succeed prints.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    let [printed, complaint] = [output.stdout, output.stderr].map(String::from_utf8);
    let (printed, complaint) = (printed?, complaint?);
    ensure!(output.status.success(), "{command:?}: {}: {printed}{complaint}", output.status);
    Ok(printed)
}

/// A child that is killed when this is dropped.
pub struct Daemon(pub Child);

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[derive(Clone, Copy)]
pub struct Process(pub u32);

impl Process {
    /// The process that holds a lock file, and has written its id there.
    pub fn holder_of(lock: &Path) -> Result<Self> {
        ensure!(File::open(lock)?.try_lock().is_err(), "nothing holds {}", lock.display());
        Ok(Self(fs::read_to_string(lock)?.trim().parse()?))
    }

    /// Its resident set, and the part that is not a file's pages, which all processes share.
    pub fn memory(self) -> Result<String> {
        Ok(format!("{}, of which {} is its own", self.size("VmRSS:")?, self.size("RssAnon:")?))
    }

    pub fn peak_memory(self) -> Result<String> {
        self.size("VmHWM:")
    }

    pub fn processor_time(self) -> Result<Duration> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.0))?;
        let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
        let user_and_system = fields.skip(11).take(2).map(str::parse::<u32>);
        Ok(CLOCK_TICK * user_and_system.sum::<Result<u32, _>>()?)
    }

    fn size(self, field: &str) -> Result<String> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0))?;
        let line = status.lines().find_map(|line| line.strip_prefix(field));
        let kib: f64 = line.context("it has ended")?.trim_end_matches("kB").trim().parse()?;
        Ok(format!("{:.1} MiB", kib / 1024.0))
    }
}
