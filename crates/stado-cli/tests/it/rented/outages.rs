//! Failures of a store or of a machine are not held against a job.

use std::fs;
use std::process::Command;

use conformance::skarbiec::{Health, Skarbiec};
use serde_json::json;

use super::checkpoints::SAVES_WHEN_STOPPED;
use super::rig::{HELD_JOB, Rig, let_go};
use crate::support::{assert_contains, wait_until};

/// It waits to be let go, and then runs what the test has left in `/var/tmp/setup`.
const SETUP: &str = "until [ -e /var/tmp/go ]; do sleep 0.1; done; sh /var/tmp/setup";

fn set_up(rig: &Rig, machine: usize, line: &str) {
    let machine = rig.machine(machine);
    machine.run(&format!("echo '{line}' >/var/tmp/setup")).unwrap();
    let_go(&machine);
}

fn submit_sweep(rig: &Rig) {
    rig.stado.json(&["submit", "--vram=24", "--array=1-60", "--setup", SETUP, "--", "true"]);
    wait_until("both machines have a job", || {
        rig.stado.json(&["status", "b1"])["counts"]["running"] == 2
    });
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn a_setup_that_fails_once_on_one_of_two_machines_fails_no_job() {
    let Some(rig) = Rig::booting() else { return };
    submit_sweep(&rig);
    set_up(&rig, 0, ": >/var/tmp/setup; exit 7");
    wait_until("it has failed", || rig.machine(0).read("/var/tmp/setup").unwrap().is_empty());
    set_up(&rig, 1, "true");
    assert_eq!(rig.stado.run(&["wait", "b1"]).success().stdout, "b1: 60 succeeded\n");
    assert_eq!(rig.vendor.history().len(), 2);
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn a_machine_whose_setup_keeps_failing_is_released_and_replaced_within_the_quota() {
    let Some(rig) = Rig::booting() else { return };
    submit_sweep(&rig);
    set_up(&rig, 0, "exit 7");
    rig.launched(2);
    assert!(!rig.billed().contains(&rig.machine(0).instance().id));
    set_up(&rig, 1, "true");
    set_up(&rig, 2, "true");
    assert_eq!(rig.stado.run(&["wait", "b1"]).success().stdout, "b1: 60 succeeded\n");
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn a_wrong_setup_fails_a_job_and_pauses_a_sweep_after_a_few_machines() {
    let Some(rig) = Rig::booting() else { return };
    let run =
        rig.stado.spawn(&["run", "--rm", "--vram=24", "--setup=exit 7", "--", "true"]).finish();
    assert_eq!((run.code, rig.vendor.history().len()), (Some(7), 2), "{run:?}");
    assert_contains(&run.stderr, "setup failed");
    rig.wait_until_nothing_is_held();

    rig.stado.json(&["submit", "--vram=24", "--array=1-60", "--setup=exit 7", "--", "true"]);
    rig.waiting_for("b2", "it is paused, since no machine can run its jobs: setup failed");
    rig.wait_until_nothing_is_held();
    assert!(rig.vendor.history().len() <= 5);
    assert_eq!(rig.stado.json(&["status", "b2"])["counts"]["queued"], 60);
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn while_the_secret_store_is_down_a_job_waits_without_a_machine() {
    let Some(rig) = Rig::booting() else { return };
    let skarbiec = Skarbiec::start().unwrap();
    let role = rig.descriptor.credential_role();
    let key = (rig.dialect.credential)(super::rig::KEY);
    for (role, fields) in [(&*role, key), ("hf", json!({"token": "the token"}))] {
        skarbiec.store(&format!("item-{role}"), &[role], &fields).unwrap();
        for field in fields.as_object().unwrap().keys() {
            skarbiec.grant(&format!("role:{role}#{field}"));
        }
    }
    rig.set("secrets.skarbiec.url", &skarbiec.url());
    rig.set("secrets.skarbiec.token_file", &skarbiec.token_file().display().to_string());
    rig.set("credentials.store", "skarbiec");
    rig.set("agent.skarbiec.roles", "hf");
    rig.set("agent.skarbiec.secret_fields", "hf#token");
    rig.set("machines.idle_timeout", "2s");
    rig.vendor.set_boot_delay(std::time::Duration::from_secs(3));

    let run =
        rig.stado.spawn(&["run", "--vram=24", "--secret=TOKEN=hf#token", "--", "echo ${#TOKEN}"]);
    rig.launched(0);
    skarbiec.set_health(Health::Overloaded);
    wait_until("run says why", || run.stderr().contains("its secrets cannot be read"));
    rig.wait_until_nothing_is_billed();
    assert_eq!((rig.job("b1")["state"].take(), rig.vendor.history().len()), (json!("queued"), 1));

    skarbiec.set_health(Health::Up);
    assert_eq!(run.finish().success().stdout, "9\n");
    assert_eq!(rig.job("b1")["attempts"], 1);
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn a_job_that_saves_a_newer_checkpoint_each_time_outlives_five_machines() {
    let Some(rig) = Rig::booting() else { return };
    let line = r#"cd "$STADO_CHECKPOINT_DIR"; step=$(($(cat step 2>/dev/null || echo 0) + 1))
        echo $step >step; echo step $step; [ $step = 6 ] || sleep 600"#;
    let run = rig.stado.spawn(&["run", "--vram=24", "--", line]);
    let namespaces = rig.stado.home().join("store/checkpoints");
    let saved_by = || {
        let namespace = fs::read_dir(&namespaces).ok()?.next()?.ok()?.path();
        let index = fs::read(namespace.join("b1/b1.0/index.json")).ok()?;
        Some(serde_json::from_slice::<serde_json::Value>(&index).ok()?["whole"]["attempt"].take())
    };
    for step in 1..=5 {
        wait_until("the step is saved", || saved_by() == Some(json!(format!("b1.0.{step}"))));
        rig.vendor.preempt(&rig.machine(step - 1).instance().id);
    }
    assert_contains(&run.finish().success().stdout, "step 6\n");
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn a_job_that_outlasts_its_machines_lifetime_saves_a_last_checkpoint_and_goes_on() {
    let Some(rig) = Rig::booting() else { return };
    rig.set("machines.max_lifetime", "48s");
    let run = rig.start(SAVES_WHEN_STOPPED);
    assert_eq!(run.finish().success().stdout, "started\nresumed\n");
    let reason = rig.job("b1")["history"][0]["reason"].take();
    assert_eq!(reason, "the machine reached machines.max_lifetime");
    assert_eq!(rig.vendor.history().len(), 2);
}

#[test]
#[ignore = "needs root, unshare, ip, mount and curl"]
fn a_result_waits_on_its_machine_while_the_store_is_read_only() {
    let Some(rig) = Rig::booting() else { return };
    let store = rig.stado.home().join("store");
    let mount = |options: &str| {
        let status = Command::new("mount").args(["-o", options]).args([&store, &store]).status();
        assert!(status.unwrap().success());
    };
    mount("bind");
    let run = rig.start(&format!("{HELD_JOB}; echo kept >$STADO_OUTPUT_DIR/model"));
    mount("remount,bind,ro");
    let_go(&rig.machine(0));
    wait_until("run says why", || run.stderr().contains("Read-only file system"));
    let status = rig.stado.run(&["status"]);
    assert_contains(&(status.stdout + &status.stderr), "Read-only file system");

    mount("remount,bind,rw");
    assert_eq!(run.finish().success().stdout, "started\nended\n");
    let model = fs::read_to_string(rig.stado.working_folder().join("stado-results/b1/model"));
    assert_eq!((model.unwrap().as_str(), rig.job("b1")["attempts"].as_u64()), ("kept\n", Some(1)));
    let log = fs::read_to_string(rig.stado.home().join("coordinator.log")).unwrap();
    assert!(log.matches("the link ended").count() <= 1, "{log}");
    assert!(Command::new("umount").arg("--lazy").arg(&store).status().unwrap().success());
}
