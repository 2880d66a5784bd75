//! A coordinator on a computer that sleeps.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use conformance::isolation::Network;

use super::fixture::{BLOCKED_JOB, Fixture, unblock_job};
use crate::support::{Frozen, assert_contains, wait_until};

/// Leaves a stub as the only program that the coordinator can find. It can write to `$0.log`.
fn with_inhibitor(script: &str) -> (Fixture, impl Fn() -> String + use<>) {
    let mut fixture = Fixture::new();
    let stub = fixture.stado.home().with_file_name("systemd-inhibit");
    fs::write(&stub, format!("#!/bin/sh\n{script}\n")).unwrap();
    fs::set_permissions(&stub, fs::Permissions::from_mode(0o755)).unwrap();
    fixture.stado.env("PATH", stub.parent().unwrap());
    fixture.stado.env("STADO_COORDINATOR_KEEP_AWAKE", "");
    (fixture, move || fs::read_to_string(stub.with_extension("log")).unwrap_or_default())
}

fn rent_and_release(fixture: &Fixture, meanwhile: impl FnOnce()) {
    let index = fixture.vendor.history().len();
    let batch = fixture.submit("true");
    fixture.launched(index);
    meanwhile();
    fixture.stado.json(&["cancel", &batch]);
    fixture.stado.json(&["instances", "release", "--all", "--yes"]);
}

#[test]
#[cfg(target_os = "linux")]
fn idle_sleep_is_inhibited_only_if_allowed_and_while_machines_are_held() {
    let (fixture, calls) = with_inhibitor(r#"echo $$ "$1" >>"$0.log"; read -r line"#);
    let is_unreleased = || {
        let commands = calls()
            .lines()
            .map(|call| call.replace(" --what=idle", ""))
            .map(|pid| fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default())
            .collect::<Vec<_>>();
        commands.iter().any(|command| !command.is_empty())
    };
    rent_and_release(&fixture, || wait_until("it is held", is_unreleased));
    wait_until("the release lets go", || !is_unreleased());

    fixture.submit("true");
    wait_until("it is held again", is_unreleased);
    fixture.set("coordinator.keep_awake", "false");
    wait_until("the setting lets go", || !is_unreleased());
    fixture.set("coordinator.keep_awake", "true");
    wait_until("it is held once more", is_unreleased);
    fixture.kill_coordinator();
    wait_until("death lets go", || !is_unreleased());
    assert_eq!(calls().lines().count(), 3);
}

#[test]
#[cfg(target_os = "linux")]
fn an_inhibitor_that_refuses_is_logged_once_and_stops_nothing() {
    let (fixture, calls) = with_inhibitor(r#"echo Access denied >&2; echo >>"$0.log"; exit 1"#);
    for round in 1..=2 {
        rent_and_release(&fixture, || wait_until("it is tried", || calls().len() == round));
    }
    let log = fs::read_to_string(fixture.stado.home().join("coordinator.log")).unwrap();
    assert_eq!(log.matches("idle sleep: systemd-inhibit: Access denied").count(), 1, "{log}");
}

#[test]
fn detaching_says_what_keeps_billing_and_which_machines_can_end_themselves() {
    for (dialect, end) in [
        (&conformance::lambda::DIALECT, "it cannot end itself"),
        (&conformance::runpod::DIALECT, "it ends itself after 1h without a job"),
    ] {
        let fixture = Fixture::of(dialect, None);
        fixture.submit("true");
        fixture.launched(0);
        let price =
            fixture.stado.json(&["status"])["machines"][0]["usd_per_hour"].as_f64().unwrap();
        fixture.stado.json(&["queue", "pause"]);
        let warning = fixture.stado.run(&["submit", "--vram", "24", "--", "true"]).success().stderr;
        assert_contains(&warning, &format!("1 machine would keep billing ${price:.2} an hour"));
        assert_contains(
            &warning,
            &format!("at {}, ${price:.2} an hour: {end}", fixture.descriptor.id),
        );
    }
}

#[test]
#[ignore = "needs root, unshare, ip, OpenSSH and curl, and takes a minute"]
fn a_result_that_came_during_a_long_sleep_arrives_once_and_its_machine_is_released() {
    let Some(network) = Network::enter().unwrap() else { return };
    let fixture = Fixture::of(&conformance::aws::DIALECT, Some(&network)).behind_nat();
    // Powering off would delete the Spot machine, and the result with it.
    assert_eq!(fixture.descriptor.self_release_for(true), Some("poweroff"));
    fixture.set("machines.idle_timeout", "1s");
    fixture.set("machines.agent_timeout", "20s");
    fixture.set("machines.abandon_after", "10s");
    let job = format!("{BLOCKED_JOB}; echo ran | tee -a /var/tmp/runs >$STADO_OUTPUT_DIR/it");
    let run = fixture.stado.spawn(&["run", "--vram", "24", "--spot", "--", &job]);
    wait_until("the job starts", || run.stdout() == "started\n");
    let machine = fixture.machine(0);
    let coordinator = fixture.stado.coordinator_pid().unwrap();

    let frozen = Frozen::new(coordinator);
    unblock_job(&machine);
    // The link's 35 seconds of silence, and then the time after which it counts as abandoned.
    std::thread::sleep(Duration::from_secs(35 + 10 + 3));
    assert_eq!(machine.read("/var/tmp/runs").unwrap().trim(), "ran");
    assert!(!machine.stub_calls().unwrap().contains("poweroff"));
    drop(frozen);

    assert_eq!(run.finish().success().stdout, "started\nended\n");
    let output = fixture.stado.working_folder().join("stado-results/b1/it");
    assert_eq!(fs::read_to_string(output).unwrap(), "ran\n");
    fixture.wait_until_all_released();
    assert_eq!(
        (fixture.job("b1")["attempts"].as_u64(), fixture.vendor.history().len()),
        (Some(1), 1)
    );
    assert_eq!(fixture.stado.coordinator_pid().unwrap_or(coordinator), coordinator);
}
