//! `--after` and `--after-any`.

use serde_json::{Value, json};

use super::{gate, job, local, logs, open_gate, shared, write};
use crate::support::{Stado, assert_contains};

fn submit(stado: &Stado, flags: &[&str], line: &str) -> String {
    stado.run(&[&["submit", "--no-workdir"], flags, &["--", line]].concat()).success().stderr
}

/// Each new batch of a rerun, as the one that it repeats and what it waits for.
fn reruns(stado: &Stado, submitted: &Value) -> Vec<String> {
    let describe = |stage: &Value| {
        let id = stage["batch"].as_str().unwrap();
        let batch = stado.json(&["status", id])["batches"][0].take();
        format!("{id} {} {} {}", stage["rerun_of"], batch["after"], batch["after_any"])
            .replace('"', "")
    };
    submitted["stages"].as_array().unwrap().iter().map(describe).collect()
}

#[test]
fn a_batch_waits_for_another_and_says_so() {
    let stado = local();
    let mark = shared(&stado, "mark").display().to_string();
    submit(&stado, &[], &format!("{}; echo first >'{mark}'", gate(&stado)));
    submit(&stado, &["--after", "b1"], &format!("cat '{mark}'"));
    let batch = stado.json(&["status", "b2"])["batches"][0].take();
    let text = "it starts when b1 has succeeded";
    assert_eq!(batch["waits"], json!([{"kind": "dependency", "text": text}]));
    assert_contains(&stado.run(&["status", "b2"]).stdout, "1 queued\nafter b1\n");
    let dry_run = stado.json(&["submit", "--dry-run", "--after-any", "b2.0", "--", "true"]);
    assert_contains(&dry_run["waiting"].to_string(), "no job starts until b2.0 has ended");

    open_gate(&stado);
    stado.run(&["wait", "b2"]).success();
    assert_eq!(logs(&stado, "b2"), "first\n");
    stado.run(&["coordinator", "stop"]).success();
    assert_eq!(
        stado.run(&["run", "--after", "b1.0", "--", "echo late"]).success().stdout,
        "late\n"
    );
}

#[test]
fn a_failure_cancels_its_dependants_and_each_shows_the_reason() {
    let stado = local();
    submit(&stado, &[], &format!("{}; exit 3", gate(&stado)));
    submit(&stado, &["--after", "b1", "--array", "1-2"], "true");
    submit(&stado, &["--after", "b2"], "true");
    submit(&stado, &["--after-any", "b3"], "echo cleaning");
    open_gate(&stado);
    stado.run(&["wait", "b4"]).success();

    let waited = stado.run(&["wait", "b2"]);
    assert_eq!(waited.code, Some(1));
    assert_eq!(waited.stdout, "b2: 2 cancelled (it needs b1 to succeed, and that failed)\n");
    assert_eq!(job(&stado, "b3")["reason"], "it needs b2 to succeed, and that was cancelled");
    let late = stado.run(&["run", "--after", "b1", "--array", "1-2", "--", "true"]);
    assert_eq!(late.code, Some(1));
    assert_contains(&late.stderr, "warning: b1 did not succeed");
    assert_contains(&late.stderr, "b5: 2 cancelled (it needs b1 to succeed, and that failed)");
}

#[test]
fn an_unknown_id_is_refused_and_nothing_is_queued() {
    let stado = local();
    submit(&stado, &[], "true");
    let cases = [
        ("--after=b2", "there is no batch b2"),
        ("--after-any=b1.1", "there is no job b1.1"),
        ("--input=a=results:b9", "there is no batch b9"),
        ("--after=train", "a stage's name works only in a job file"),
    ];
    for (flag, words) in cases {
        let refused = stado.run(&["submit", flag, "--", "true"]);
        assert_eq!(refused.code, Some(1), "{refused:?}");
        assert_contains(&refused.stderr, words);
    }
    assert_eq!(stado.json(&["status"])["batches"].as_array().unwrap().len(), 1);
}

#[test]
fn rerun_failed_also_reruns_the_dependants_and_points_them_at_the_new_jobs() {
    let stado = local();
    let fixed = shared(&stado, "fixed");
    let line =
        format!("{}; [ $((STADO_INDEX % 2)) = 1 ] || [ -e '{}' ]", gate(&stado), fixed.display());
    submit(&stado, &["--array", "1-4"], &line);
    submit(&stado, &["--after", "b1.4"], "true");
    submit(&stado, &["--after", "b1.3"], "true");
    submit(&stado, &["--after-any", "b1", "--after", "b3"], "true");
    submit(&stado, &["--after", "b1"], "echo withdrawn");
    stado.run(&["cancel", "b5"]).success();
    open_gate(&stado);
    stado.run(&["wait", "b4"]).success();

    write(&fixed, "");
    let submitted = stado.json(&["rerun", "b1", "--failed"]);
    assert_eq!((&submitted["batch"], &submitted["jobs"]), (&json!("b6"), &json!(2)));
    assert_eq!(reruns(&stado, &submitted), ["b6 b1 [] []", "b7 b2 [b6.2] []", "b8 b4 [b3] [b6]"]);
    for batch in ["b7", "b8"] {
        stado.run(&["wait", batch]).success();
    }
    assert_eq!(job(&stado, "b6.2")["origin"], 4);

    // One job does not make up for the whole sweep, so what waits for that is left alone.
    let submitted = stado.json(&["rerun", "b1.4", "--failed"]);
    assert_eq!(reruns(&stado, &submitted), ["b9 b1 [] []", "b10 b2 [b9.4] []"]);
}
