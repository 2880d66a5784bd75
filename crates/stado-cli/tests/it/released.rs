//! The homes that past releases wrote, in `fixtures/homes`. Every later release must open each with
//! all its data.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use sqlx::{Connection, SqliteConnection};

use crate::rented::fixture::Fixture;
use crate::support::{Stado, assert_contains, block_on, wait_until};

/// The output of these commands is kept beside the home. A later release may only add to it.
const REPORTS: [&str; 9] = [
    "status b1",
    "status b2",
    "cost --by job",
    "cost --by machine",
    "config get lambda.region",
    "config get budget.monthly",
    "credentials item ls",
    "fleet key ls",
    "token ls",
];
/// The files that are kept. The rest are locks, logs and the agent's temporary files.
const STORED: [&str; 7] =
    ["config.json", "stado.db", "stado.db-wal", "secrets.key", "store", "vault.age", "vault.key"];
const SWEEP: &str = r#"echo log $LR; echo $LR >"$STADO_OUTPUT_DIR/rate"; test $LR = 0.1"#;
/// A job whose first attempt saves a checkpoint and fails on a signal. Its second prints all that
/// it was given.
const RESUMABLE: &str = r#"step=$STADO_CHECKPOINT_DIR/step; trap 'exit 1' USR1
    [ -e "$step" ] || { echo checkpoint >"$step"; echo $$; while sleep 0.1; do :; done; }
    { cat "$step" code "$STADO_INPUT_DIR/data"; echo "$SEALED $STORED"; } >"$STADO_OUTPUT_DIR/all""#;

#[test]
fn the_home_of_each_release_opens_with_all_its_data() {
    let releases = fs::read_dir(homes()).unwrap().map(|entry| entry.unwrap().path());
    let releases: Vec<_> = releases.filter(|path| path.is_dir()).collect();
    assert!(releases.contains(&homes().join("0.1.0")));
    releases.iter().for_each(|kept| assert_opens_whole(kept));
}

/// With `STADO_TEST_KEEP_HOME` set, the home is saved as this version's fixture.
#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn a_newly_written_home_opens_with_all_its_data() {
    let Some(mut fixture) = Fixture::booting() else { return };
    rent_for_a_sweep(&fixture);
    leave_a_job_half_done(&mut fixture.stado);

    let scratch = tempfile::tempdir().unwrap();
    let kept = match std::env::var_os("STADO_TEST_KEEP_HOME") {
        Some(_) => homes().join(env!("CARGO_PKG_VERSION")),
        None => scratch.path().join("kept"),
    };
    fs::create_dir(&kept).expect("a released home is never written again");
    fs::write(kept.join("reports.json"), format!("{:#}\n", reports(&fixture.stado))).unwrap();
    copy_stored(&fixture.stado.home(), &kept.join("home"));
    assert_opens_whole(&kept);
}

/// Release 0.1.0 stored `--env` values as they were, with its own thread count among them.
#[test]
fn a_batch_with_unsealed_variables_can_be_run_again() {
    let mut stado = Stado::new();
    stado.force_sqlite();
    stado.env("WC_PROVIDERS", "local");
    let line = "echo $OMP_NUM_THREADS $A $HF_TOKEN";
    stado.json(&["run", "--grid=OMP_NUM_THREADS=1,2", "--", line]);
    stado.json(&["coordinator", "stop"]);
    let url = format!("sqlite://{}", stado.home().join("stado.db").display());
    let store_as_released = r#"UPDATE batches SET spec = json_set(
        json_remove(spec, '$.shares_cores'), '$.env',
        json('{"OMP_NUM_THREADS": "1", "A": "kept", "HF_TOKEN": "hf_0fTheRelease"}'))"#;
    block_on(async {
        let mut database = SqliteConnection::connect(&url).await.unwrap();
        sqlx::raw_sql(store_as_released).execute(&mut database).await.unwrap();
        database.close().await.unwrap();
    });

    stado.json(&["rerun", "b1"]);
    stado.json(&["wait", "b2"]);
    assert_eq!(stado.run(&["logs", "b2.2"]).success().stdout, "2 kept [redacted]\n");
}

fn rent_for_a_sweep(fixture: &Fixture) {
    fixture.set("budget.monthly", "50");
    let run =
        ["run", "--vram", "24", "--rm", "--parallel", "1", "--grid", "LR=0.1,0.2", "--", SWEEP];
    assert_eq!(fixture.stado.spawn(&run).finish().code, Some(1));
    fixture.stado.json(&["coordinator", "stop"]);
    // Whoever opens the home later has no simulator, and must not call a vendor.
    fixture.set("providers", "local");
    fixture.set("providers_disabled", "lambda");
    for setting in ["coordinator.public_url", "coordinator.listen", "lambda.endpoint"] {
        fixture.stado.json(&["config", "unset", setting]);
    }
}

fn leave_a_job_half_done(stado: &mut Stado) {
    let put = ["credentials", "item", "put", "--role", "hub", "--type", "api-key"];
    stado.run_with_input(&put, r#"{"token": "from-the-vault"}"#).success();
    stado.json(&["config", "set", "agent.skarbiec.roles", "hub"]);
    stado.json(&["config", "set", "agent.skarbiec.secret_fields", "hub#token"]);
    stado.json(&["fleet", "key", "generate", "rack"]);
    stado.json(&["token", "create", "robot", "--daily-budget", "5"]);
    for file in ["code", "data"] {
        fs::write(stado.working_folder().join(file), format!("{file}\n")).unwrap();
    }
    stado.env("SEALED", "from-the-shell");
    let secrets = ["--secret", "SEALED", "--secret", "STORED=hub#token"];
    let rest = ["--input", "data=data", "--retries", "1", "--", RESUMABLE];
    stado.json(&[&["submit"][..], &secrets, &rest].concat());

    let mut first_attempt = None;
    wait_until("the job prints its id", || {
        first_attempt = stado.run(&["logs", "b2.0"]).stdout.trim().parse().ok();
        first_attempt.is_some()
    });
    stado.json(&["queue", "pause"]);
    kill_process(first_attempt.and_then(Pid::from_raw).unwrap(), Signal::USR1).unwrap();
    wait_until("it is requeued", || stado.json(&["status", "b2"])["counts"]["queued"] == 1);
    stado.json(&["coordinator", "stop"]);
}

fn assert_opens_whole(kept: &Path) {
    let mut stado = Stado::new();
    stado.force_sqlite();
    copy_stored(&kept.join("home"), &stado.home());
    // Git keeps no modes.
    assert!(
        Command::new("chmod").args(["-R", "go="]).arg(stado.home()).status().unwrap().success()
    );
    let then: Value =
        serde_json::from_slice(&fs::read(kept.join("reports.json")).unwrap()).unwrap();
    assert_includes(&reports(&stado), &then, "");
    let overlay = stado.json(&["quota", "set", "lambda", "nvidia-a10", "--reserved", "1"]);
    assert_contains(&overlay.to_string(), r#""total":2"#);

    let read = |path: &str| fs::read_to_string(stado.working_folder().join(path)).unwrap();
    assert_eq!(stado.run(&["logs", "b1.2"]).success().stdout, "log 0.2\n");
    stado.json(&["results", "b1.2", "failed"]);
    assert_eq!(read("failed/rate"), "0.2\n");

    stado.json(&["queue", "resume"]);
    stado.spawn(&["wait", "b2"]).finish().success();
    stado.json(&["results", "b2.0", "resumed"]);
    assert_eq!(read("resumed/all"), "checkpoint\ncode\ndata\nfrom-the-shell from-the-vault\n");
    assert_eq!(stado.json(&["submit", "--", "true"])["batch"], "b3");
}

fn reports(stado: &Stado) -> Value {
    let report = |line: &str| {
        let mut report = stado.json(&Vec::from_iter(line.split(' ')));
        // Spend covers the last day and month, so it decreases over time.
        report.as_object_mut().unwrap().remove("spend");
        if let Some(Value::Object(checkpoint)) = report.pointer_mut("/jobs/0/checkpoint") {
            checkpoint.remove("age_seconds");
        }
        report
    };
    Value::from_iter(REPORTS.map(|line| (line, report(line))))
}

#[track_caller]
fn assert_includes(now: &Value, then: &Value, place: &str) {
    match then {
        Value::Object(fields) => fields
            .iter()
            .for_each(|(name, then)| assert_includes(&now[name], then, &format!("{place}/{name}"))),
        Value::Array(items) => {
            assert_eq!(json!(now.as_array().map(Vec::len)), items.len(), "{place}");
            let each = items.iter().enumerate();
            each.for_each(|(at, then)| assert_includes(&now[at], then, &format!("{place}/{at}")));
        }
        _ => assert_eq!(now, then, "{place}"),
    }
}

fn copy_stored(from: &Path, to: &Path) {
    fs::create_dir(to).unwrap();
    let present = STORED.iter().map(|name| from.join(name)).filter(|path| path.exists());
    assert!(Command::new("cp").arg("-R").args(present).arg(to).status().unwrap().success());
}

fn homes() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/homes")
}
