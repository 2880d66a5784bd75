//! Retries, the limits of a batch, `update` and `rerun`.

use serde_json::json;
use stado_client::routes;

use super::sweeps::columns;
use super::{gate, job, local, logs, open_gate, read, shared, wait_for_log};
use crate::support::{assert_contains, wait_until};

#[test]
fn a_retried_job_shows_every_attempt_and_returns_the_last_ones_files() {
    let stado = local();
    let line = "printf try$STADO_ATTEMPT | tee $STADO_OUTPUT_DIR/file; [ $STADO_ATTEMPT = 3 ]";
    let run = stado.run(&["run", "--retries", "2", "--", line]).success();
    assert_eq!([run.stdout, logs(&stado, "b1")], ["try1\ntry2\ntry3"; 2]);
    assert_contains(&run.stderr, "b1.0: attempt 2 ended: exit code 1\nb1.0: running again on");
    assert_eq!(read(&stado, "stado-results/b1/file"), "try3");

    let run = stado.run(&["run", "--retries", "1", "--array", "1-2", "--", line]);
    assert_eq!((run.code, run.stdout.as_str()), (Some(1), "try1\ntry2\ntry1\ntry2\n"));
    assert_contains(&run.stderr, "==> b2.2 (attempt 2) <==");
}

#[test]
fn a_sweep_pauses_after_five_failures_until_it_is_resumed() {
    let stado = local();
    let line = "[ $STADO_INDEX -gt 6 ]";
    stado.run(&["submit", "--array", "1-8", "--parallel", "1", "--", line]).success();
    let wait = stado.spawn(&["wait", "b1"]);
    wait_until("wait says why", || wait.stderr().contains("`stado update b1 --resume`"));
    assert_contains(&stado.run(&["status", "b1"]).stdout, "3 queued, 5 failed\nparallel 1\n");
    assert_contains(&stado.run(&["rerun", "b1", "--failed"]).stderr, "b1 has not ended");

    assert_eq!(stado.json(&["update", "b1", "--resume"])["paused"], false);
    let waited = wait.finish();
    assert_eq!(waited.stdout, "b1: 2 succeeded, 6 failed\n");
    let (meanwhile, _) = waited.stderr.split_once("b1.1 failed (exit code 1)").unwrap();
    assert!(meanwhile.lines().all(|line| line.starts_with("waiting: ")), "{waited:?}");
    assert_contains(&stado.run(&["update", "b1", "--resume"]).stderr, "b1 has ended");
}

#[test]
fn max_failures_cancels_the_rest() {
    let stado = local();
    let run =
        stado.run(&["run", "--array=1-9", "--parallel=1", "--max-failures=2", "--", "exit 3"]);
    assert_eq!(run.code, Some(3));
    let rows = columns(&stado, "stado-results/b1", ["state", "reason"]);
    assert_eq!(rows[1], ["failed", "exit code 3"]);
    assert_eq!(rows[2..], [["cancelled", "its batch reached --max-failures"]; 7]);
}

#[test]
fn update_changes_the_limits_and_the_order() {
    let stado = local();
    let cpus = std::thread::available_parallelism().unwrap().to_string();
    let order = shared(&stado, "order");
    let line = format!("echo $STADO_JOB_ID | tee -a '{}'; {}", order.display(), gate(&stado));
    for _ in 0..3 {
        stado.run(&["submit", "--cpus", &cpus, "--budget", "$5", "--", &line]).success();
    }
    wait_for_log(&stado, "b1", "b1.0");
    let update = |flags: &[&str]| stado.run(&[&["update"], flags].concat()).success().stdout;
    let raised = update(&["b3", "--priority", "1", "--parallel", "4"]);
    assert_eq!(raised, "b3: budget $5.00, priority 1, parallel 4\n");
    assert_eq!(update(&["b3", "--budget", "none", "--parallel", "None"]), "b3: priority 1\n");
    assert_eq!(update(&["b2.0", "--budget", "7.5"]), "b2: budget $7.50\n");
    open_gate(&stado);
    stado.run(&["wait", "b2"]).success();
    assert_eq!(std::fs::read_to_string(order).unwrap(), "b1.0\nb3.0\nb2.0\n");
}

#[test]
fn an_invalid_limit_is_a_usage_error() {
    let stado = local();
    for flag in
        ["--budget=0", "--parallel=0", "--max-failures=0", "--retries=101", "--priority=1001"]
    {
        assert_eq!(stado.run(&["submit", flag, "--", "true"]).code, Some(2), "{flag}");
    }
    for args in [&["update", "b1"][..], &["update", "b1", "--parallel=0"]] {
        assert_eq!(stado.run(args).code, Some(2), "{args:?}");
    }
    assert!(!stado.home().exists());
}

#[test]
fn the_coordinator_refuses_an_invalid_limit_from_any_client() {
    let stado = local();
    stado.run(&["submit", "--", &gate(&stado)]).success();
    let client = stado_client::Client::over_socket(&stado.home().join("stado.sock")).unwrap();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let update = serde_json::from_value(json!({"parallel": {"set": 0}})).unwrap();
    let refusal = runtime.block_on(client.call(&routes::UPDATE.at("b1"), &update));
    assert_contains(&format!("{refusal:?}"), "must be from 1 to 1,000,000");

    let spec = stado_model::JobSpec::new(stado_model::Command::Shell("true".into()));
    let request = json!({
        "request_key": "k", "spec": spec, "indexes": "1-2", "steering": {"max_failures": 0},
    });
    let refusal =
        runtime.block_on(client.call(&routes::SUBMIT, &serde_json::from_value(request).unwrap()));
    assert_contains(&format!("{refusal:?}"), "must be from 1 to 1,000,000");
}

#[test]
fn a_rerun_keeps_each_jobs_index_parameters_command_and_secret() {
    let mut stado = local();
    stado.env("TOKEN", "a secret value");
    // Each job fails as many times as its $x says.
    let line = |word| {
        format!(
            "echo {word} $x $STADO_INDEX $(cat data) ${{#TOKEN}} | tee $STADO_OUTPUT_DIR/said; \
             batch=${{STADO_JOB_ID%.*}}; [ ${{batch#b}} -gt $x ]\n"
        )
    };
    super::write(&stado.working_folder().join("data"), "old");
    let args =
        ["run", "--batch=-", "--grid=x=0,2,1", "--array=7-7", "--secret=TOKEN", "--budget=3"];
    stado.run_with_input(&args, &(line("one") + &line("two")));
    super::write(&stado.working_folder().join("data"), "new");
    stado.env("TOKEN", "another");
    let rerun = |args: &[&str]| {
        let batch = stado.json(&[&["rerun"], args].concat())["batch"].take();
        let batch = batch.as_str().unwrap();
        stado.run(&["wait", batch]);
        logs(&stado, batch).replace(" 7 old 14\n", ";")
    };
    assert_eq!(rerun(&["b1", "--failed"]), "one 2;one 1;two 2;two 1;");
    assert_eq!(rerun(&["b2", "--failed", "--budget", "9"]), "one 2;two 2;");
    assert_eq!(rerun(&["b2.4"]), "two 1;");
    assert_eq!(rerun(&["b1"]), "one 0;one 2;one 1;two 0;two 2;two 1;");
    let budget = |id| stado.json(&["status", id])["batches"][0]["budget_usd"].take();
    assert_eq!([budget("b2"), budget("b3")], [3.0, 9.0]);

    assert_eq!(job(&stado, "b3.2")["origin"], 5);
    stado.run(&["results", "b3", "out"]).success();
    assert_eq!(read(&stado, "out/5/said"), "two 2 7 old 14\n");
    assert_contains(&stado.run(&["rerun", "b3", "--failed"]).stderr, "all of b3 succeeded");
}

#[test]
fn the_failed_jobs_of_an_array_run_again_at_their_own_indexes() {
    let stado = local();
    let line = "echo $STADO_INDEX; [ $((STADO_INDEX % 3)) != 0 ]";
    stado.run(&["run", "--array", "0-7", "--", line]);
    stado.run(&["rerun", "b1", "--failed"]).success();
    assert_eq!(stado.run(&["logs", "b2", "--follow"]).stdout, "0\n3\n6\n");
}
