//! `--setup`.

use std::fs;

use rustix::process::{Signal, kill_process};

use super::{gate, is_alive, job, local, logs, open_gate, shared, wait_for_log};
use crate::support::{Stado, assert_contains, wait_until};

/// `line`, after a command that adds the process's id to `setups`.
fn counted(stado: &Stado, line: &str) -> String {
    format!("echo $$ >>'{}'; {line}", shared(stado, "setups").display())
}

fn setups(stado: &Stado) -> usize {
    fs::read_to_string(shared(stado, "setups")).unwrap_or_default().lines().count()
}

fn end_agent(stado: &Stado, signal: Signal) {
    let agent = stado.agent_pid().unwrap();
    kill_process(agent, signal).unwrap();
    wait_until("the agent has gone", || stado.agent_pid() != Some(agent));
}

#[test]
fn a_setup_runs_once_before_any_job_with_the_batchs_variables() {
    let mut stado = local();
    stado.env("TOKEN", "a secret value");
    let setup = counted(&stado, "echo setup $A $TOKEN ${x-none} >&2; sleep 0.2; echo made >file");
    let flags = ["--no-workdir", "--grid=x=1,2,3,4", "--env=A=a", "--secret=TOKEN"];
    let run = stado.run(&[&["run", "--setup", &setup], &flags[..], &["--", "cat file"]].concat());
    let log = run.success().stdout;
    let (own, others): (Vec<_>, Vec<_>) = log.lines().partition(|line| *line == "made");
    assert_eq!((own.len(), others.len(), setups(&stado)), (4, 1, 1), "{log}");
    assert!(logs(&stado, "b1.1").starts_with("setup "), "{log}");
    assert!(others[0].starts_with("setup a ") && others[0].ends_with(" none"), "{log}");
    assert!(!log.contains("secret value") && others[0] != "setup a none", "{log}");

    let prepared = stado.home().join("agent/prepared");
    wait_until("its copy is deleted", || fs::read_dir(&prepared).unwrap().count() == 0);
}

#[test]
fn a_setup_that_fails_twice_fails_the_jobs_with_its_code_and_a_retry_adds_a_try() {
    let stado = local();
    let setup = counted(&stado, "echo no network; [ $STADO_ATTEMPT = 3 ] || exit 7");
    let flags = ["run", "--array=1-3", "--parallel=1", "--setup", &setup];
    let run = stado.run(&[&flags[..], &["--", "echo ran"]].concat());
    assert_eq!((run.code, setups(&stado)), (Some(7), 2), "{run:?}");
    assert_eq!(job(&stado, "b1.1")["reason"], "setup failed: exit code 7");
    assert_contains(&logs(&stado, "b1.1"), "no network\n");
    let reason = "setup failed: exit code 7; its output is in the log of b1.1";
    assert_eq!(job(&stado, "b1.3")["reason"], reason);
    assert!(!run.stdout.contains("ran"));

    stado.run(&[&flags[..], &["--retries=1", "--", "true"]].concat()).success();
    assert_eq!(setups(&stado), 5);
}

#[test]
fn a_failed_setup_is_run_again_once_its_batch_is_resumed() {
    let stado = local();
    let setup = counted(&stado, &format!("[ -e '{}' ]", shared(&stado, "gate").display()));
    stado.run(&["submit", "--array=1-8", "--parallel=1", "--setup", &setup, "--", "true"]);
    wait_until("it pauses", || stado.json(&["status", "b1"])["batches"][0]["paused"] == true);
    open_gate(&stado);
    let resumed = stado.run(&["update", "b1", "--resume"]).success();
    assert_eq!(resumed.stdout, "b1 is resumed: parallel 1\n");
    assert_eq!(stado.run(&["wait", "b1"]).stdout, "b1: 8 succeeded\n");
    assert_eq!(setups(&stado), 3);
}

#[test]
fn a_setup_is_stopped_by_a_timeout_and_by_a_cancel() {
    let stado = local();
    let setup = counted(&stado, &format!("echo began; {}", gate(&stado)));
    assert_eq!(
        stado.run(&["run", "--timeout=1s", "--setup", &setup, "--", "true"]).code,
        Some(124)
    );
    assert_eq!(job(&stado, "b1")["reason"], "setup failed: timeout");
    fs::remove_file(shared(&stado, "setups")).unwrap();

    stado
        .run(&["submit", "--array=1-2", "--parallel=1", "--setup", &setup, "--", "true"])
        .success();
    wait_for_log(&stado, "b2.1", "began");
    fs::rename(shared(&stado, "setups"), shared(&stado, "first")).unwrap();
    assert_eq!(stado.run(&["cancel", "b2.1"]).stdout, "b2.1: 1 cancelled\n");
    assert!(!is_alive(&shared(&stado, "first")));
    open_gate(&stado);
    stado.run(&["wait", "b2.2"]).success();
    assert_eq!(logs(&stado, "b2.2"), "began\n");
}

#[test]
fn a_restarted_agent_repeats_an_unfinished_setup() {
    let stado = local();
    let setup = counted(&stado, &format!("{}; echo made >file", gate(&stado)));
    let run = stado.spawn(&["run", "--setup", &setup, "--", "cat file"]);
    wait_until("the setup runs", || setups(&stado) == 1);
    end_agent(&stado, Signal::KILL);
    wait_until("it runs again", || setups(&stado) == 2);
    open_gate(&stado);
    assert_eq!(run.finish().success().stdout, "made\n");
}

#[test]
fn a_restarted_agent_keeps_what_a_finished_setup_made() {
    let stado = local();
    let line = format!("[ $(cat file) = $PWD ] && echo try $STADO_ATTEMPT; {}", gate(&stado));
    let run = stado.spawn(&["run", "--setup", &counted(&stado, "pwd >file"), "--", &line]);
    for (attempt, signal) in [("try 1", Signal::KILL), ("try 2", Signal::TERM)] {
        wait_for_log(&stado, "b1", attempt);
        end_agent(&stado, signal);
    }
    open_gate(&stado);
    assert_contains(&run.finish().success().stdout, "try 3\n");
    assert_eq!(setups(&stado), 1);
}
