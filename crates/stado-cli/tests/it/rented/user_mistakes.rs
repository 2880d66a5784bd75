//! Manually created machines, an overwritten profile, and a deleted home.

use std::fs;

use serde_json::{Value, json};
use stado_sim::{Fault, Operation};

use super::fixture::Fixture;
use crate::support::{assert_contains, wait_until};

#[test]
fn manually_created_machines_with_our_prefix_are_never_released() {
    let fixture = Fixture::new();
    fixture.set("fleet.instance_prefix", "ci");
    fixture.set("machines.launch_grace", "0");
    let hand_made = ["ci-runner-01", "ci-jenkins", "ci-main"].map(|name| fixture.add_machine(name));
    fixture.add_machine("ci-a10-1700000000-1");
    wait_until("the orphan is reaped", || {
        fixture.stado.run(&["coordinator", "--once"]).success();
        fixture.billed().len() <= hand_made.len()
    });
    for flags in [&[][..], &["--any-mark", "--older-than", "0"], &["--mark", "main"]] {
        fixture.stado.run(&[&["instances", "release", "--all", "--yes"], flags].concat()).success();
    }
    assert_eq!(fixture.billed(), hand_made);
}

/// Returns once a machine is booting for b1.
fn rent_a_machine(fixture: &Fixture) {
    fixture.set("machines.idle_timeout", "0");
    fixture.submit("true");
    fixture.launched(0);
    let backup = fixture.stado.home().join("last-settings.json");
    wait_until("the machine is noted", || {
        let backup: Value = serde_json::from_slice(&fs::read(&backup).unwrap()).unwrap();
        backup["held"] == json!(["lambda"])
    });
}

#[test]
fn a_provider_removed_from_the_profile_is_still_reaped() {
    for coordinator_restarts in [false, true] {
        let fixture = Fixture::new();
        rent_a_machine(&fixture);
        fixture.vendor.inject_until_lifted(&[Operation::Release], Fault::Unreachable);
        if coordinator_restarts {
            fixture.kill_coordinator();
        }
        fixture.stado.write_profile(r#"{"coordinator": {"tick": "250ms"}}"#);
        fixture.stado.json(&["cancel", "b1"]);
        wait_until("status says what happened", || {
            fixture.stado.run(&["status"]).stdout.contains("lambda has dropped out of providers")
        });
        assert_contains(&fixture.stado.refusal(&["config", "validate"], ""), "dropped out");
        fixture.vendor.lift_faults();
        fixture.wait_until_nothing_is_billed();
    }
}

#[test]
fn a_coordinator_starts_under_the_last_settings_when_the_profile_is_empty() {
    let fixture = Fixture::new();
    fixture.set("machines.boot_timeout", "5s");
    rent_a_machine(&fixture);
    fixture.kill_coordinator();
    fixture.stado.write_profile("");
    let _coordinator = fixture.stado.spawn(&["coordinator"]);
    fixture.wait_until_nothing_is_billed();
}

#[test]
fn removing_a_provider_with_config_set_fences_it() {
    let fixture = Fixture::new();
    rent_a_machine(&fixture);
    let set = fixture.stado.run(&["config", "set", "providers", "local"]).success();
    assert_contains(&set.stderr, "cannot be released");
    let status_note = || fixture.stado.json(&["status"])["machines"][0]["trouble"].to_string();
    wait_until("the release is held back", || status_note().contains("PROVIDER_NOT_ENABLED"));
    assert_eq!(fixture.vendor.call_count(Operation::Release), 0);
}

#[test]
fn a_coordinator_whose_home_is_deleted_releases_its_machines_and_exits() {
    let fixture = Fixture::new();
    let coordinator = fixture.stado.spawn(&["coordinator"]);
    wait_until("it listens", || fixture.stado.home().join("stado.sock").exists());
    rent_a_machine(&fixture);
    // The second machine's launch is never answered, so only its name is known.
    let gate = stado_sim::Gate::default();
    fixture.vendor.inject(Operation::Launch, [Fault::HoldAnswer(gate)]);
    fixture.submit("true");
    wait_until("it is launched", || fixture.billed().len() == 2);

    // The coordinator may be writing a file at that moment.
    wait_until("the home is deleted", || fs::remove_dir_all(fixture.stado.home()).is_ok());
    let ended = coordinator.finish();
    assert_contains(&ended.stderr, "has released 2 of its 2 machines");
    assert_eq!((ended.code == Some(0), fixture.billed()), (false, vec![]));
}
