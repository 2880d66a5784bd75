//! `stado instances`: listing a shared account, and releasing machines manually.

use std::time::Duration;

use serde_json::{Value, json};
use stado_core::ErrorKind;
use stado_sim::{Fault, Operation};

use super::fixture::{BLOCKED_JOB, Fixture, MARK};
use crate::support::{assert_contains, wait_until};

/// The ids of the machines that were added to the account.
struct Account {
    orphan: String,
    foreign: String,
    unrelated: String,
}

fn shared_account(fixture: &Fixture) -> Account {
    let now = jiff::Timestamp::now().as_second();
    Account {
        orphan: fixture.add_machine(&format!("wisent-agent-a10-{now}-9-{MARK}")),
        foreign: fixture.add_machine("wisent-agent-a10-1700000000-1-z9z9"),
        unrelated: fixture.add_machine("notebook"),
    }
}

#[test]
fn list_distinguishes_our_machines_orphans_and_foreign_agents_and_omits_others() {
    let fixture = Fixture::new();
    fixture.submit("true");
    let ours = fixture.launched(0);
    let Account { orphan, foreign, unrelated } = shared_account(&fixture);
    let listed = fixture.stado.json(&["instances", "list"]);
    let row = |it: &Value| json!([it["id"], it["orphan"], it["foreign"], it["accel"]]);
    let accel = fixture.accelerator();
    assert_eq!(
        Value::from_iter(listed["instances"].as_array().unwrap().iter().map(row)),
        json!([
            [ours.id, false, null, accel],
            [orphan, true, null, accel],
            [foreign, false, "z9z9", accel],
        ])
    );
    let table = fixture.stado.run(&["instances", "list"]).success().stdout;
    assert_contains(&table, "nothing (orphan)");
    assert_contains(&table, "another deployment (z9z9)");

    assert_eq!(fixture.stado.json(&["instances", "show", &ours.name])["id"], ours.id);
    let hidden = fixture.stado.run(&["--json", "instances", "show", &unrelated]);
    assert_eq!(hidden.json()["error_code"], "not_found");
}

#[test]
fn release_needs_confirmation_and_all_covers_only_this_deployment() {
    let fixture = Fixture::new();
    let Account { orphan, foreign, unrelated } = shared_account(&fixture);
    assert_contains(&fixture.stado.refusal(&["instances", "release", "--all"], "y\n"), "--yes");
    let one_unknown = ["instances", "release", &orphan, &unrelated, "--yes"];
    assert_contains(&fixture.stado.refusal(&one_unknown, ""), &unrelated);
    assert_eq!(fixture.vendor.call_count(Operation::Release), 0);

    fixture.vendor.set_release_delay(Duration::from_secs(1));
    let released = fixture.stado.json(&["instances", "release", "--all", "--yes"]);
    assert_eq!(released["released"][0]["id"], orphan);
    assert_eq!(fixture.billed(), [&*foreign, &unrelated]);
    let shown = fixture.stado.json(&["instances", "show", &orphan]);
    assert_eq!(shown["state"], "released");
    assert_eq!(shown["record"]["release_reason"], "released by an operator");

    let twice = fixture.stado.run(&["instances", "release", &foreign, &foreign, "--yes"]).success();
    assert_eq!(
        (twice.stdout.as_str(), fixture.billed()),
        ("Released 1 machine.\n", vec![unrelated])
    );
}

#[test]
fn another_deployments_machines_are_released_by_mark_or_by_age() {
    let fixture = Fixture::new();
    fixture.submit("true");
    let ours = fixture.launched(0).id;
    let Account { orphan, foreign, unrelated } = shared_account(&fixture);
    let [old, young] = [1_700_000_000, jiff::Timestamp::now().as_second()]
        .map(|time| fixture.add_machine(&format!("wisent-agent-a10-{time}-2-y8y8")));
    let release = |flags: &str| {
        let words = ["instances", "release", "--yes"].into_iter().chain(flags.split(' '));
        fixture.stado.run(&Vec::from_iter(words))
    };
    for wrong in ["--all --any-mark", "--mark z9z9", "--all --mark z9", "x --older-than 1h"] {
        assert_eq!(release(wrong).code, Some(2), "{wrong}");
    }
    release("--all --mark Z9Z9 --provider lambda-labs").success();
    assert!(!fixture.billed().contains(&foreign));
    release("--all --any-mark --older-than 30d").success();
    assert_eq!(fixture.billed(), [&*ours, &orphan, &unrelated, &young], "{old} was the old one");
    release("--all --any-mark --older-than 0").success();
    assert!(fixture.billed().contains(&ours) && !fixture.billed().contains(&young));
    release(&format!("--all --mark {MARK}")).success();
    assert!(!fixture.billed().contains(&ours) && fixture.billed().contains(&unrelated));
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn list_reports_a_silent_agents_capacity_record_and_resources_does_not() {
    let Some(fixture) = Fixture::booting() else { return };
    let _run = fixture.start(BLOCKED_JOB);
    let expired = || fixture.stado.json(&["instances", "list"])["expired_capacity"].take();
    assert_eq!(expired(), json!([]));

    fixture.machine(0).cut_link().unwrap();
    wait_until("the record expires", || expired() != json!([]));
    let name = fixture.launched(0).name;
    let object = fixture.stado.home().join(format!("store/capacity/expired/{name}.json"));
    let published: Value = serde_json::from_slice(&std::fs::read(&object).unwrap()).unwrap();
    assert_eq!((&published["name"], &published), (&json!(name), &expired()[0]));
    assert!(published["capacity"]["gpus"][0]["memory_mib"].is_number(), "{published}");

    std::fs::remove_file(&object).unwrap();
    fixture.stado.json(&["resources", "show"]);
    assert!(!object.exists());
}

#[test]
fn an_unreadable_vendor_is_an_error_and_never_an_empty_fleet() {
    let fixture = Fixture::new();
    fixture.submit("true");
    let ours = fixture.launched(0);
    fixture.vendor.inject_until_lifted(&[Operation::List], Fault::Unreachable);
    let listed = fixture.stado.run(&["--json", "instances", "list"]);
    let document = listed.json();
    assert_eq!(listed.code, Some(69));
    assert_eq!(document["errors"][0]["provider"], fixture.descriptor.id);
    assert_eq!(document["instances"][0]["id"], ours.id);
    assert_eq!(document["instances"][0]["state"], "unknown");

    // Recorded machines can still be released, but there may be others.
    let released = fixture.stado.run(&["instances", "release", "--all", "--yes"]);
    assert_eq!((released.code, fixture.billed()), (Some(69), vec![]), "{released:?}");
}

#[test]
fn a_refused_release_is_retried_and_not_reported_as_done() {
    let fixture = Fixture::new();
    let orphan = fixture.add_orphan();
    fixture.vendor.inject_until_lifted(&[Operation::Release], Fault::Refuse(ErrorKind::NoCredit));
    let release = fixture.stado.run(&["instances", "release", &orphan, "--yes", "--timeout", "1s"]);
    assert_eq!(release.code, Some(69), "{release:?}");
    assert_contains(&release.stderr, "has not confirmed the release");
    assert_eq!(fixture.billed(), [orphan]);
    fixture.vendor.lift_faults();
    fixture.wait_until_nothing_is_billed();
}

#[test]
fn where_no_agent_boots_machines_are_all_listed_and_released_only_by_name() {
    let fixture = Fixture::of(&conformance::arkane::DIALECT, None);
    fixture.set("machines.launch_grace", "0");
    let [named_like_ours, other] =
        ["wisent-agent-a10-1700000000-9", "notebook"].map(|name| fixture.add_machine(name));
    fixture.stado.run(&["coordinator", "--once"]).success();
    assert_eq!(fixture.server.exchanges().len(), 0);

    let listed = fixture.stado.json(&["instances", "list"])["instances"].take();
    let flags = listed.as_array().unwrap().iter().map(|it| json!([it["orphan"], it["unmanaged"]]));
    assert_eq!(Value::from_iter(flags), json!([[false, true], [false, true]]));
    fixture.stado.run(&["instances", "release", "--all", "--yes"]).success();
    fixture.stado.run(&["instances", "release", &other, "--yes"]).success();
    assert_eq!(fixture.billed(), [named_like_ours]);
    assert_eq!(fixture.stado.json(&["status"])["providers"], json!([]));
}

#[test]
fn a_price_in_euros_is_shown_as_converted_at_the_set_rate() {
    let fixture = Fixture::of(&conformance::scaleway::DIALECT, None);
    fixture.set("scaleway.usd_per_eur", "2");
    fixture.submit("true");
    let shown =
        fixture.stado.run(&["instances", "show", &fixture.launched(0).name]).success().stdout;
    assert_contains(&shown, "converted from EUR");
    assert_contains(&shown, " at 2");
}
