//! Vendors' credentials, read from Skarbiec.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use conformance::skarbiec::{Health, Skarbiec, TOKEN};
use serde_json::json;

use super::{assert_lacks, skarbiec_for, store_and_grant, words};
use crate::rented::fixture::{Fixture, KEY, MARK};
use crate::support::{assert_contains, wait_until};

const ROLE: &str = "cloud-lambda";
const MISSING: &str = "Lambda Cloud: no live Skarbiec item tagged stado:role:cloud-lambda carries \
    a non-empty field api_key; store the Lambda Cloud credential with stado credentials item put \
    --host <vault host> --role cloud-lambda --type api-key and the JSON object on standard input";

/// The built-in vault has a valid key throughout, and is never used as a fallback.
fn fixture() -> (Fixture, Skarbiec) {
    let fixture = Fixture::new();
    let skarbiec = skarbiec_for(&fixture.stado);
    (fixture, skarbiec)
}

#[track_caller]
fn list_error(fixture: &Fixture) -> String {
    let listed = fixture.stado.run(&words("--json instances list"));
    assert_ne!(listed.code, Some(0), "{listed:?}");
    assert_lacks("the error", listed.stdout.as_bytes(), TOKEN);
    listed.json()["errors"][0]["error"].as_str().unwrap().to_owned()
}

#[test]
fn a_running_coordinator_handles_a_missing_a_refused_and_a_rotated_key() {
    let (fixture, skarbiec) = fixture();
    let or_no_grant = "; if it is stored already, add read:role:cloud-lambda#api_key to the grant \
                       of the consumer stado-control-plane";
    assert_eq!(list_error(&fixture), format!("{MISSING}{or_no_grant}"));
    let batch = fixture.submit("true");
    fixture.waiting_for(&batch, MISSING);
    let coordinator = fixture.stado.coordinator_pid();
    store_and_grant(&skarbiec, ROLE, "api_key", " ");
    assert_contains(&list_error(&fixture), MISSING);
    assert_eq!(fixture.server.exchanges().len(), 0);

    store_and_grant(&skarbiec, ROLE, "api_key", "a-key-that-was-revoked");
    let refused = "the credential in Skarbiec role cloud-lambda was refused (HTTP 401): ";
    let error = list_error(&fixture);
    assert!(error.starts_with(&format!("Lambda Cloud: list instances: {refused}")), "{error}");
    fixture.waiting_for(&batch, refused);

    store_and_grant(&skarbiec, ROLE, "api_key", KEY);
    fixture.launched(0);
    assert_eq!(fixture.stado.coordinator_pid(), coordinator);
}

#[test]
fn a_grant_by_id_works_and_each_problem_with_an_item_is_reported() {
    let (fixture, skarbiec) = fixture();
    skarbiec.store("0a1b", &[ROLE], &json!({"api_user": "me"})).unwrap();
    assert_contains(&list_error(&fixture), MISSING);
    skarbiec.grant("0a1b#api_user");
    assert_contains(&list_error(&fixture), "(HTTP 403); add read:0a1b#api_key to its grant");
    skarbiec.grant("0a1b#api_key");
    assert_contains(&list_error(&fixture), "hangs up when asked for a granted field that the item");
    skarbiec.store("0a1b", &[ROLE], &json!({"api_key": KEY})).unwrap();
    fixture.stado.json(&words("instances list"));
    let item = json!({"role": ROLE, "type": "bundle", "fields": []});
    assert_eq!(fixture.stado.json(&words("credentials item ls")), json!({"items": [item]}));

    skarbiec.trash("0a1b");
    assert_contains(&list_error(&fixture), MISSING);
    store_and_grant(&skarbiec, ROLE, "api_key", KEY);
    assert_contains(
        &list_error(&fixture),
        "2 live Skarbiec items are tagged stado:role:cloud-lambda",
    );
}

#[test]
fn a_cloud_is_found_by_item_name_and_extra_fields_must_be_in_a_bundle() {
    let aws = Fixture::of(&conformance::aws::DIALECT, None);
    let skarbiec = skarbiec_for(&aws.stado);
    skarbiec.store("stado-aws", &[], &(aws.dialect.credential)(KEY)).unwrap();
    skarbiec.grant("stado-aws#access_key_id");
    skarbiec.grant("stado-aws#secret_access_key");
    aws.stado.json(&words("instances list"));

    let crusoe = Fixture::of(&conformance::crusoe::DIALECT, None);
    let _skarbiec = skarbiec_for(&crusoe.stado);
    assert_contains(&list_error(&crusoe), "--host <vault host> --role cloud-crusoe --type bundle");
}

#[test]
fn a_vault_that_cannot_be_read_is_neither_a_missing_key_nor_an_empty_fleet() {
    let (fixture, skarbiec) = fixture();
    store_and_grant(&skarbiec, ROLE, "api_key", KEY);
    let elsewhere = Skarbiec::start().unwrap();
    for (health, part) in [
        (Health::Overloaded, "list items: HTTP 503: skarbiec request capacity exhausted"),
        (Health::Expired, "is unknown or has expired"),
        (Health::Redirecting(elsewhere.url()), "a redirect is not followed"),
    ] {
        skarbiec.set_health(health);
        let row = fixture.stado.run(&words("--json resources show")).json();
        let row = &row["compute"]["providers"][0];
        assert_eq!((&row["state"], &row["instance_count"]), (&json!("error"), &json!(null)));
        assert_contains(row["error"].as_str().unwrap(), part);
        assert_lacks("the error", row.to_string().as_bytes(), TOKEN);
    }
    assert_eq!((elsewhere.requests(), fixture.server.exchanges().len()), (0, 0));
}

#[test]
fn the_token_file_is_private_and_reads_the_same_when_saved_on_windows() {
    let (fixture, skarbiec) = fixture();
    let file = skarbiec.token_file();
    let ls = words("credentials item ls");
    fs::write(&file, format!("\u{feff}{TOKEN}\r\n")).unwrap();
    fixture.stado.json(&ls);
    fs::set_permissions(&file, Permissions::from_mode(0o640)).unwrap();
    assert_contains(&fixture.stado.refusal(&ls, ""), &format!("`chmod 600 {}`", file.display()));
    fs::remove_file(&file).unwrap();
    assert_contains(&fixture.stado.refusal(&ls, ""), "save the token of the Skarbiec consumer");
    assert_eq!(skarbiec.requests(), 1);
}

#[test]
fn reaping_and_requests_continue_while_skarbiec_hangs_or_the_grant_has_expired() {
    let (fixture, skarbiec) = fixture();
    store_and_grant(&skarbiec, ROLE, "api_key", KEY);
    fixture.set("machines.launch_grace", "0s");
    let _coordinator = fixture.stado.spawn(&["coordinator"]);
    wait_until("the vendor is called", || !fixture.server.exchanges().is_empty());
    let reap_an_orphan = |number| {
        fixture.add_machine(&format!("wisent-agent-a10-1700000000-{number}-{MARK}"));
        fixture.wait_until_nothing_is_billed();
    };

    skarbiec.set_health(Health::Hanging);
    wait_until("a read hangs", || skarbiec.holds_a_request());
    reap_an_orphan(1);
    let batch = fixture.submit("true");
    fixture.launched(1);
    fixture.stado.json(&["cancel", &batch]);

    skarbiec.set_health(Health::Expired);
    wait_until("the status tells of the grant", || {
        fixture.stado.json(&["status"])["providers"].to_string().contains("has expired")
    });
    let name = fixture.vendor.history().remove(1).name;
    let refused = fixture.stado.run(&words("submit --vram 24 -- true"));
    assert_contains(&refused.stderr, "has expired");
    assert_eq!(refused.code, Some(1));
    fixture.set("machines.idle_timeout", "0s");
    reap_an_orphan(2);
    assert!(fixture.vendor.machines().iter().all(|machine| machine.name != name));
}

#[test]
fn a_coordinator_that_starts_during_an_outage_takes_jobs_and_rents_once_it_is_over() {
    let (fixture, skarbiec) = fixture();
    store_and_grant(&skarbiec, ROLE, "api_key", KEY);
    skarbiec.set_health(Health::Hanging);
    let batch = fixture.submit("true");
    fixture.waiting_for(&batch, "not answer");
    skarbiec.set_health(Health::Up);
    fixture.launched(0);
}
