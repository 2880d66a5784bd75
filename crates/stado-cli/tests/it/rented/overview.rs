//! The read-only commands `overview` and `resources show`.

use std::fs;

use serde_json::{Value, json};
use stado_sim::{Fault, Operation};

use super::fixture::{Fixture, KEY};
use crate::support::{Stado, assert_contains};

fn counts(row: &Value) -> Value {
    json!([row["provider"], row["state"], row["instance_count"], row["orphan_count"]])
}

#[test]
fn the_overview_has_jobs_fleet_and_quota_and_shows_what_it_cannot_read_as_unknown() {
    let fixture = Fixture::new();
    fixture.set("providers_disabled", "gcp");
    fixture.stado.json(&["submit", "--vram", "24", "--array", "1-5", "--", "true"]);
    fixture.launched(1);
    fixture.waiting_for("b1", "quota");
    fixture.add_orphan();
    let overview = fixture.stado.json(&["overview"]);
    assert_eq!(overview["jobs"]["counts"]["queued"], 5);
    assert_eq!(overview["coordinator_running"], true);
    assert_contains(overview["jobs"]["waiting"][0]["reason"].as_str().unwrap(), "quota");
    let rows = overview["fleet"]["providers"].as_array().unwrap().iter().map(counts);
    let expected = json!([["gcp", "blocked", null, null], ["lambda", "ok", 3, 1]]);
    assert_eq!(Value::from_iter(rows), expected);
    assert_eq!(
        json!([overview["quota"][0]["used"], overview["quota"][0]["available"]]),
        json!([2, 0])
    );
    assert_contains(&fixture.stado.run(&["overview"]).success().stdout, "Jobs: 5 queued");

    fixture.vendor.inject_until_lifted(&[Operation::List], Fault::Unreachable);
    fs::write(fixture.overlay(), "{").unwrap();
    let blind = fixture.stado.run(&["overview", "--json"]);
    let overview = blind.json();
    assert_eq!((blind.code, &overview["quota"]), (Some(69), &Value::Null));
    assert_eq!(counts(&overview["fleet"]["providers"][1]), json!(["lambda", "error", null, null]));
    assert_contains(&blind.stderr, "fix the quota overlay");
}

/// Runs `resources show` for a provider, and checks that no file changed. SQLite's shared-memory
/// index is ignored, because it holds no data.
#[track_caller]
fn read_only_resources(stado: &Stado) -> Value {
    let files = || {
        let mut files = stado.files();
        files.entry(stado.home().join("stado.db-shm")).and_modify(|bytes| *bytes = None);
        files
    };
    let before = files();
    let census = stado.json(&["resources", "show"]);
    assert!(files() == before, "{:?} became {:?}", before.keys(), files().keys());
    counts(&census["compute"]["providers"][0])
}

#[test]
fn resources_writes_nothing_whatever_state_the_home_is_in() {
    let mut fixture = Fixture::new();
    fixture.stado.force_sqlite();
    assert_eq!(read_only_resources(&fixture.stado), json!(["lambda", "ok", 0, 0]));

    fixture.submit("true");
    fixture.launched(0);
    fixture.add_orphan();
    fixture.kill_coordinator();
    let log = fixture.stado.home().join("stado.db-wal");
    assert!(log.exists());
    assert_eq!(read_only_resources(&fixture.stado), json!(["lambda", "ok", 2, 1]));

    // The last connection to close merges the write-ahead log into the database.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let database = fixture.stado.home().join("stado.db");
    runtime.block_on(async { stado_store::Store::open(&database).await.unwrap().close().await });
    assert!(!log.exists());
    assert_eq!(read_only_resources(&fixture.stado), json!(["lambda", "ok", 2, 1]));

    let mut homeless = Stado::new();
    homeless.env("STADO_CONFIG", fixture.stado.home().join("config.json"));
    homeless.env("STADO_CREDENTIALS_STORE", "env");
    homeless.env("LAMBDA_API_KEY", KEY);
    assert_eq!(read_only_resources(&homeless), json!(["lambda", "ok", 2, 2]));
    assert!(!homeless.home().exists());
}
