//! Many small jobs: running them, and having them queued.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use stado_sim::Operation;

use crate::Bench;
use crate::home::Home;
use crate::lambda::Lambda;
use crate::launching::SETTLING;
use crate::measure::{in_turns, median, show, show_times, time};
use crate::process::{bare, output};

const JOBS: u64 = 5000;

pub fn small_jobs(bench: &Bench) -> Result<()> {
    let cores = std::thread::available_parallelism()?;
    let stado = || {
        let home = Home::local(bench)?;
        let mut sweep = home.command(&format!("run --array 1-{JOBS} -- sh -c true"));
        let took = time(|| output(&mut sweep))?;
        ensure!(home.json("status")?["counts"]["succeeded"] == JOBS, "not all jobs succeeded");
        Ok(took)
    };
    let hyperqueue = || {
        let (folder, mut script) =
            (bench.folder()?, bench.peer_script("hyperqueue", "hq_sweep.py"));
        script.args([JOBS.to_string(), cores.to_string()]).env("HOME", folder.path());
        let printed = output(script.current_dir(&folder))?;
        let seconds = printed.lines().last().context("it printed no time")?;
        Ok(Duration::from_secs_f64(seconds.parse()?))
    };
    let line = format!("seq {JOBS} | xargs -P{cores} -n1 sh -c true");
    let alone = || time(|| output(bare("sh").args(["-c", &line])));
    in_turns(
        3,
        &[
            ("5,000 trivial jobs", &stado),
            ("HyperQueue's Python package: the same", &hyperqueue),
            ("Starting those processes alone", &alone),
        ],
    )?;

    let home = Home::local(bench)?;
    let _coordinator = home.start_coordinator()?;
    home.run("run -- true")?;
    std::thread::sleep(SETTLING);
    show("Agent's memory, idle", home.agent()?.memory()?);
    home.run("coordinator stop").map(drop)
}

pub fn arrays(bench: &Bench) -> Result<()> {
    let lambda = Lambda::start()?;
    let submit =
        |home: &Home, jobs: u32| home.json(&format!("submit --vram 24 --array 1-{jobs} -- true"));

    // The one machine of the quota is taken, so that both sizes do the same: they wait.
    let home = Home::renting(bench, &lambda, 1)?;
    lambda.time_launches(1, || submit(&home, 1))?;
    for jobs in [1, 1_000_000] {
        let (mut submits, mut cancels) = (Vec::new(), Vec::new());
        for _ in 0..21 {
            let mut batch = String::new();
            submits.push(time(|| {
                batch = submit(&home, jobs)?["batch"].as_str().context("no batch")?.to_owned();
                Ok(())
            })?);
            cancels.push(time(|| home.run(&format!("cancel {batch}")))?);
        }
        show_times(&format!("`submit` of an array of {jobs}"), submits);
        show_times(&format!("`cancel` of an array of {jobs}"), cancels);
    }
    drop(home);

    for jobs in [1000, 1_000_000] {
        let lambda = Lambda::start()?;
        let home = Home::renting(bench, &lambda, 2)?;
        home.run("config set coordinator.tick 10ms")?;
        lambda.time_launches(2, || submit(&home, jobs))?;
        let coordinator = home.coordinator()?;
        let ticks = || lambda.vendor.call_count(Operation::List);
        median(&format!("Processor time of a tick with {jobs} jobs queued"), 3, || {
            let (time, ticks_before) = (coordinator.processor_time()?, ticks());
            std::thread::sleep(Duration::from_secs(3));
            let used = coordinator.processor_time()? - time;
            used.checked_div((ticks() - ticks_before).try_into()?).context("it did not tick")
        })?;
    }
    Ok(())
}
