//! Fetching checkpoints, and running jobs again.

use std::fs;
use std::path::PathBuf;

use serde_json::json;
use stado_client::{Client, routes};
use stado_model::{Command, JobSpec};

use super::sweeps::columns;
use super::{gate, job, local, logs, open_gate, read, shared, wait_for_log, write};
use crate::support::{Stado, assert_contains, block_on, wait_until};

/// Adds the job's batch to its checkpoint, and prints that.
const ADD_BATCH: &str = r#"cd "$STADO_CHECKPOINT_DIR"; printf "${STADO_JOB_ID%.*}." >>trail
    echo "$STADO_INDEX: $(cat trail)""#;

#[track_caller]
fn wait_for_checkpoint(stado: &Stado, id: &str) {
    wait_until("a checkpoint is saved", || job(stado, id)["checkpoint"].is_object());
}

/// Returns the warnings of the rerun, and the log of the new batch.
#[track_caller]
fn rerun(stado: &Stado, args: &[&str]) -> (String, String) {
    let queued = stado.run(&[&["rerun"], args].concat()).success();
    let batch = queued.stdout.trim();
    stado.spawn(&["wait", batch]).finish();
    let log = logs(stado, batch);
    let own_lines = log.split_inclusive('\n').filter(|line| !line.starts_with("stado: "));
    (queued.stderr, own_lines.collect())
}

fn stored_checkpoints(stado: &Stado, batch: &str) -> PathBuf {
    let mut namespaces = fs::read_dir(stado.home().join("store/checkpoints")).unwrap();
    namespaces.next().unwrap().unwrap().path().join(batch)
}

#[test]
fn a_model_saved_only_as_a_checkpoint_is_returned_after_success() {
    let stado = local();
    stado.run(&["run", "--", "echo weights >$STADO_CHECKPOINT_DIR/model"]).success();
    assert_eq!(read(&stado, "stado-results/b1/checkpoint/model"), "weights\n");
    stado.run(&["results", "b1", "again", "--checkpoint"]).success();
    assert_eq!(read(&stado, "again/checkpoint/model"), "weights\n");
}

#[test]
fn an_unchanged_script_resumes_from_its_own_folder() {
    let stado = local();
    let line = "mkdir -p runs/ckpt; printf x >>runs/ckpt/steps; [ $(cat runs/ckpt/steps) = xx ]";
    assert_eq!(stado.run(&["run", "--checkpoint", "./runs/ckpt/", "--", line]).code, Some(1));
    assert_eq!(read(&stado, "stado-results/b1/runs/ckpt/steps"), "x");
    rerun(&stado, &["b1", "--resume"]);
    assert_eq!(stado.json(&["results", "b2"])["dir"], "stado-results/b2");
    assert_eq!(read(&stado, "stado-results/b2/runs/ckpt/steps"), "xx");
}

#[test]
fn a_job_that_timed_out_gives_its_checkpoint_and_resumes_with_more_time() {
    let stado = local();
    let line = r#"cd "$STADO_CHECKPOINT_DIR"; [ -e step ] || { echo 41 >step; exec sleep 600; }
        sleep 4; echo "from $(cat step)""#;
    assert_eq!(stado.run(&["run", "--timeout", "3s", "--", line]).code, Some(124));
    let fetched = stado.json(&["results", "b1", "saved", "--checkpoint"]);
    assert_eq!(fetched["checkpoint"], "saved/checkpoint");
    assert_eq!(read(&stado, "saved/checkpoint/step"), "41\n");

    assert_eq!(rerun(&stado, &["b1", "--resume", "--timeout", "4h"]).1, "from 41\n");
    assert_eq!(job(&stado, "b2")["state"], "succeeded");
    let from_nothing = stado.run(&["rerun", "b1"]).success();
    assert_contains(&from_nothing.stderr, "b3 starts from the beginning; `rerun --resume`");
}

#[test]
fn a_running_jobs_checkpoint_can_be_shown_and_fetched_but_not_resumed() {
    let stado = local();
    let next = shared(&stado, "next");
    let line = format!(
        "cd $STADO_CHECKPOINT_DIR; echo started; {}; echo 1 >step
         until [ -e '{}' ]; do sleep 0.05; done; echo 2 >new; mv new step; exec sleep 600",
        gate(&stado),
        next.display()
    );
    stado.run(&["submit", "--", &line]).success();
    wait_for_log(&stado, "b1", "started");
    assert!(!stado.run(&["status", "b1"]).stdout.contains("CHECKPOINT"));
    assert_contains(&stado.run(&["results", "b1", "--checkpoint"]).stderr, "b1 has no checkpoint");
    assert!(!stado.working_folder().join("stado-results").exists());

    open_gate(&stado);
    wait_for_checkpoint(&stado, "b1");
    let first = job(&stado, "b1")["checkpoint"].take();
    assert!(first["age_seconds"].is_u64() && first["saved_at"].is_string(), "{first}");
    assert_contains(&stado.run(&["status", "b1"]).stdout, &format!("s ago, {} B", first["bytes"]));
    let fetched = stado.run(&["results", "b1", "--checkpoint"]).success();
    assert_eq!(fetched.stdout, "Fetched 1 file into stado-results/b1/checkpoint.\n");
    assert_eq!(read(&stado, "stado-results/b1/checkpoint/step"), "1\n");
    assert_eq!(read(&stado, "stado-results/.gitignore"), "*\n");
    assert_contains(&stado.run(&["rerun", "b1", "--resume"]).stderr, "b1 has not ended");

    write(&next, "");
    wait_until("it is replaced", || job(&stado, "b1")["checkpoint"]["sha256"] != first["sha256"]);
    stado.run(&["results", "b1", "--checkpoint"]).success();
    assert_eq!(read(&stado, "stado-results/b1/checkpoint/step"), "2\n");
}

#[test]
fn each_job_resumes_its_own_checkpoint_through_renumbered_reruns_of_reruns() {
    let stado = local();
    // Job 3 saves nothing at first, and job 2 succeeds.
    let line = format!(
        "[ $STADO_JOB_ID != b1.3 ] || exit 1\n{ADD_BATCH}\n[ $STADO_INDEX = 2 ] || [ $STADO_JOB_ID = b2.1 ]"
    );
    stado.run(&["run", "--array", "1-4", "--", &line]);
    let (warnings, log) = rerun(&stado, &["b1", "--failed", "--resume"]);
    assert_contains(&warnings, "b1.3 has no checkpoint, so it starts from the beginning");
    assert_eq!(log, "1: b1.b2.\n3: b2.\n4: b1.b2.\n");

    // A rerun that never started passes on the checkpoints that it was given.
    stado.run(&["queue", "pause"]).success();
    stado.run(&["rerun", "b2", "--failed", "--resume"]).success();
    stado.run(&["results", "b3", "queued", "--checkpoint"]).success();
    assert_eq!(read(&stado, "queued/4/checkpoint/trail"), "b1.b2.");
    stado.run(&["cancel", "b3"]).success();
    stado.run(&["queue", "resume"]).success();
    assert_eq!(rerun(&stado, &["b3", "--resume"]).1, "3: b2.b4.\n4: b1.b2.b4.\n");

    assert_eq!(rerun(&stado, &["b4.3"]).1, "4: b5.\n");
    assert_eq!(rerun(&stado, &["b1.4", "--resume"]).1, "4: b1.b6.\n");
}

#[test]
fn retention_keeps_a_checkpoint_for_the_rerun_that_waits_for_it() {
    let stado = local();
    for _ in 0..2 {
        stado.run(&["run", "--", &format!("{ADD_BATCH}; exit 1")]);
    }
    stado.run(&["queue", "pause"]).success();
    stado.run(&["rerun", "b1", "--resume"]).success();
    stado.json(&["config", "set", "retention.outputs", "1s"]);
    stado.run(&["coordinator", "stop"]).success();
    let wait = stado.spawn(&["wait", "b3"]);
    wait_until("the other checkpoint expires", || !stored_checkpoints(&stado, "b2").exists());
    stado.run(&["queue", "resume"]).success();
    wait.finish();
    assert_eq!(logs(&stado, "b3"), "0: b1.b3.\n");
}

#[test]
fn a_plain_submit_cannot_name_another_jobs_checkpoint() {
    let stado = local();
    stado.run(&["run", "--", &format!("{ADD_BATCH}; exit 1")]);
    rerun(&stado, &["b1", "--resume"]);
    let mut tables = fs::read_dir(stado.home().join("store/tables")).unwrap();
    let table = tables.next().unwrap().unwrap().file_name().into_string().unwrap();
    let mut spec = json!(JobSpec::new(Command::Shell(ADD_BATCH.into())));
    spec["rerun"] = json!({
        "lineage": stado.json(&["status", "b1"])["batches"][0]["lineage"],
        "resume": {
            "sources": {"object": {"sha256": table, "bytes": 8}, "rows": 2},
            "first_index": 0,
            "batches": ["b1"],
        },
    });
    let request = json!({"request_key": "k", "spec": spec, "indexes": "0-0"});
    let client = Client::over_socket(&stado.home().join("stado.sock")).unwrap();
    block_on(client.call(&routes::SUBMIT, &serde_json::from_value(request).unwrap())).unwrap();
    assert_eq!(stado.run(&["logs", "b3", "--follow"]).stdout, "0: b3.\n");
}

#[test]
fn files_of_an_earlier_attempt_are_returned_under_those_of_the_last() {
    let stado = local();
    let line = r#"cd "$STADO_OUTPUT_DIR"; echo $STADO_ATTEMPT | tee last >of-$STADO_ATTEMPT
        [ $STADO_ATTEMPT = 1 ] || echo saved >"$STADO_CHECKPOINT_DIR/state"
        [ $STADO_ATTEMPT = 3 ]"#;
    stado.run(&["run", "--retries", "2", "--output", "out", "--", line]).success();
    assert_eq!([read(&stado, "out/of-2"), read(&stado, "out/last")], ["2\n", "3\n"]);
    // The second attempt started from scratch, so the first one's files are not in the result.
    assert!(!stado.working_folder().join("out/of-1").exists());
}

#[test]
fn rerun_says_that_the_folder_has_changed_and_workdir_sends_the_new_one() {
    let stado = local();
    let script = stado.working_folder().join("train.sh");
    write(&script, "echo old | tee $STADO_OUTPUT_DIR/said; exit 1");
    stado.run(&["run", "--array", "1-2", "--", "sh", "train.sh"]);
    stado.run(&["results", "b1", "out"]).success();
    assert!(!rerun(&stado, &["b1", "--failed"]).0.contains("has changed"));

    write(&script, "echo fixed; [ ! -e out ]");
    let (warnings, log) = rerun(&stado, &["b1", "--failed"]);
    assert_contains(&warnings, "has changed since b1 was submitted, and b3 runs the old copy");
    assert_contains(&warnings, "`--workdir .`");
    assert_eq!(log, "old\nold\n");
    let (warnings, log) = rerun(&stado, &["b1", "--failed", "--workdir", "."]);
    assert!(!warnings.contains("has changed"), "{warnings}");
    assert_eq!(log, "fixed\nfixed\n");
    assert!(!rerun(&stado, &["b4"]).0.contains("has changed"));
    stado.run(&["results", "b4", "out"]).success();
    assert_eq!(columns(&stado, "out", ["state"]).concat(), ["succeeded"; 2]);
}

#[test]
fn rerun_changes_only_the_limits_that_it_is_given_and_keeps_added_patterns() {
    let stado = local();
    stado.run(&["queue", "pause"]).success();
    let limits = ["--budget=3", "--retries=2", "--parallel=4", "--discard=*.tmp", "--priority=5"];
    stado.run(&[&["submit", "--array=1-2"], &limits[..], &["--", "true"]].concat()).success();
    let updated = stado.run(&["update", "b1", "--discard", "data/", "--discard", "*.bin"]);
    assert_contains(&updated.success().stdout, "retries 2, discard *.tmp data/ *.bin\n");
    assert_eq!(stado.run(&["update", "b1", "--discard", " "]).code, Some(2));

    stado.run(&["rerun", "b1", "--retries=0", "--parallel=none", "--max-failures=7"]).success();
    let limits = "\nbudget $3.00, priority 5, max failures 7, discard *.tmp data/ *.bin\n";
    assert_contains(&stado.run(&["status", "b2"]).stdout, limits);
    let refused = stado.run(&["rerun", "b1", "--stall-timeout", "1ms"]);
    assert_contains(&refused.stderr, "--stall-timeout must be at least 1s");
}
