//! Timing, and the rows of the table that is printed.

use std::fmt::Display;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

const PATIENCE: Duration = Duration::from_mins(15);

pub fn time<T>(work: impl FnOnce() -> Result<T>) -> Result<Duration> {
    let started = Instant::now();
    work().map(|_| started.elapsed())
}

pub fn median(name: &str, runs: usize, run: impl FnMut() -> Result<Duration>) -> Result<()> {
    show_times(name, std::iter::repeat_with(run).take(runs).collect::<Result<_>>()?);
    Ok(())
}

/// Runs them in turns, so that a machine whose speed drifts favours none.
pub fn in_turns(runs: usize, rivals: &[(&str, &dyn Fn() -> Result<Duration>)]) -> Result<()> {
    let mut times = vec![Vec::new(); rivals.len()];
    for _ in 0..runs {
        for ((_, run), times) in rivals.iter().zip(&mut times) {
            times.push(run()?);
        }
    }
    rivals.iter().zip(times).for_each(|((name, _), times)| show_times(name, times));
    Ok(())
}

pub fn show_times(name: &str, mut times: Vec<Duration>) {
    times.sort();
    if let [least, .., most] | [least @ most] = times[..] {
        let (median, runs) = (times[times.len() / 2], times.len());
        println!("| {name} | {median:.2?} | {least:.2?} to {most:.2?} | {runs} |");
    }
}

pub fn show(name: &str, value: impl Display) {
    println!("| {name} | {value} | | 1 |");
}

pub fn wait_until(what: &str, mut is_so: impl FnMut() -> Result<bool>) -> Result<()> {
    let started = Instant::now();
    while !is_so()? {
        ensure!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        // Asking often would take the processor from what is being measured.
        std::thread::sleep(
            started.elapsed().clamp(Duration::from_millis(5), Duration::from_secs(1)),
        );
    }
    Ok(())
}
