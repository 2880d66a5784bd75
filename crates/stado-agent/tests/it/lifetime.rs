//! Starting, stopping and restarting the agent.

use std::fs;

use rustix::process::Signal;
use stado_model::Outcome;
use stado_protocol::link::ToAgent;

use crate::checkpoints::SAVES_WHEN_STOPPED;
use crate::harness::{ALREADY_RUNNING, Harness, id, is_alive, shell};

#[test]
fn a_folder_has_one_agent() {
    let harness = Harness::new();
    let (agent, _link) = harness.connected_agent();
    assert_eq!(harness.agent().exit_code(), Some(ALREADY_RUNNING));
    assert_eq!(harness.pid("agent/agent.lock"), agent.pid());
}

#[test]
fn sigint_or_a_shutdown_message_ends_the_jobs_without_a_result() {
    let harness = Harness::new();
    for signal in [Some(Signal::INT), None] {
        let (mut agent, mut link) = harness.connected_agent();
        assert_eq!(link.greeting.attempts, []);
        link.start("b1.0.1", shell(&format!("{}; sleep 120", harness.detached_process("escapee"))));
        let detached_process = harness.pid("escapee");
        match signal {
            Some(signal) => agent.signal(signal),
            None => link.send(&ToAgent::Shutdown { reason: "idle".to_owned() }),
        }
        link.read_to_end();
        assert_eq!(agent.exit_code(), Some(0));
        assert_eq!(link.of("b1.0.1").outcome, None);
        assert!(!is_alive(detached_process));
        fs::remove_file(harness.path("escapee")).unwrap();
    }
}

#[test]
fn sigterm_stops_the_jobs_and_delivers_their_checkpoints_before_the_agent_exits() {
    let harness = Harness::new();
    let (mut agent, mut link) = harness.connected_agent();
    link.start("b1.0.1", shell(SAVES_WHEN_STOPPED));
    link.read_until(|link| link.of("b1.0.1").log == b"ready\n");
    agent.signal(Signal::TERM);
    let interrupted = Outcome::Interrupted("its agent was told to shut down".to_owned());
    assert_eq!(link.finish("b1.0.1").0, interrupted);
    assert_eq!(link.saves("b1.0.1", "state"), ["last\n"]);
    assert!(link.capacity.is_leaving);

    assert_eq!(link.run("b1.1.1", shell("echo ran")), (interrupted, String::new()));
    for attempt in ["b1.0.1", "b1.1.1"] {
        link.send(&ToAgent::AckResult { attempt: id(attempt) });
    }
    assert_eq!(agent.exit_code(), Some(0));
}

#[test]
fn a_checkpoint_that_could_not_be_delivered_at_a_shutdown_comes_with_the_next_run() {
    let harness = Harness::new();
    let (mut agent, mut link) = harness.connected_agent();
    link.start("b1.0.1", shell(SAVES_WHEN_STOPPED));
    link.read_until(|link| link.of("b1.0.1").log == b"ready\n");
    fs::rename(harness.path("socket"), harness.path("away")).unwrap();
    link.disconnect();
    agent.signal(Signal::TERM);
    assert_eq!(agent.exit_code(), Some(0));

    fs::rename(harness.path("away"), harness.path("socket")).unwrap();
    let (_agent, mut link) = harness.connected_agent();
    assert!(matches!(link.finish("b1.0.1").0, Outcome::Interrupted(_)));
    assert_eq!(link.saves("b1.0.1", "state"), ["last\n"]);
    assert!(!link.capacity.is_leaving);
}

#[test]
fn after_a_kill_the_next_run_ends_what_was_left_and_delivers_what_was_complete() {
    let harness = Harness::new();
    let (mut agent, mut link) = harness.connected_agent();
    let first_run = link.greeting.run.clone();
    link.run("b1.0.1", shell(r#"echo done; printf weights >"$STADO_OUTPUT_DIR/model""#));
    link.run("b1.1.1", shell("echo a log that a power cut empties"));
    let line = format!(
        r#"{}; echo $$ >"$TEST_DIR/leader"; exec env -i sleep 120"#,
        harness.detached_process("escapee")
    );
    link.start("b1.2.1", shell(&line));
    link.start(
        "b1.3.1",
        shell(r#"sleep 120 & echo $! >"$TEST_DIR/orphan"; echo $$ >"$TEST_DIR/dies"; wait"#),
    );
    let left = ["leader", "escapee", "orphan"].map(|name| harness.pid(name));
    let dies = harness.pid("dies");
    link.run("b1.4.1", shell("true"));

    agent.signal(Signal::KILL);
    assert_eq!(agent.exit_code(), None);
    rustix::process::kill_process(dies, Signal::KILL).unwrap();
    fs::write(harness.path("agent/attempts/b1.1.1/log"), "").unwrap();
    assert_eq!(left.map(is_alive), [true; 3]);

    let (_agent, mut link) = harness.connected_agent();
    assert_eq!(left.map(is_alive), [false; 3]);
    assert_ne!(link.greeting.run, first_run);
    assert_eq!(link.greeting.attempts, [id("b1.0.1"), id("b1.4.1")]);
    assert_eq!(link.finish("b1.0.1"), (Outcome::Exited(0), "done\n".to_owned()));
    assert_eq!(link.output("b1.0.1", "model"), b"weights");
}

#[test]
fn without_a_coordinator_it_exits_and_keeps_its_results_for_the_next_run() {
    let harness = Harness::new();
    let (mut agent, mut link) = harness.connected_agent();
    let result = link.run("b1.0.1", shell("echo kept"));
    fs::rename(harness.path("socket"), harness.path("away")).unwrap();
    link.disconnect();
    assert_eq!(agent.exit_code(), Some(0));

    fs::rename(harness.path("away"), harness.path("socket")).unwrap();
    let (_agent, mut link) = harness.connected_agent();
    assert_eq!(link.finish("b1.0.1"), result);
}
