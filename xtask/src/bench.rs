use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::output;

const SWEEP: [&str; 6] = ["run", "--no-workdir", "--array", "1-1000", "--", "true"];

pub fn run(binary: &Path) -> Result<()> {
    // Beside the binary, since the temporary folder may be in memory, where a sync costs nothing.
    let home = tempfile::tempdir_in(binary.parent().unwrap_or(binary))?;
    let stado = |args: &[&str]| {
        let mut command = Command::new(binary);
        command.env_clear().env("PATH", "/usr/bin:/bin").env("WC_PROVIDERS", "local");
        output(command.env("STADO_HOME", home.path()).args(args))
    };
    let stop = || stado(&["coordinator", "stop"]);
    let bare = || output(Command::new("sh").args(["-c", "seq 1000 | xargs -P2 -n1 sh -c true"]));

    println!("| Measure | Median | Slowest | Runs |\n|---|---|---|---|");
    measure("1,000 `true` jobs, from a cold start", 5, stop, || stado(&SWEEP))?;
    let keep_running = || stado(&["run", "--no-workdir", "--", "true"]);
    measure("`status`, coordinator running", 51, keep_running, || stado(&["status"]))?;
    measure("`status`, no coordinator", 51, stop, || stado(&["status"]))?;
    measure("`demo`", 3, stop, || stado(&["demo"]))?;
    measure("Starting 1,000 shells two at a time, without Stado", 5, stop, bare)
}

/// `prepare` runs before each timing, and is not timed.
fn measure(
    name: &str,
    runs: usize,
    prepare: impl Fn() -> Result<String>,
    work: impl Fn() -> Result<String>,
) -> Result<()> {
    let time = |_| {
        prepare()?;
        let started = Instant::now();
        work()?;
        Ok(started.elapsed())
    };
    let mut times = (0..runs).map(time).collect::<Result<Vec<Duration>>>()?;
    times.sort();
    println!("| {name} | {:.1?} | {:.1?} | {runs} |", times[runs / 2], times[runs - 1]);
    Ok(())
}
