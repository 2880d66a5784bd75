//! Job files with `[jobs.NAME]` tables.

use rustix::process::{Signal, kill_process};
use serde_json::{Value, json};

use super::{gate, job, local, logs, open_gate, read, shared, wait_for_log, write};
use crate::support::{Stado, assert_contains, wait_until};

fn write_job_file(stado: &Stado, text: &str) {
    write(&stado.working_folder().join("job.toml"), &text.replace("GATE", &gate(stado)));
}

fn column(stages: &Value, field: &str) -> Value {
    stages.as_array().unwrap().iter().map(|stage| stage[field].clone()).collect()
}

const CHAIN: &str = r#"
budget = 5
env = { WHO = "all" }

[jobs.report]
command = "echo report $WHO"
after = ["train", "prepare"]

[jobs.train]
command = 'echo train $lr $WHO | tee model'
after = "prepare"
grid = { lr = [1, 2] }
env = { WHO = "own" }

[jobs.prepare]
command = """printf prepare; GATE; cat code >data"""
"#;

#[test]
fn run_follows_every_stage_across_a_restart_and_fetches_each_into_its_folder() {
    let stado = local();
    write_job_file(&stado, CHAIN);
    write(&stado.working_folder().join("code"), "code");
    let run = stado.spawn(&["run", "-f", "job.toml"]);
    wait_until("the first stage runs", || run.stdout() == "prepare");
    let coordinator = stado.coordinator_pid().unwrap();
    kill_process(coordinator, Signal::KILL).unwrap();
    open_gate(&stado);

    let run = run.finish().success();
    assert_eq!(run.stdout, "prepare\ntrain 1 own\ntrain 2 own\nreport all\n");
    assert_contains(&run.stderr, "==> train (b2) <==");
    assert_contains(
        &run.stderr,
        "train: b2: 2 succeeded; $0.00; outputs are in stado-results/b1-b3/train",
    );
    assert_eq!(read(&stado, "stado-results/b1-b3/prepare/data"), "code");
    assert_eq!(read(&stado, "stado-results/b1-b3/train/2/model"), "train 2 own\n");

    let document = stado.json(&["run", "-f", "job.toml", "--output", "out", "--env", "WHO=flag"]);
    assert_eq!(column(&document["stages"], "outputs"), json!(["out/prepare", "out/train", null]));
    assert_eq!(read(&stado, "out/train/1/model"), "train 1 flag\n");
}

#[test]
fn a_submitted_pipeline_is_shown_by_name_shares_its_budget_and_continues_after_a_stop() {
    let stado = local();
    write_job_file(&stado, CHAIN);
    write(&stado.working_folder().join("code"), "code");
    let dry_run = stado.json(&["submit", "-f", "job.toml", "--dry-run"]);
    assert_eq!(column(&dry_run["stages"], "after"), json!([[], ["prepare"], ["prepare", "train"]]));

    let table = stado.run(&["submit", "-f", "job.toml"]).success().stdout;
    assert_eq!(
        table,
        "BATCH  STAGE    JOBS  AFTER\nb1     prepare  1\nb2     train    2     b1\n\
         b3     report   1     b1, b2\n"
    );
    let status = stado.run(&["status"]).stdout;
    assert_contains(&status, "b3     report   1 queued");
    assert_contains(&status, "b2 is waiting: it starts when b1 (prepare) has succeeded");
    stado.run(&["update", "b2", "--budget", "7"]).success();
    assert_contains(&stado.run(&["status", "b3"]).stdout, "stage report, pipeline budget $7.00");

    // The first stage ends while no coordinator runs.
    wait_for_log(&stado, "b1", "prepare");
    stado.run(&["coordinator", "stop"]).success();
    open_gate(&stado);
    let waited = stado.run(&["wait", "b1", "--pipeline"]).success();
    assert_eq!(
        waited.stdout,
        "prepare: b1: 1 succeeded\ntrain: b2: 2 succeeded\nreport: b3: 1 succeeded\n"
    );
    assert_eq!(job(&stado, "b1")["attempts"], 1);
}

#[test]
fn a_pipeline_that_cannot_run_is_refused_before_anything_is_queued() {
    let stado = local();
    let stages = |x: &str, y: &str| format!("command = 'true'\n[jobs.x]\n{x}\n[jobs.y]\n{y}");
    let cases = [
        (stages("after = 'y'", "input = { a = 'results:x' }"), "x waits for y waits for x"),
        (stages("", "after_any = ['z']"), "stage y refers to `z`, which is not a stage"),
        (stages("", "budget = 1"), "line 5: `budget` applies to the whole pipeline"),
        (stages("", "input = { a = 'gone' }"), "stage y: --input a: cannot read"),
    ];
    for (text, words) in cases {
        write_job_file(&stado, &text);
        assert_contains(&stado.refusal(&["submit", "-f", "job.toml"], ""), words);
    }
    assert_contains(
        &stado.refusal(&["run", "-f", "job.toml", "--", "ls"], ""),
        "leave out the command",
    );

    for (key, words) in
        [("cpus = 100000", "stage y: "), ("after = 'b9'", "stage y: there is no batch b9")]
    {
        write_job_file(&stado, &stages("", key));
        let refused = stado.run(&["submit", "-f", "job.toml"]);
        assert_eq!(refused.code, Some(1));
        assert_contains(&refused.stderr, words);
    }
    assert_eq!(stado.json(&["status"])["batches"], json!([]));
}

const BRANCHES: &str = r#"
no-workdir = true
command = """echo started; GATE"""
[jobs.first]
[jobs.second]
after = "first"
[jobs.cleanup]
after-any = "first"
"#;

#[test]
fn an_interrupt_cancels_every_stage_and_starts_none() {
    let stado = local();
    write_job_file(&stado, BRANCHES);
    let run = stado.spawn(&["run", "-f", "job.toml"]);
    wait_until("the first stage runs", || run.stdout() == "started\n");
    run.signal(Signal::INT);
    let run = run.finish();
    assert_eq!(run.code, Some(130));
    assert_contains(&run.stderr, "Cancelling the pipeline b1 to b3.");
    assert_eq!(stado.json(&["status"])["counts"]["cancelled"], 3);
    assert_eq!(job(&stado, "b3")["attempts"], 0);
}

#[test]
fn cancel_ends_one_stage_and_what_needs_it_or_the_whole_pipeline() {
    let stado = local();
    write_job_file(&stado, BRANCHES);
    assert_eq!(stado.json(&["submit", "-f", "job.toml"])["batch"], "b3");
    let cancelled = stado.run(&["cancel", "b1"]).success();
    assert_contains(&cancelled.stderr, "These stages continue: cleanup.");
    assert_eq!(job(&stado, "b2")["state"], "cancelled");

    let document = stado.json(&["cancel", "b1", "--pipeline"]);
    assert_eq!(column(&column(&document["stages"], "counts"), "cancelled"), json!([1, 1, 1]));
    stado.run(&["submit", "--", "true"]).success();
    assert_contains(&stado.run(&["cancel", "b4", "--pipeline"]).stderr, "b4 is not a stage");
}

#[test]
fn rerun_failed_on_any_stage_reruns_what_failed_and_what_depends_on_it() {
    let stado = local();
    let runs = shared(&stado, "runs");
    let text = format!(
        r#"
        budget = 5
        [jobs.prepare]
        command = "echo prepare >>'{}'"
        [jobs.train]
        command = '[ $STADO_INDEX = 2 ] || sh code'
        array = "1-3"
        after = "prepare"
        [jobs.pick]
        command = "cat code"
        after = ["prepare", "train"]
        [jobs.other]
        command = "true"
        after = "prepare"
        "#,
        runs.display()
    );
    write_job_file(&stado, &text);
    write(&stado.working_folder().join("code"), "exit 4");
    let run = stado.run(&["run", "-f", "job.toml"]);
    assert_eq!(run.code, Some(4), "{run:?}");
    assert_contains(&run.stderr, "pick: b3.0 cancelled (it needs b2 (train) to succeed, and a job");
    let refused = stado.run(&["rerun", "b1", "--failed", "--cpus", "2"]);
    assert_contains(&refused.stderr, "name one that failed, such as b2");

    write(&stado.working_folder().join("code"), "exit 0");
    let submitted = stado.json(&["rerun", "b4", "--failed", "--workdir", ".", "--budget", "2"]);
    let stages = &submitted["stages"];
    assert_eq!(column(stages, "name"), json!(["train", "pick"]));
    assert_eq!(column(stages, "jobs"), json!([2, 1]));
    assert_eq!(column(stages, "after"), json!([["b1"], ["b1", "b5"]]));
    stado.run(&["wait", "b6", "--pipeline"]).success();
    assert_eq!(logs(&stado, "b6"), "exit 0");
    assert_eq!(std::fs::read_to_string(runs).unwrap(), "prepare\n");
    let batch = stado.json(&["status", "b5"])["batches"][0].take();
    assert_eq!(batch["pipeline"], json!({"first": "b5", "last": "b6"}));
    assert_eq!(batch["budget_usd"], 2.0);
    assert_contains(&stado.run(&["rerun", "b6", "--failed"]).stderr, "all of b6 succeeded");
}

#[test]
fn a_rerun_reads_the_results_of_the_new_run_of_a_stage() {
    let stado = local();
    let text = r#"
        [jobs.train]
        command = "false"
        [jobs.pick]
        command = "true"
        input = { runs = "results:train" }
        mount = { model = "results:train" }
    "#;
    write_job_file(&stado, text);
    assert_eq!(stado.run(&["run", "-f", "job.toml"]).code, Some(1));
    stado.run(&["rerun", "b2", "--failed"]).success();
    for (id, source) in [("b2", "results:b1"), ("b4", "results:b3")] {
        let batch = stado.json(&["status", id])["batches"][0].take();
        assert_eq!(
            (&batch["input_sources"]["runs"], &batch["mounts"]["model"]),
            (&json!(source), &json!(source))
        );
    }
}

#[test]
fn stages_share_one_upload_of_the_working_folder_which_has_none_of_their_inputs() {
    let stado = local();
    let text = "[jobs.x]\ncommand = 'ls; cat $STADO_INPUT_DIR/a'\ninput = { a = 'large' }\n\
                [jobs.y]\ncommand = 'ls'\nworkdir = '../work'";
    write_job_file(&stado, text);
    write(&stado.working_folder().join("large"), "input\n");
    let run = stado.run(&["run", "-f", "job.toml"]).success();
    assert_eq!(run.stdout, "job.toml\ninput\njob.toml\n");
    assert_eq!(run.stderr.matches("finds large only as $STADO_INPUT_DIR/a").count(), 1);
}

#[test]
fn the_example_passes_results_from_stage_to_stage_across_restarts() {
    let stado = local();
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/pipeline/job.toml");
    stado.run(&["submit", "-f", file]).success();
    for stage in ["b1", "b2"] {
        stado.run(&["wait", stage]).success();
        stado.run(&["coordinator", "stop"]).success();
    }
    stado.run(&["wait", "b3", "--pipeline"]).success();
    assert_contains(&logs(&stado, "b3"), "run 4 is the best of 4");
    stado.run(&["results", "b3", "best"]).success();
    let metrics: Value = serde_json::from_str(&read(&stado, "best/metrics.json")).unwrap();
    assert!(metrics["accuracy"].as_f64().unwrap() > 0.9, "{metrics}");
}
