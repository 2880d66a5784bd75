//! The operator's view of a shared account, and releases by hand.

use std::time::Duration;

use serde_json::{Value, json};
use stado_core::ErrorKind;
use stado_sim::{Fault, Operation};

use super::rig::{HELD_JOB, MARK, Rig};
use crate::support::{assert_contains, wait_until};

/// The ids of the machines that were planted in the account.
struct Account {
    orphan: String,
    foreign: String,
    unrelated: String,
}

fn shared_account(rig: &Rig) -> Account {
    let now = jiff::Timestamp::now().as_second();
    Account {
        orphan: rig.plant(&format!("wisent-agent-a10-{now}-9-{MARK}")),
        foreign: rig.plant("wisent-agent-a10-1700000000-1-z9z9"),
        unrelated: rig.plant("notebook"),
    }
}

#[test]
fn a_list_tells_ours_from_orphans_and_foreign_agents_and_leaves_out_the_rest() {
    let rig = Rig::new();
    rig.submit("true");
    let ours = rig.launched(0);
    let Account { orphan, foreign, unrelated } = shared_account(&rig);
    let listed = rig.stado.json(&["instances", "list"]);
    let row = |it: &Value| json!([it["id"], it["orphan"], it["foreign"], it["accel"]]);
    let accel = rig.accelerator();
    assert_eq!(
        Value::from_iter(listed["instances"].as_array().unwrap().iter().map(row)),
        json!([
            [ours.id, false, null, accel],
            [orphan, true, null, accel],
            [foreign, false, "z9z9", accel],
        ])
    );
    let table = rig.stado.run(&["instances", "list"]).success().stdout;
    assert_contains(&table, "nothing (orphan)");
    assert_contains(&table, "another deployment (z9z9)");

    assert_eq!(rig.stado.json(&["instances", "show", &ours.name])["id"], ours.id);
    let hidden = rig.stado.run(&["--json", "instances", "show", &unrelated]);
    assert_eq!(hidden.json()["error_code"], "not_found");
}

#[test]
fn a_release_needs_consent_and_all_means_this_deployments() {
    let rig = Rig::new();
    let Account { orphan, foreign, unrelated } = shared_account(&rig);
    assert_contains(&rig.stado.refusal(&["instances", "release", "--all"], "y\n"), "--yes");
    let one_unknown = ["instances", "release", &orphan, &unrelated, "--yes"];
    assert_contains(&rig.stado.refusal(&one_unknown, ""), &unrelated);
    assert_eq!(rig.vendor.call_count(Operation::Release), 0);

    rig.vendor.set_release_delay(Duration::from_secs(1));
    let released = rig.stado.json(&["instances", "release", "--all", "--yes"]);
    assert_eq!(released["released"][0]["id"], orphan);
    assert_eq!(rig.billed(), [&*foreign, &unrelated]);
    let shown = rig.stado.json(&["instances", "show", &orphan]);
    assert_eq!(shown["state"], "released");
    assert_eq!(shown["record"]["release_reason"], "released by an operator");

    let twice = rig.stado.run(&["instances", "release", &foreign, &foreign, "--yes"]).success();
    assert_eq!((twice.stdout.as_str(), rig.billed()), ("Released 1 machine.\n", vec![unrelated]));
}

#[test]
fn another_deployment_s_machines_are_released_by_mark_or_by_age() {
    let rig = Rig::new();
    rig.submit("true");
    let ours = rig.launched(0).id;
    let Account { orphan, foreign, unrelated } = shared_account(&rig);
    let [old, young] = [1_700_000_000, jiff::Timestamp::now().as_second()]
        .map(|time| rig.plant(&format!("wisent-agent-a10-{time}-2-y8y8")));
    let release = |flags: &str| {
        let words = ["instances", "release", "--yes"].into_iter().chain(flags.split(' '));
        rig.stado.run(&Vec::from_iter(words))
    };
    for wrong in ["--all --any-mark", "--mark z9z9", "--all --mark z9", "x --older-than 1h"] {
        assert_eq!(release(wrong).code, Some(2), "{wrong}");
    }
    release("--all --mark Z9Z9 --provider lambda-labs").success();
    assert!(!rig.billed().contains(&foreign));
    release("--all --any-mark --older-than 30d").success();
    assert_eq!(rig.billed(), [&*ours, &orphan, &unrelated, &young], "{old} was the old one");
    release("--all --any-mark --older-than 0").success();
    assert!(rig.billed().contains(&ours) && !rig.billed().contains(&young));
    release(&format!("--all --mark {MARK}")).success();
    assert!(!rig.billed().contains(&ours) && rig.billed().contains(&unrelated));
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn a_list_publishes_the_capacity_record_of_a_silent_agent_and_a_census_does_not() {
    let Some(rig) = Rig::booting() else { return };
    let _run = rig.start(HELD_JOB);
    let expired = || rig.stado.json(&["instances", "list"])["expired_capacity"].take();
    assert_eq!(expired(), json!([]));

    rig.machine(0).cut_link().unwrap();
    wait_until("the record expires", || expired() != json!([]));
    let name = rig.launched(0).name;
    let object = rig.stado.home().join(format!("store/capacity/expired/{name}.json"));
    let published: Value = serde_json::from_slice(&std::fs::read(&object).unwrap()).unwrap();
    assert_eq!((&published["name"], &published), (&json!(name), &expired()[0]));
    assert!(published["capacity"]["gpus"][0]["memory_mib"].is_number(), "{published}");

    std::fs::remove_file(&object).unwrap();
    rig.stado.json(&["resources", "show"]);
    assert!(!object.exists());
}

#[test]
fn an_unreadable_vendor_is_an_error_and_never_an_empty_fleet() {
    let rig = Rig::new();
    rig.submit("true");
    let ours = rig.launched(0);
    rig.vendor.inject_until_lifted(&[Operation::List], Fault::Unreachable);
    let listed = rig.stado.run(&["--json", "instances", "list"]);
    let document = listed.json();
    assert_eq!(listed.code, Some(69));
    assert_eq!(document["errors"][0]["provider"], rig.descriptor.id);
    assert_eq!(document["instances"][0]["id"], ours.id);
    assert_eq!(document["instances"][0]["state"], "unknown");

    // What is on record can still be released, but that may not be all.
    let released = rig.stado.run(&["instances", "release", "--all", "--yes"]);
    assert_eq!((released.code, rig.billed()), (Some(69), vec![]), "{released:?}");
}

#[test]
fn a_release_that_the_vendor_refuses_is_not_reported_done_and_is_tried_until_it_works() {
    let rig = Rig::new();
    let orphan = rig.plant_orphan();
    rig.vendor.inject_until_lifted(&[Operation::Release], Fault::Refuse(ErrorKind::NoCredit));
    let release = rig.stado.run(&["instances", "release", &orphan, "--yes", "--timeout", "1s"]);
    assert_eq!(release.code, Some(69), "{release:?}");
    assert_contains(&release.stderr, "has not confirmed the release");
    assert_eq!(rig.billed(), [orphan]);
    rig.vendor.lift_faults();
    rig.wait_until_nothing_is_billed();
}

#[test]
fn where_no_agent_boots_machines_are_all_listed_and_released_only_by_name() {
    let rig = Rig::of(&conformance::arkane::DIALECT, None);
    rig.set("machines.launch_grace", "0");
    let [named_like_ours, other] =
        ["wisent-agent-a10-1700000000-9", "notebook"].map(|name| rig.plant(name));
    rig.stado.run(&["coordinator", "--once"]).success();
    assert_eq!(rig.server.exchanges().len(), 0);

    let listed = rig.stado.json(&["instances", "list"])["instances"].take();
    let flags = listed.as_array().unwrap().iter().map(|it| json!([it["orphan"], it["unmanaged"]]));
    assert_eq!(Value::from_iter(flags), json!([[false, true], [false, true]]));
    rig.stado.run(&["instances", "release", "--all", "--yes"]).success();
    rig.stado.run(&["instances", "release", &other, "--yes"]).success();
    assert_eq!(rig.billed(), [named_like_ours]);
    assert_eq!(rig.stado.json(&["status"])["providers"], json!([]));
}

#[test]
fn a_price_in_euros_is_shown_as_converted_at_the_set_rate() {
    let rig = Rig::of(&conformance::scaleway::DIALECT, None);
    rig.set("scaleway.usd_per_eur", "2");
    rig.submit("true");
    let shown = rig.stado.run(&["instances", "show", &rig.launched(0).name]).success().stdout;
    assert_contains(&shown, "converted from EUR");
    assert_contains(&shown, " at 2");
}
