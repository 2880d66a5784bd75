//! A script that was not written for Stado, on rented machines.

use std::collections::BTreeSet;
use std::fs;

use super::fixture::{BLOCKED_JOB, Fixture, unblock_job};
use crate::support::{Finished, assert_contains, wait_until};

/// Fits `y = w * x` in ten steps. With a rate of 0.003, it hangs after step 5 unless it has resumed.
const TRAIN: &str = r#"import json, os, sys, time
rate = float(sys.argv[1])
rows = [tuple(map(float, line.split(","))) for line in open("data/points.csv")]
state = {"step": 0, "w": 0.0}
if os.path.exists("checkpoints"):
    state = json.load(open("checkpoints/state.json"))
    print("resumed at", state["step"])
os.makedirs("checkpoints", exist_ok=True)
history = open("checkpoints/train.log", "a")
while state["step"] < 10:
    state["w"] -= rate * sum((state["w"] * x - y) * x for x, y in rows)
    state["step"] += 1
    with open("checkpoints/state.json", "w") as file:
        json.dump(state, file)
    print("step", state["step"], file=history, flush=True)
    if rate == 0.003 and state["step"] == 5:
        time.sleep(600)
os.mkdir("outputs")
open("outputs/model.txt", "w").write(repr(state["w"]))
print("done")
"#;

fn write(fixture: &Fixture, name: &str, text: &str) {
    let path = fixture.stado.working_folder().join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

#[track_caller]
fn result(fixture: &Fixture, name: &str) -> String {
    fs::read_to_string(fixture.stado.working_folder().join("stado-results").join(name)).unwrap()
}

fn run(fixture: &Fixture, flags: &[&str], line: &str) -> Finished {
    fixture.stado.spawn(&[&["run", "--vram", "24"], flags, &["--", line]].concat()).finish()
}

#[test]
#[ignore = "needs root, unshare, ip, curl and /usr/bin/python3"]
fn a_ten_job_sweep_loses_a_machine_and_returns_ten_correct_models() {
    let Some(fixture) = Fixture::booting() else { return };
    fixture.vendor.set_ended_shown_for(std::time::Duration::from_hours(1));
    write(&fixture, "train.py", TRAIN);
    write(&fixture, "data/points.csv", "1,2\n2,4\n3,6\n");
    let rates = Vec::from_iter((1..=10).map(|n| f64::from(n) / 1000.0));
    let grid = format!("--grid=lr={}", Vec::from_iter(rates.iter().map(f64::to_string)).join(","));
    let line = "python3 train.py $lr | tee train.log";
    let run =
        fixture.stado.spawn(&["run", "--vram=24", &grid, "--checkpoint=checkpoints", "--", line]);

    let third = || fixture.stado.json(&["status", "b1.3"])["jobs"][0].take();
    wait_until("the batch is queued", || fixture.stado.run(&["status", "b1"]).code == Some(0));
    wait_until("the third job has a checkpoint", || third()["checkpoint"].is_object());
    let machine = fixture.vendor.machines().into_iter().find(|it| third()["machine"] == it.name);
    fixture.vendor.lose(&machine.unwrap().id);
    run.finish().success();

    let mut models = BTreeSet::new();
    for (job, rate) in (1..).zip(rates) {
        let model = result(&fixture, &format!("b1/{job}/outputs/model.txt"));
        // Each step closes 14 times the rate of the gap to 2.
        let expected = 2.0 * (1.0 - (1.0 - 14.0 * rate).powi(10));
        assert!((model.parse::<f64>().unwrap() - expected).abs() < 1e-9, "{job}: {model}");
        let log = if job == 3 { "resumed at 5\ndone\n" } else { "done\n" };
        assert_eq!(result(&fixture, &format!("b1/{job}/train.log")), log);
        assert_eq!(
            result(&fixture, &format!("b1/{job}/checkpoints/train.log")).lines().count(),
            10
        );
        models.insert(model);
    }
    assert_eq!((models.len(), third()["attempts"].as_u64()), (10, Some(2)));
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn a_machine_runs_lines_as_a_terminal_does_and_hides_no_failure() {
    let Some(fixture) = Fixture::booting() else { return };
    write(&fixture, "vars", "false\nA=sourced");
    let line = "source vars\n[[ -n $A ]] && (sleep 0.5; echo $A {1..3}) &> log";
    run(&fixture, &[], line).success();
    assert_eq!(result(&fixture, "b1/log"), "sourced 1 2 3\n");
    assert_eq!(run(&fixture, &[], "sh -c 'exit 3'\necho second").code, Some(3));
    assert_eq!(run(&fixture, &[], "sh -c 'exit 4' | tee log").code, Some(4));
    run(&fixture, &[], "yes | head -1").success();

    let flags = ["--env=PATH=/opt/x:$PATH", "--setup=mkdir v; export PATH=$PWD/v:$PATH"];
    let line = "ls -d v; [[ $PATH == $PWD/v:/opt/x:* && ${#TMPDIR} -le 41 ]]";
    assert_eq!(run(&fixture, &flags, line).success().stdout, "v\n");
    let line = "setpriv --reuid=nobody mktemp; echo final >$STADO_CHECKPOINT_DIR/model";
    run(&fixture, &[], line).success();
    assert_eq!(result(&fixture, "b6/checkpoint/model"), "final\n");
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn a_machine_sends_only_what_fits_the_limit_and_says_so_at_once() {
    let Some(fixture) = Fixture::booting() else { return };
    fixture.set("storage.max_outputs", "4MB");
    let line = format!(
        "head -c 8000000 /dev/urandom | tee model.bin >$STADO_CHECKPOINT_DIR/state
        echo 0.93 >metric; {BLOCKED_JOB}"
    );
    let run = fixture.start(&line);
    wait_until("the log says so", || run.stdout().contains("over storage.max_outputs"));
    wait_until("status says so", || {
        fixture.stado.run(&["status", "b1"]).stdout.contains("storage.max_outputs")
    });
    unblock_job(&fixture.machine(0));
    let run = run.finish();
    assert_eq!((run.code, &*result(&fixture, "b1/metric")), (Some(1), "0.93\n"), "{run:?}");
    assert_contains(&run.stderr, "model.bin");
    assert!(fixture.job("b1")["history"][0]["output_bytes"].as_u64().unwrap() < 1000);
}
