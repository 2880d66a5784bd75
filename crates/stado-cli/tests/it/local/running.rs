//! `stado run` on this host: its output, exit code and results.

use std::fs::File;
use std::process::Stdio;

use serde_json::json;

use super::{gate, job, local, logs, open_gate, read};
use crate::support::{assert_contains, wait_until};

#[test]
#[ignore = "needs python3"]
fn the_example_trains_and_returns_its_model() {
    let stado = local();
    let workdir = concat!("--workdir=", env!("CARGO_MANIFEST_DIR"), "/../../examples/train");
    let trained = stado.run(&["run", workdir, "--", "python3", "train.py"]).success();
    assert!(trained.stdout.starts_with("epoch 10: loss"), "{trained:?}");
    let model = read(&stado, "stado-results/b1/outputs/model.json");
    let accuracy = serde_json::from_str::<serde_json::Value>(&model).unwrap()["accuracy"].as_f64();
    assert!(accuracy > Some(0.9), "{model}");
    assert_contains(&trained.stdout, &format!("accuracy {:.3}", accuracy.unwrap()));
}

#[test]
#[ignore = "needs python3"]
fn python_output_is_unbuffered() {
    let stado = local();
    let script = "import os, sys; print('first'); os.system(sys.argv[1])";
    let run = stado.spawn(&["run", "--", "python3", "-c", script, &gate(&stado)]);
    wait_until("the first line arrives", || run.stdout() == "first\n");
    open_gate(&stado);
    run.finish().success();
}

#[test]
fn output_arrives_as_it_is_printed_and_a_failed_job_returns_its_files_and_code() {
    let stado = local();
    let line = format!(
        "printf first; {}; printf ' second' >&2; echo weights >$STADO_OUTPUT_DIR/model; exit 7",
        gate(&stado)
    );
    let run = stado.spawn(&["run", "--", &line]);
    wait_until("run prints half a line", || run.stdout() == "first");
    let follow = stado.spawn(&["logs", "b1", "--follow"]);
    wait_until("logs prints it too", || follow.stdout() == "first");
    assert_contains(&stado.run(&["results", "b1", "early"]).stderr, "has not ended");
    open_gate(&stado);

    let run = run.finish();
    assert_eq!((run.code, run.stdout.as_str()), (Some(7), "first second"));
    assert_contains(&run.stderr, "\n\nb1.0 failed (exit code 7)");
    assert_eq!(read(&stado, "stado-results/b1/model"), "weights\n");
    assert_eq!(follow.finish().success().stdout, "first second");
}

#[test]
fn a_job_that_is_killed_or_not_found_gives_the_code_that_a_shell_would() {
    let stado = local();
    assert_eq!(stado.run(&["run", "--", "kill -9 $$"]).code, Some(137));
    let missing = stado.run(&["run", "--", "no-such-program", "argument"]);
    assert_eq!(missing.code, Some(127));
    assert_contains(&missing.stdout, "no-such-program: command not found");
}

#[test]
fn under_json_each_command_prints_one_document() {
    let stado = local();
    let line = "echo said; touch $STADO_OUTPUT_DIR/file; exit 3";
    let submitted = stado.json(&["submit", "--", line]);
    assert_eq!(submitted, json!({"batch": "b1", "jobs": 1, "job": "b1.0"}));
    let counts = json!({"queued": 0, "running": 0, "succeeded": 0, "failed": 1, "cancelled": 0});
    let waited = stado.run(&["wait", "b1", "--json"]);
    assert_eq!((waited.code, waited.json()), (Some(1), json!({"id": "b1", "counts": counts})));
    assert_eq!(stado.json(&["cancel", "b1"]), waited.json());
    assert_eq!(stado.json(&["logs", "b1.0"]), json!({"id": "b1.0", "log": "said\n"}));
    let fetched = json!({"id": "b1", "dir": "out", "files": 1, "unfinished": 0});
    assert_eq!(stado.json(&["results", "b1", "out"]), fetched);

    let status = stado.json(&["status"]);
    assert_eq!((&status["counts"], &status["providers"]), (&counts, &json!([])));
    let expected = json!({
        "id": "b1.0", "batch": "b1", "state": "failed", "exit_code": 3, "attempts": 1,
        "provider": "local", "cost_usd": 0.0, "waiting": null, "reason": "exit code 3",
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(status["jobs"][0].get(key), Some(value), "{key}");
    }
    assert!(status["jobs"][0]["machine"].is_string());

    let run = stado.run(&["run", "--json", "--", line]);
    assert_eq!((run.code, &run.json()["outputs"]), (Some(3), &json!("stado-results/b2")));
    assert_eq!(run.json()["jobs"][0], job(&stado, "b2"));
    assert_contains(&run.stderr, "said\n");

    for command in ["status", "logs", "wait", "cancel"] {
        for id in ["b9", "b1.4"] {
            let missing = stado.run(&[command, id, "--json"]);
            let code = &missing.json()["error_code"];
            assert_eq!((missing.code, code), (Some(1), &json!("not_found")), "{command} {id}");
        }
    }
}

#[test]
fn a_closed_pipe_fails_no_command_and_run_still_fetches_outputs() {
    let stado = local();
    let code_without_reader = |args: &[&str]| {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = stado.command(args);
        command.stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap().code()
    };
    let line = "seq 50000; echo kept >$STADO_OUTPUT_DIR/file; exit 4";
    assert_eq!(code_without_reader(&["run", "--", line]), Some(4));
    assert_eq!(read(&stado, "stado-results/b1/file"), "kept\n");
    assert_eq!(logs(&stado, "b1").lines().count(), 50_000);

    let endless = format!("echo more; {}", gate(&stado));
    for args in [&["submit", "--", &endless][..], &["logs", "b2", "--follow"], &["status"]] {
        assert_eq!(code_without_reader(args), Some(0), "{args:?}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_run_that_cannot_print_says_that_its_job_continues() {
    let stado = local();
    let mut run = stado.command(&["run", "--", &format!("echo more; {}", gate(&stado))]);
    let run = run.stdin(Stdio::null()).stdout(File::create("/dev/full").unwrap()).output().unwrap();
    assert_eq!(run.status.code(), Some(1));
    assert_contains(&String::from_utf8_lossy(&run.stderr), "continues until `stado cancel b1`");
    assert_eq!(job(&stado, "b1")["state"], "running");
}
