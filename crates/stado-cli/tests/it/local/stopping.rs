//! Timeouts, cancels and signals.

use rustix::process::Signal;

use super::{gate, is_alive, job, local, open_gate, read, shared, wait_for_log, write_program};
use crate::support::{Stado, assert_contains, wait_until};

/// A job that writes an output, and starts a child in its own session whose process id is in
/// `escapee`.
fn job_with_detached_child(stado: &Stado) -> String {
    let pid = shared(stado, "escapee").display().to_string();
    write_program(
        &stado.working_folder().join("escape"),
        &format!("echo $$ >'{pid}'; echo escaped; {}", gate(stado)),
    );
    format!("echo partial >$STADO_OUTPUT_DIR/file; (setsid ./escape &); {}", gate(stado))
}

#[test]
#[ignore = "needs setsid"]
fn a_timeout_ends_a_child_that_left_the_group_and_returns_the_outputs() {
    let stado = local();
    let run = stado.run(&["run", "--timeout", "2S", "--", &job_with_detached_child(&stado)]);
    assert_eq!((run.code, run.stdout.lines().next()), (Some(124), Some("escaped")), "{run:?}");
    assert!(!is_alive(&shared(&stado, "escapee")));
    assert_eq!(job(&stado, "b1")["reason"], "timeout");
    assert_eq!(read(&stado, "stado-results/b1/file"), "partial\n");
}

#[test]
#[ignore = "needs setsid"]
fn a_cancel_ends_a_child_that_left_the_group_and_returns_the_outputs() {
    let stado = local();
    let run = stado.spawn(&["run", "--", &job_with_detached_child(&stado)]);
    wait_for_log(&stado, "b1", "escaped");
    assert!(is_alive(&shared(&stado, "escapee")));
    assert_eq!(stado.run(&["cancel", "b1"]).success().stdout, "b1: 1 cancelled\n");
    assert!(!is_alive(&shared(&stado, "escapee")));
    assert_eq!(run.finish().code, Some(1));
    assert_eq!(read(&stado, "stado-results/b1/file"), "partial\n");
}

#[test]
fn a_job_that_times_out_fails_with_124() {
    let stado = local();
    let run = stado.run(&["run", "--timeout", "100ms", "--", &gate(&stado)]);
    assert_eq!(run.code, Some(124));
    assert_contains(&run.stderr, "b1.0 failed (timeout)");
}

#[test]
fn a_signal_to_run_without_a_terminal_cancels_and_fetches_what_the_job_then_saves() {
    let stado = local();
    let save = "echo saved >$STADO_OUTPUT_DIR/file; exit";
    let line = format!("trap '{save}' TERM; echo ready; {}", gate(&stado));
    for (batch, signal, code) in [("b1", Signal::TERM, 143), ("b2", Signal::INT, 130)] {
        let run = stado.spawn(&["run", "--", &line]);
        wait_until("the job runs", || run.stdout() == "ready\n");
        run.signal(signal);
        assert_eq!(run.finish().code, Some(code));
        assert_eq!(job(&stado, batch)["state"], "cancelled");
        assert_eq!(read(&stado, &format!("stado-results/{batch}/file")), "saved\n");
    }
}

#[test]
fn a_job_outlives_a_run_that_is_killed() {
    let stado = local();
    let run = stado.spawn(&["run", "--", &format!("echo ready; {}", gate(&stado))]);
    wait_for_log(&stado, "b1", "ready");
    drop(run);
    open_gate(&stado);
    stado.run(&["wait", "b1"]).success();
}
