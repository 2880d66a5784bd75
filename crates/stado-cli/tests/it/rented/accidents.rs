//! Hand-made machines, a profile that is overwritten, and a home that is deleted.

use std::fs;

use serde_json::{Value, json};
use stado_sim::{Fault, Operation};

use super::rig::Rig;
use crate::support::{assert_contains, wait_until};

#[test]
fn hand_made_machines_with_our_prefix_are_never_released() {
    let rig = Rig::new();
    rig.set("fleet.instance_prefix", "ci");
    rig.set("machines.launch_grace", "0");
    let hand_made = ["ci-runner-01", "ci-jenkins", "ci-main"].map(|name| rig.plant(name));
    rig.plant("ci-a10-1700000000-1");
    wait_until("the orphan is reaped", || {
        rig.stado.run(&["coordinator", "--once"]).success();
        rig.billed().len() <= hand_made.len()
    });
    for flags in [&[][..], &["--any-mark", "--older-than", "0"], &["--mark", "main"]] {
        rig.stado.run(&[&["instances", "release", "--all", "--yes"], flags].concat()).success();
    }
    assert_eq!(rig.billed(), hand_made);
}

/// Returns once a machine is booting for b1.
fn rent_a_machine(rig: &Rig) {
    rig.set("machines.idle_timeout", "0");
    rig.submit("true");
    rig.launched(0);
    let backup = rig.stado.home().join("last-settings.json");
    wait_until("the machine is noted", || {
        let backup: Value = serde_json::from_slice(&fs::read(&backup).unwrap()).unwrap();
        backup["held"] == json!(["lambda"])
    });
}

#[test]
fn a_provider_that_drops_out_of_the_profile_is_still_reaped() {
    for coordinator_restarts in [false, true] {
        let rig = Rig::new();
        rent_a_machine(&rig);
        rig.vendor.inject_until_lifted(&[Operation::Release], Fault::Unreachable);
        if coordinator_restarts {
            rig.kill_coordinator();
        }
        rig.stado.write_profile(r#"{"coordinator": {"tick": "250ms"}}"#);
        rig.stado.json(&["cancel", "b1"]);
        wait_until("status says what happened", || {
            rig.stado.run(&["status"]).stdout.contains("lambda has dropped out of providers")
        });
        assert_contains(&rig.stado.refusal(&["config", "validate"], ""), "dropped out");
        rig.vendor.lift_faults();
        rig.wait_until_nothing_is_billed();
    }
}

#[test]
fn a_coordinator_starts_under_the_last_settings_when_the_profile_is_empty() {
    let rig = Rig::new();
    rig.set("machines.boot_timeout", "5s");
    rent_a_machine(&rig);
    rig.kill_coordinator();
    rig.stado.write_profile("");
    let _coordinator = rig.stado.spawn(&["coordinator"]);
    rig.wait_until_nothing_is_billed();
}

#[test]
fn removing_a_provider_with_config_set_fences_it() {
    let rig = Rig::new();
    rent_a_machine(&rig);
    let set = rig.stado.run(&["config", "set", "providers", "local"]).success();
    assert_contains(&set.stderr, "cannot be released");
    let trouble = || rig.stado.json(&["status"])["machines"][0]["trouble"].to_string();
    wait_until("the release is held back", || trouble().contains("PROVIDER_NOT_ENABLED"));
    assert_eq!(rig.vendor.call_count(Operation::Release), 0);
}

#[test]
fn a_coordinator_whose_home_is_deleted_releases_its_machines_and_exits() {
    let rig = Rig::new();
    let coordinator = rig.stado.spawn(&["coordinator"]);
    wait_until("it listens", || rig.stado.home().join("stado.sock").exists());
    rent_a_machine(&rig);
    // The second machine's launch is never answered, so only its name is known.
    let gate = stado_sim::Gate::default();
    rig.vendor.inject(Operation::Launch, [Fault::HoldAnswer(gate)]);
    rig.submit("true");
    wait_until("it is launched", || rig.billed().len() == 2);

    // The coordinator may be writing a file at that moment.
    wait_until("the home is deleted", || fs::remove_dir_all(rig.stado.home()).is_ok());
    let ended = coordinator.finish();
    assert_contains(&ended.stderr, "has released 2 of its 2 machines");
    assert_eq!((ended.code == Some(0), rig.billed()), (false, vec![]));
}
