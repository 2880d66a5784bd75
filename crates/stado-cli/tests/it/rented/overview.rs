//! The commands that only look: `overview` and `resources show`.

use std::fs;

use serde_json::{Value, json};
use stado_sim::{Fault, Operation};

use super::rig::{KEY, Rig};
use crate::support::{Stado, assert_contains};

fn counts(row: &Value) -> Value {
    json!([row["provider"], row["state"], row["instance_count"], row["orphan_count"]])
}

#[test]
fn the_overview_has_jobs_fleet_and_quota_and_shows_what_it_cannot_read_as_unknown() {
    let rig = Rig::new();
    rig.set("providers_disabled", "gcp");
    rig.stado.json(&["submit", "--vram", "24", "--array", "1-5", "--", "true"]);
    rig.launched(1);
    rig.waiting_for("b1", "quota");
    rig.plant_orphan();
    let overview = rig.stado.json(&["overview"]);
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
    assert_contains(&rig.stado.run(&["overview"]).success().stdout, "Jobs: 5 queued");

    rig.vendor.inject_until_lifted(&[Operation::List], Fault::Unreachable);
    fs::write(rig.overlay(), "{").unwrap();
    let blind = rig.stado.run(&["overview", "--json"]);
    let overview = blind.json();
    assert_eq!((blind.code, &overview["quota"]), (Some(69), &Value::Null));
    assert_eq!(counts(&overview["fleet"]["providers"][1]), json!(["lambda", "error", null, null]));
    assert_contains(&blind.stderr, "fix the quota overlay");
}

/// The census of a provider, which must leave every file as it was. SQLite's index of its log is
/// memory that readers share, and holds no data.
#[track_caller]
fn census_without_a_trace(stado: &Stado) -> Value {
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
fn a_census_writes_nothing_whatever_state_the_home_is_in() {
    let mut rig = Rig::new();
    rig.stado.keep_to_sqlite();
    assert_eq!(census_without_a_trace(&rig.stado), json!(["lambda", "ok", 0, 0]));

    rig.submit("true");
    rig.launched(0);
    rig.plant_orphan();
    rig.kill_coordinator();
    let log = rig.stado.home().join("stado.db-wal");
    assert!(log.exists());
    assert_eq!(census_without_a_trace(&rig.stado), json!(["lambda", "ok", 2, 1]));

    // The last to close the database folds the log into it.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let database = rig.stado.home().join("stado.db");
    runtime.block_on(async { stado_store::Store::open(&database).await.unwrap().close().await });
    assert!(!log.exists());
    assert_eq!(census_without_a_trace(&rig.stado), json!(["lambda", "ok", 2, 1]));

    let mut homeless = Stado::new();
    homeless.env("STADO_CONFIG", rig.stado.home().join("config.json"));
    homeless.env("STADO_CREDENTIALS_STORE", "env");
    homeless.env("LAMBDA_API_KEY", KEY);
    assert_eq!(census_without_a_trace(&homeless), json!(["lambda", "ok", 2, 2]));
    assert!(!homeless.home().exists());
}
