//! `--array`, and sweeps of very many or very short jobs.

use serde_json::json;

use super::{gate, job, local, logs, open_gate, read, wait_for_log};
use crate::support::{Stado, assert_contains};

/// Submits jobs that print their index and wait at the gate, one at a time.
fn submit_gated(stado: &Stado, range: &str) {
    let cpus = std::thread::available_parallelism().unwrap().to_string();
    let line = format!("echo $STADO_INDEX | tee $STADO_OUTPUT_DIR/index; {}", gate(stado));
    stado.run(&["submit", "--array", range, "--cpus", &cpus, "--", &line]).success();
    wait_for_log(stado, "b1.1", "1");
}

#[test]
fn an_array_prints_logs_in_order_and_returns_one_folder_per_job() {
    let stado = local();
    let line = "printf $STADO_INDEX | tee $STADO_OUTPUT_DIR/index; [ $STADO_INDEX != 9 ] || exit 5";
    let run = stado.run(&["run", "--array", "3-22", "--", line]);
    let lines: String = (3..=22).map(|index| format!("{index}\n")).collect();
    assert_eq!((run.code, &run.stdout), (Some(5), &lines));
    assert_contains(&run.stderr, "==> b1.22 <==\nb1.9 failed (exit code 5) after ");
    assert_contains(&run.stderr, "Its last lines:\n  9\nb1: 19 succeeded, 1 failed");
    assert_eq!(read(&stado, "stado-results/b1/22/index"), "22");

    assert_eq!((logs(&stado, "b1"), logs(&stado, "b1.9")), (lines, "9".to_owned()));
    assert_eq!(stado.json(&["results", "b1", "all"])["files"], 20);
    stado.run(&["results", "b1.9", "one"]).success();
    assert_eq!([read(&stado, "all/9/index"), read(&stado, "one/index")], ["9", "9"]);
    assert_eq!(["b1", "b1.8"].map(|id| stado.run(&["wait", id]).code), [Some(1), Some(0)]);
}

#[test]
fn cancelling_one_queued_job_leaves_the_rest_to_run() {
    let stado = local();
    submit_gated(&stado, "1-3");
    assert_eq!(job(&stado, "b1.2")["waiting"], "local: no CPU is free");
    assert_eq!(stado.run(&["cancel", "b1.2"]).success().stdout, "b1.2: 1 cancelled\n");
    open_gate(&stado);
    let waited = stado.run(&["wait", "b1"]);
    assert_eq!((waited.code, waited.stdout.as_str()), (Some(1), "b1: 2 succeeded, 1 cancelled\n"));
    assert_eq!(logs(&stado, "b1"), "1\n3\n");
}

#[test]
fn a_million_jobs_are_queued_shown_cancelled_and_collected() {
    let stado = local();
    submit_gated(&stado, "1-1000000");
    stado.run(&["cancel", "b1.500000"]).success();
    let status = stado.run(&["status", "b1"]).success().stdout;
    assert_contains(&status, "999998 queued, 1 running, 1 cancelled\n");
    assert_contains(&status, "and 999950 more");
    assert_eq!(logs(&stado, "b1"), "1\n");

    assert_eq!(stado.json(&["cancel", "b1"])["counts"]["cancelled"], json!(1_000_000));
    assert_eq!(job(&stado, "b1.1000000")["state"], "cancelled");
    assert_eq!(stado.run(&["logs", "b1", "--follow"]).success().stdout, "1\n");
    assert_eq!(stado.json(&["results", "b1", "out"])["files"], 1);
}

#[test]
fn the_json_status_of_a_batch_lists_jobs_beyond_the_first_page() {
    let stado = local();
    submit_gated(&stado, "1-1001");
    let status = stado.json(&["status", "b1"]);
    let jobs = status["jobs"].as_array().unwrap();
    assert_eq!((jobs.len(), &jobs[1000]["id"]), (1001, &json!("b1.1001")));
}

#[test]
fn very_short_jobs_run_exactly_once_even_when_mixed_with_long_ones() {
    let stado = local();
    let cores = std::thread::available_parallelism().unwrap();
    let is_long = format!("[ $STADO_INDEX -ge 200 ] && [ $STADO_INDEX -lt $((200 + {cores})) ]");
    let ran = stado.working_folder().join("ran");
    let note = format!("echo $STADO_INDEX.$STADO_ATTEMPT >>'{}'", ran.display());
    let line = format!("if {is_long}; then sleep 2; fi; {note}");
    stado.run(&["run", "--array", "100-399", "--", &line]).success();
    let ran = read(&stado, "ran");
    let mut ran = Vec::from_iter(ran.lines());
    ran.sort_unstable();
    assert_eq!(ran, Vec::from_iter((100..400).map(|index| format!("{index}.1"))));
}
