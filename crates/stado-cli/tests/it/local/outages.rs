//! Failures of a store or a machine do not count as failures of the job.

use std::fs;

use rustix::process::{Signal, kill_process};
use serde_json::json;

use super::{gate, job, local, open_gate, read, shared, write};
use crate::support::{Stado, assert_contains, wait_until};

/// `line`, after a command that adds a line to the file `runs`.
fn counted(stado: &Stado, line: &str) -> String {
    format!("echo >>'{}'; {line}", shared(stado, "runs").display())
}

fn runs(stado: &Stado) -> usize {
    fs::read_to_string(shared(stado, "runs")).unwrap_or_default().lines().count()
}

#[test]
fn a_setup_that_fails_once_on_the_only_machine_fails_no_job() {
    let stado = local();
    let flag = shared(&stado, "failed");
    let setup = counted(&stado, &format!("[ -e {flag:?} ] || {{ touch {flag:?}; exit 7; }}"));
    stado.run(&["submit", "--array=1-60", "--setup", &setup, "--", "true"]).success();
    assert_eq!(stado.run(&["wait", "b1"]).success().stdout, "b1: 60 succeeded\n");
    assert_eq!(runs(&stado), 2);
}

#[test]
fn a_wrong_setup_fails_a_job_with_its_code_after_one_more_try() {
    let stado = local();
    let setup = counted(&stado, "echo no such package; exit 7");
    let run = stado.run(&["run", "--setup", &setup, "--", "echo ran"]);
    assert_eq!((run.code, runs(&stado)), (Some(7), 2), "{run:?}");
    assert_contains(&run.stdout, "no such package");
    assert_eq!(job(&stado, "b1")["reason"], "setup failed: exit code 7");
}

#[test]
fn a_result_waits_for_an_unwritable_store_and_run_and_status_say_why() {
    let stado = local();
    let line = format!("echo started; {}; echo kept >$STADO_OUTPUT_DIR/model", gate(&stado));
    let run = stado.spawn(&["run", "--", &line]);
    wait_until("it starts", || run.stdout() == "started\n");
    // A file where the folder should be blocks even root.
    let obstacle = stado.home().join("store/outputs");
    write(&obstacle, "");
    open_gate(&stado);
    wait_until("run says why", || run.stderr().contains("the object store fails: "));
    for command in [&["status"][..], &["status", "b1"]] {
        let status = stado.run(command);
        assert_contains(&(status.stdout + &status.stderr), "store/outputs");
    }
    stado.run(&["submit", "--no-workdir", "--", "true"]).success();
    assert_contains(job(&stado, "b2")["waiting"].as_str().unwrap(), "the object store fails");

    fs::remove_file(obstacle).unwrap();
    run.finish().success();
    assert_eq!(read(&stado, "stado-results/b1/model"), "kept\n");
    assert_eq!(job(&stado, "b1")["attempts"], 1);
    stado.run(&["wait", "b2"]).success();
    let log = fs::read_to_string(stado.home().join("coordinator.log")).unwrap();
    assert!(log.matches("must wait for the object store").count() <= 2, "{log}");
}

#[test]
fn a_job_with_advancing_checkpoints_survives_six_lost_agents() {
    let stado = local();
    let line = format!(
        r#"cd "$STADO_CHECKPOINT_DIR"; step=$(($(cat step 2>/dev/null || echo 0) + 1))
        echo $step >step; echo step $step; [ $step = 7 ] || {}"#,
        gate(&stado)
    );
    let run = stado.spawn(&["run", "--", &line]);
    for step in 1..=6 {
        wait_until("it reaches the step", || run.stdout().contains(&format!("step {step}\n")));
        kill_process(stado.agent_pid().unwrap(), Signal::TERM).unwrap();
    }
    assert_contains(&run.finish().success().stdout, "step 7\n");
}

#[test]
fn a_working_folder_missing_from_the_store_fails_the_job_without_retries() {
    let stado = local();
    write(&stado.working_folder().join("code"), "code");
    stado.json(&["queue", "pause"]);
    stado.json(&["submit", "--retries=3", "--", "true"]);
    fs::remove_dir_all(stado.home().join("store/manifests")).unwrap();
    stado.json(&["queue", "resume"]);
    assert_eq!(stado.run(&["wait", "b1"]).code, Some(1));
    let job = job(&stado, "b1");
    assert_eq!((&job["state"], &job["attempts"]), (&json!("failed"), &json!(1)));
    assert_contains(job["reason"].as_str().unwrap(), "not in the coordinator's store");
}
