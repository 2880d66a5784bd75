//! When a coordinator starts and stops.

use std::collections::BTreeSet;
use std::fs;

use rustix::process::Signal;
use serde_json::json;

use super::{gate, job, local, logs, open_gate, read, wait_for_log};
use crate::support::{Stado, assert_contains, wait_until};

fn background_log(stado: &Stado) -> String {
    fs::read_to_string(stado.home().join("coordinator.log")).unwrap()
}

#[test]
fn a_background_coordinator_and_its_agent_exit_when_idle() {
    let stado = local();
    stado.run(&["run", "--", "true"]).success();
    assert_contains(&background_log(&stado), "coordinating");
    wait_until("both have gone", || stado.coordinator_pid().or(stado.agent_pid()).is_none());
    assert!(!stado.home().join("stado.sock").exists());
}

#[test]
fn reads_create_nothing_start_no_coordinator_and_work_without_one() {
    let stado = local();
    assert_eq!(stado.run(&["status"]).success().stdout, "no jobs\n");
    for args in [&["logs", "b1"][..], &["results", "b1", "out"], &["wait", "b1"], &["cancel", "b1"]]
    {
        assert_contains(&stado.refusal(args, ""), "there is no batch b1");
    }
    assert!(!stado.home().exists());

    stado.run(&["run", "--", "echo said | tee $STADO_OUTPUT_DIR/file"]).success();
    assert_eq!(stado.json(&["coordinator", "stop"]), json!({"stopped": true}));
    assert_eq!(job(&stado, "b1")["state"], "succeeded");
    assert_eq!(logs(&stado, "b1"), "said\n");
    stado.run(&["results", "b1", "out"]).success();
    assert_eq!(read(&stado, "out/file"), "said\n");
    assert_eq!(stado.json(&["coordinator", "stop"]), json!({"stopped": false}));

    wait_until("the agent has gone", || stado.agent_pid().is_none());
    let log = background_log(&stado);
    assert!(log.matches("coordinating").count() == 1 && !log.contains("WARN"), "{log}");
}

#[test]
fn concurrent_first_commands_start_only_one_coordinator() {
    let stado = local();
    let runs = [(); 6].map(|()| stado.spawn(&["run", "--", "echo $STADO_JOB_ID"]));
    let jobs = BTreeSet::from(runs.map(|run| run.finish().success().stdout));
    assert_eq!(jobs, (1..=6).map(|batch| format!("b{batch}.0\n")).collect());
    assert_eq!(background_log(&stado).matches("coordinating").count(), 1);
}

#[test]
fn an_override_that_the_coordinator_lacks_is_refused_until_it_is_stopped() {
    let mut stado = local();
    stado.run(&["submit", "--", &gate(&stado)]).success();
    stado.env("STADO_COORDINATOR_TICK", "3s");
    let refused = stado.run(&["submit", "--json", "--", "true"]);
    assert_eq!((refused.code, &refused.json()["error_code"]), (Some(1), &json!("config")));
    assert_contains(&refused.stdout, "STADO_COORDINATOR_TICK overrides coordinator.tick");
    assert_contains(&refused.stdout, "`stado coordinator stop`");

    stado.run(&["coordinator", "stop"]).success();
    assert_eq!(stado.json(&["submit", "--", "true"])["batch"], "b2");
}

#[test]
fn a_foreground_coordinator_serves_refuses_a_second_and_stops_on_request() {
    let stado = local();
    for signal in [None, Some(Signal::TERM)] {
        let coordinator = stado.spawn(&["coordinator"]);
        wait_until("it listens", || stado.home().join("stado.sock").exists());
        stado.run(&["run", "--", "true"]).success();
        for args in [&["coordinator"][..], &["coordinator", "--once"]] {
            let second = stado.run(args);
            assert_eq!(second.code, Some(1));
            assert_contains(&second.stderr, "a coordinator is already running");
        }
        match signal {
            Some(signal) => coordinator.signal(signal),
            None => drop(stado.run(&["coordinator", "stop"]).success()),
        }
        assert_eq!(coordinator.finish().success().stdout, "");
    }
}

#[test]
fn repeated_single_ticks_finish_a_batch() {
    let stado = local();
    let cpus = std::thread::available_parallelism().unwrap().to_string();
    let line = format!("echo $STADO_INDEX; {}", gate(&stado));
    stado.run(&["submit", "--array", "1-2", "--cpus", &cpus, "--", &line]).success();
    wait_for_log(&stado, "b1", "1");
    stado.run(&["coordinator", "stop"]).success();
    open_gate(&stado);
    wait_until("both jobs have succeeded", || {
        stado.run(&["coordinator", "--once"]).success();
        assert_eq!(stado.coordinator_pid(), None);
        stado.json(&["status"])["counts"]["succeeded"] == 2
    });
    assert_eq!(logs(&stado, "b1"), "1\n2\n");
}

#[test]
#[cfg(target_os = "linux")]
fn a_coordinator_raises_its_limit_on_open_files() {
    let stado = local();
    let submit = stado.command(&["submit", "--", &gate(&stado)]);
    let mut shell = std::process::Command::new("/bin/sh");
    shell.args(["-c", r#"ulimit -Sn 128 && exec "$@""#, "sh"]);
    shell.arg(submit.get_program()).args(submit.get_args()).current_dir(stado.working_folder());
    shell.env_clear().envs(submit.get_envs().filter_map(|(name, value)| Some((name, value?))));
    assert!(shell.output().unwrap().status.success());

    let pid = stado.coordinator_pid().unwrap().as_raw_nonzero();
    let limits = fs::read_to_string(format!("/proc/{pid}/limits")).unwrap();
    let line = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
    let figures: Vec<u64> = line.split_whitespace().take(2).flat_map(str::parse).collect();
    assert!(figures[0] > 128 && figures[0] == figures[1].min(65_536), "{line}");
}
