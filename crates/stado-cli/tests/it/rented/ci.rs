//! The recipe in `docs/guides/ci.md`, and what `run --rm` does when a runner cancels it.

use std::fs;
use std::time::Duration;

use conformance::isolation::{Network, image};
use conformance::{Server, runpod};
use jiff::Timestamp;
use rustix::process::{Signal, kill_process};
use serde_json::json;
use stado_sim::{Fault, Gate, Operation, Vendor, VirtualClock};

use super::fixture::{BLOCKED_JOB, Fixture, KEY, unblock_job};
use crate::support::{Running, Stado, assert_contains, wait_until};

const RECIPE: &str = include_str!("../../../../../docs/guides/ci.md");
const JOB_IGNORING_SIGTERM: &str = "trap '' TERM; echo started; while :; do sleep 1; done";

/// The arguments that the recipe's step of this name gives to `stado`.
fn step(name: &str) -> Vec<&'static str> {
    let (_, rest) = RECIPE.split_once(&format!("- name: {name}\n")).unwrap();
    rest.lines().next().unwrap().split_once(" stado ").unwrap().1.split(' ').collect()
}

/// A fresh runner with the recipe's variables, and the simulator in the vendor's place.
fn runner(server: &Server) -> Stado {
    let mut stado = Stado::new();
    let variables = RECIPE.lines().skip_while(|line| *line != "env:").skip(1);
    for (name, value) in variables.map_while(|line| line.strip_prefix("  ")?.split_once(": ")) {
        stado.env(name, value.trim_matches('"').replace("${{ secrets.RUNPOD_API_KEY }}", KEY));
    }
    stado.env("RUNPOD_ENDPOINT", server.endpoint());
    stado.env("RUNPOD_IMAGE", image::WITH_TOOLS);
    stado.env("RUNPOD_REQUEST_INTERVAL", "0");
    stado
}

fn start_recipe(stado: &Stado, script: &str) -> Running {
    fs::write(stado.working_folder().join("test.sh"), script).unwrap();
    stado.run(&step("Allow one machine")).success();
    stado.spawn(&step("Test"))
}

#[test]
#[ignore = "needs root, unshare, ip, OpenSSH and curl"]
fn the_recipe_needs_no_profile_and_returns_the_jobs_code_once_nothing_is_billed() {
    let Some(network) = Network::enter().unwrap() else { return };
    let fixture = Fixture::of(&runpod::DIALECT, Some(&network));
    fixture.vendor.set_release_delay(Duration::from_secs(1));
    let stado = runner(&fixture.server);
    let run = start_recipe(&stado, "echo tested; exit 3").finish();
    assert_eq!(
        (run.code, &*run.stdout, fixture.billed()),
        (Some(3), "tested\n", vec![]),
        "{run:?}"
    );
    assert_eq!(fixture.vendor.history().len(), 1);
    assert!(!stado.home().join("config.json").exists());
}

#[test]
fn the_clean_up_step_releases_a_killed_runs_machine_and_no_other() {
    let clock = VirtualClock::new(Timestamp::now() - Duration::from_mins(90));
    let vendor = Vendor::new((runpod::DIALECT.descriptor)().offers.clone(), clock.clone());
    vendor.add_key(KEY, "ours");
    let server = (runpod::DIALECT.serve)(&vendor).unwrap();
    let billed = || Vec::from_iter(vendor.machines().into_iter().map(|machine| machine.name));
    let rent = |prefix: Option<&str>| {
        let mut stado = runner(&server);
        let before = billed().len();
        prefix.into_iter().for_each(|prefix| stado.env("STADO_FLEET_INSTANCE_PREFIX", prefix));
        let run = start_recipe(&stado, "true");
        wait_until("it has rented", || billed().len() > before);
        (run, stado)
    };
    let (run, killed) = rent(None);
    let _others = [rent(Some("ci-nightly")), rent(Some("research"))];
    clock.set(Timestamp::now());
    let _young = rent(None);

    drop(run);
    kill_process(killed.coordinator_pid().unwrap(), Signal::KILL).unwrap();
    wait_until("it is dead", || killed.coordinator_pid().is_none());
    fs::remove_dir_all(killed.home()).unwrap();

    let before = billed();
    let cleaned = runner(&server).run(&step("Clean up")).success();
    assert_eq!((&*cleaned.stdout, &billed()[..]), ("Released 1 machine.\n", &before[1..]));
    assert_contains(&cleaned.stderr, &format!("{} is left alone", before[1]));
}

fn run_rm(fixture: &Fixture, flags: &[&str], line: &str) -> Running {
    // Nothing may wait for a tick.
    fixture.set("coordinator.tick", "1h");
    fixture.stado.spawn(&[&["run", "--rm", "--vram", "24"], flags, &["--", line]].concat())
}

#[test]
fn an_interrupt_releases_a_machine_that_is_booting() {
    let fixture = Fixture::new();
    let run = run_rm(&fixture, &[], "true");
    fixture.launched(0);
    run.signal(Signal::INT);
    assert_eq!((run.finish().code, fixture.billed()), (Some(130), vec![]));
}

#[test]
fn sigterm_releases_a_machine_whose_launch_is_in_flight() {
    let fixture = Fixture::new();
    let gate = Gate::default();
    fixture.vendor.inject(Operation::Launch, [Fault::HoldAnswer(gate.clone())]);
    let run = run_rm(&fixture, &[], "true");
    wait_until("the launch has taken effect", || !fixture.billed().is_empty());
    run.signal(Signal::TERM);
    wait_until("it waits", || run.stderr().contains("waiting for its release"));
    gate.open();
    assert_eq!((run.finish().code, fixture.billed()), (Some(143), vec![]));
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn a_job_that_ignores_sigterm_loses_its_machine_unless_another_batch_runs_there() {
    let Some(fixture) = Fixture::booting() else { return };
    // Nothing may wait for a tick.
    fixture.set("coordinator.tick", "1h");
    fixture.stado.json(&["quota", "set", "lambda", "nvidia-tesla-v100-16gb", "--total", "8"]);
    let start = || {
        let run = fixture.stado.spawn(&["run", "--rm", "--gpu=v100", "--", JOB_IGNORING_SIGTERM]);
        wait_until("the job starts", || run.stdout().contains("started\n"));
        run
    };
    let run = start();
    run.signal(Signal::TERM);
    assert_eq!((run.finish().code, fixture.billed()), (Some(143), vec![]));
    let shown = fixture.stado.json(&["instances", "show", &fixture.vendor.history()[0].name]);
    assert_eq!(shown["record"]["release_reason"], "its run was cancelled");
    assert_eq!(fixture.job("b1")["state"], "cancelled");

    let run = start();
    let other = fixture.stado.spawn(&["run", "--gpu=v100", "--", BLOCKED_JOB]);
    wait_until("the other job starts", || other.stdout().contains("started\n"));
    assert_eq!(fixture.job("b3")["machine"], fixture.job("b2")["machine"]);
    for signal in [Signal::INT, Signal::TERM] {
        run.signal(signal);
        wait_until("it cancels", || run.stderr().contains("Cancelling"));
    }
    assert_contains(&run.finish().stderr, "is being cancelled");
    unblock_job(&fixture.machine(1));
    assert_eq!(other.finish().success().stdout, "started\nended\n");
    assert_eq!(fixture.job("b3")["attempts"], 1);
}

#[test]
fn a_queue_timeout_exits_69_with_the_reason_and_leaves_no_machine() {
    let fixture = Fixture::new();
    let run = run_rm(&fixture, &["--queue-timeout", "3s"], "true").finish();
    assert_eq!((run.code, fixture.billed(), fixture.vendor.history().len()), (Some(69), vec![], 1));
    assert_contains(&run.stderr, "b1 reached its --queue-timeout (1 cancelled) while waiting: ");

    fixture.stado.json(&["queue", "pause"]);
    let file = "command = 'true'\nvram = 24\nqueue_timeout = '100ms'";
    fs::write(fixture.stado.working_folder().join("job.toml"), file).unwrap();
    fixture.stado.json(&["submit", "-f", "job.toml"]);
    let waited = fixture.stado.run(&["--json", "wait", "b2"]);
    assert_eq!((waited.code, &waited.json()["error_code"]), (Some(69), &json!("timeout")));
    assert_contains(&waited.stdout, "paused");

    for wrong in ["0", "366d"] {
        let refused = fixture.stado.run(&["submit", "--queue-timeout", wrong, "--", "true"]);
        assert_contains(&refused.stderr, "--queue-timeout must be more than zero");
    }
}
