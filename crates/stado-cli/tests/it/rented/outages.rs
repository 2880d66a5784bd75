//! Failures of a store or a machine do not count as failures of the job.

use std::fs;
use std::process::Command;

use conformance::skarbiec::{Health, Skarbiec};
use serde_json::json;

use super::checkpoints::SAVES_WHEN_STOPPED;
use super::fixture::{BLOCKED_JOB, Fixture, unblock_job};
use crate::support::{assert_contains, wait_until};

/// A setup that waits to be unblocked, and then runs what the test has put in `/var/tmp/setup`.
const SETUP: &str = "until [ -e /var/tmp/go ]; do sleep 0.1; done; sh /var/tmp/setup";

fn run_in_setup(fixture: &Fixture, machine: usize, line: &str) {
    let machine = fixture.machine(machine);
    machine.run(&format!("echo '{line}' >/var/tmp/setup")).unwrap();
    unblock_job(&machine);
}

fn submit_sweep(fixture: &Fixture) {
    fixture.stado.json(&["submit", "--vram=24", "--array=1-60", "--setup", SETUP, "--", "true"]);
    wait_until("both machines have a job", || {
        fixture.stado.json(&["status", "b1"])["counts"]["running"] == 2
    });
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn a_setup_that_fails_once_on_one_of_two_machines_fails_no_job() {
    let Some(fixture) = Fixture::booting() else { return };
    submit_sweep(&fixture);
    run_in_setup(&fixture, 0, ": >/var/tmp/setup; exit 7");
    wait_until("it has failed", || fixture.machine(0).read("/var/tmp/setup").unwrap().is_empty());
    run_in_setup(&fixture, 1, "true");
    assert_eq!(fixture.stado.run(&["wait", "b1"]).success().stdout, "b1: 60 succeeded\n");
    assert_eq!(fixture.vendor.history().len(), 2);
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn a_machine_whose_setup_keeps_failing_is_released_and_replaced_within_the_quota() {
    let Some(fixture) = Fixture::booting() else { return };
    submit_sweep(&fixture);
    run_in_setup(&fixture, 0, "exit 7");
    fixture.launched(2);
    assert!(!fixture.billed().contains(&fixture.machine(0).instance().id));
    run_in_setup(&fixture, 1, "true");
    run_in_setup(&fixture, 2, "true");
    assert_eq!(fixture.stado.run(&["wait", "b1"]).success().stdout, "b1: 60 succeeded\n");
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn a_wrong_setup_fails_a_job_and_pauses_a_sweep_after_a_few_machines() {
    let Some(fixture) = Fixture::booting() else { return };
    let run =
        fixture.stado.spawn(&["run", "--rm", "--vram=24", "--setup=exit 7", "--", "true"]).finish();
    assert_eq!((run.code, fixture.vendor.history().len()), (Some(7), 2), "{run:?}");
    assert_contains(&run.stderr, "setup failed");
    fixture.wait_until_all_released();

    fixture.stado.json(&["submit", "--vram=24", "--array=1-60", "--setup=exit 7", "--", "true"]);
    fixture.waiting_for("b2", "it is paused, since no machine can run its jobs: setup failed");
    fixture.wait_until_all_released();
    assert!(fixture.vendor.history().len() <= 5);
    assert_eq!(fixture.stado.json(&["status", "b2"])["counts"]["queued"], 60);
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn while_the_secret_store_is_down_a_job_waits_without_a_machine() {
    let Some(fixture) = Fixture::booting() else { return };
    let skarbiec = Skarbiec::start().unwrap();
    let role = fixture.descriptor.credential_role();
    let key = (fixture.dialect.credential)(super::fixture::KEY);
    for (role, fields) in [(&*role, key), ("hf", json!({"token": "the token"}))] {
        skarbiec.store(&format!("item-{role}"), &[role], &fields).unwrap();
        for field in fields.as_object().unwrap().keys() {
            skarbiec.grant(&format!("role:{role}#{field}"));
        }
    }
    fixture.set("secrets.skarbiec.url", &skarbiec.url());
    fixture.set("secrets.skarbiec.token_file", &skarbiec.token_file().display().to_string());
    fixture.set("credentials.store", "skarbiec");
    fixture.set("agent.skarbiec.roles", "hf");
    fixture.set("agent.skarbiec.secret_fields", "hf#token");
    fixture.set("machines.idle_timeout", "2s");
    fixture.vendor.set_boot_delay(std::time::Duration::from_secs(3));

    let run = fixture.stado.spawn(&[
        "run",
        "--vram=24",
        "--secret=TOKEN=hf#token",
        "--",
        "echo ${#TOKEN}",
    ]);
    fixture.launched(0);
    skarbiec.set_health(Health::Overloaded);
    wait_until("run says why", || run.stderr().contains("its secrets cannot be read"));
    fixture.wait_until_nothing_is_billed();
    assert_eq!(
        (fixture.job("b1")["state"].take(), fixture.vendor.history().len()),
        (json!("queued"), 1)
    );

    skarbiec.set_health(Health::Up);
    assert_eq!(run.finish().success().stdout, "9\n");
    assert_eq!(fixture.job("b1")["attempts"], 1);
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn a_job_with_advancing_checkpoints_survives_five_lost_machines() {
    let Some(fixture) = Fixture::booting() else { return };
    let line = r#"cd "$STADO_CHECKPOINT_DIR"; step=$(($(cat step 2>/dev/null || echo 0) + 1))
        echo $step >step; echo step $step; [ $step = 6 ] || sleep 600"#;
    let run = fixture.stado.spawn(&["run", "--vram=24", "--", line]);
    let namespaces = fixture.stado.home().join("store/checkpoints");
    let saved_by = || {
        let namespace = fs::read_dir(&namespaces).ok()?.next()?.ok()?.path();
        let index = fs::read(namespace.join("b1/b1.0/index.json")).ok()?;
        Some(serde_json::from_slice::<serde_json::Value>(&index).ok()?["whole"]["attempt"].take())
    };
    for step in 1..=5 {
        wait_until("the step is saved", || saved_by() == Some(json!(format!("b1.0.{step}"))));
        fixture.vendor.preempt(&fixture.machine(step - 1).instance().id);
    }
    assert_contains(&run.finish().success().stdout, "step 6\n");
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn a_job_that_exceeds_its_machines_lifetime_checkpoints_and_continues() {
    let Some(fixture) = Fixture::booting() else { return };
    fixture.set("machines.max_lifetime", "48s");
    let run = fixture.start(SAVES_WHEN_STOPPED);
    assert_eq!(run.finish().success().stdout, "started\nresumed\n");
    let reason = fixture.job("b1")["history"][0]["reason"].take();
    assert_eq!(reason, "the machine reached machines.max_lifetime");
    assert_eq!(fixture.vendor.history().len(), 2);
}

#[test]
#[ignore = "needs root, unshare, ip, mount and curl"]
fn a_result_waits_on_its_machine_while_the_store_is_read_only() {
    let Some(fixture) = Fixture::booting() else { return };
    let store = fixture.stado.home().join("store");
    let mount = |options: &str| {
        let status = Command::new("mount").args(["-o", options]).args([&store, &store]).status();
        assert!(status.unwrap().success());
    };
    mount("bind");
    let run = fixture.start(&format!("{BLOCKED_JOB}; echo kept >$STADO_OUTPUT_DIR/model"));
    mount("remount,bind,ro");
    unblock_job(&fixture.machine(0));
    wait_until("run says why", || run.stderr().contains("Read-only file system"));
    let status = fixture.stado.run(&["status"]);
    assert_contains(&(status.stdout + &status.stderr), "Read-only file system");

    mount("remount,bind,rw");
    assert_eq!(run.finish().success().stdout, "started\nended\n");
    let model = fs::read_to_string(fixture.stado.working_folder().join("stado-results/b1/model"));
    assert_eq!(
        (model.unwrap().as_str(), fixture.job("b1")["attempts"].as_u64()),
        ("kept\n", Some(1))
    );
    let log = fs::read_to_string(fixture.stado.home().join("coordinator.log")).unwrap();
    assert!(log.matches("the link ended").count() <= 1, "{log}");
    assert!(Command::new("umount").arg("--lazy").arg(&store).status().unwrap().success());
}
