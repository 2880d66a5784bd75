//! Jobs whose coordinator or agent is killed.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};

use super::{gate, is_alive, job, local, logs, open_gate, read, shared, wait_for_log};
use crate::support::{Stado, assert_contains, wait_until};

/// A job that adds its process id to `starts`, prints on both sides of the gate and leaves a file.
fn counted_job(stado: &Stado) -> String {
    format!(
        "echo $$ >>'{}'; echo before; {}; echo after | tee $STADO_OUTPUT_DIR/file",
        shared(stado, "starts").display(),
        gate(stado)
    )
}

fn starts(stado: &Stado) -> usize {
    fs::read_to_string(shared(stado, "starts")).unwrap().lines().count()
}

fn kill(holder: impl Fn() -> Option<Pid>) {
    let pid = holder().unwrap();
    kill_process(pid, Signal::KILL).unwrap();
    wait_until("the process has gone", || holder() != Some(pid));
}

#[track_caller]
fn assert_ran_once(stado: &Stado) {
    stado.run(&["wait", "b1"]).success();
    assert_eq!((starts(stado), job(stado, "b1")["attempts"].as_u64()), (1, Some(1)));
    assert_eq!(logs(stado, "b1"), "before\nafter\n");
    stado.run(&["results", "b1", "out"]).success();
    assert_eq!(read(stado, "out/file"), "after\n");
}

#[test]
fn an_attached_run_survives_two_killed_coordinators() {
    let stado = local();
    let run = stado.spawn(&["run", "--", &counted_job(&stado)]);
    wait_until("the job runs", || run.stdout() == "before\n");
    kill(|| stado.coordinator_pid());
    wait_until("run starts another", || stado.run(&["status"]).success().stderr.is_empty());
    kill(|| stado.coordinator_pid());
    open_gate(&stado);
    assert_eq!(run.finish().success().stdout, "before\nafter\n");
    assert_ran_once(&stado);
}

#[test]
fn a_job_that_ends_while_no_coordinator_runs_is_collected_by_the_next() {
    let stado = local();
    stado.run(&["submit", "--", &counted_job(&stado)]).success();
    wait_for_log(&stado, "b1", "before");
    kill(|| stado.coordinator_pid());
    open_gate(&stado);
    wait_until("the job has ended", || !is_alive(&shared(&stado, "starts")));

    let status = stado.run(&["status"]).success();
    assert_contains(&status.stdout, "1 running");
    assert_contains(&status.stderr, "warning: no coordinator is running");
    assert_eq!(stado.coordinator_pid(), None);
    assert_ran_once(&stado);
}

#[test]
fn a_result_survives_killing_both_its_agent_and_its_coordinator() {
    let stado = local();
    stado.run(&["submit", "--", &counted_job(&stado)]).success();
    wait_for_log(&stado, "b1", "before");
    kill(|| stado.coordinator_pid());
    open_gate(&stado);
    let record = stado.home().join("agent/attempts/b1.0.1/b1.0.1.record");
    wait_until("the agent has the result", || {
        fs::read_to_string(&record).unwrap().contains("ended")
    });
    kill(|| stado.agent_pid());
    assert_ran_once(&stado);
}

#[test]
fn a_killed_agents_job_is_ended_before_it_runs_again() {
    let stado = local();
    let run = stado.spawn(&["run", "--", &counted_job(&stado)]);
    wait_until("the job runs", || run.stdout() == "before\n");
    fs::copy(shared(&stado, "starts"), shared(&stado, "first")).unwrap();
    kill(|| stado.agent_pid());
    wait_until("it runs again", || starts(&stado) == 2);
    assert!(!is_alive(&shared(&stado, "first")));
    open_gate(&stado);

    let run = run.finish().success();
    assert!(run.stdout.ends_with("\nbefore\nafter\n"), "{run:?}");
    assert_contains(&run.stderr, "attempt 1 was lost: its agent restarted");
    assert_eq!(job(&stado, "b1")["attempts"], 2);
}

#[test]
fn a_job_continues_when_its_coordinator_is_stopped() {
    let stado = local();
    stado.run(&["submit", "--", &counted_job(&stado)]).success();
    wait_for_log(&stado, "b1", "before");
    let stopped = stado.run(&["coordinator", "stop"]).success();
    assert_contains(&stopped.stderr, "no result is collected");
    assert!(is_alive(&shared(&stado, "starts")));
    open_gate(&stado);
    assert_ran_once(&stado);
}
