//! Stopping all of a job's processes, and no others.

use std::fs;
use std::time::Duration;

use stado_model::Outcome;
use stado_protocol::link::AgentJob;
use stado_protocol::link::ToAgent;

use crate::harness::{Agent, Harness, id, is_alive, shell, until, wait_until};

#[test]
fn a_cancel_ends_a_process_that_escaped_and_spares_the_neighbours() {
    let harness = Harness::new();
    let (_agent, mut link) = harness.connected_agent();
    link.start("b1.0.1", shell(&format!("{}; sleep 120", harness.detached_process("ours"))));
    link.start(
        "b1.1.1",
        shell(&format!("{}; {}", harness.detached_process("theirs"), until("go"))),
    );
    let ours = harness.pid("ours");
    let theirs = harness.pid("theirs");

    link.send(&ToAgent::Stop { attempt: id("b1.0.1") });
    assert_eq!(link.finish("b1.0.1").0, Outcome::Cancelled);
    assert!(!is_alive(ours));
    assert!(is_alive(theirs));

    // The neighbour exits by itself, while what it left holds its output open.
    fs::write(harness.path("go"), "").unwrap();
    assert_eq!(link.finish("b1.1.1").0, Outcome::Exited(0));
    assert!(!is_alive(theirs));
}

#[test]
fn a_timeout_kills_a_tree_that_ignores_sigterm_and_keeps_the_outputs() {
    let harness = Harness::new();
    let (_agent, mut link) = harness.connected_agent();
    let line = format!(
        r#"trap '' TERM; printf partial >"$STADO_OUTPUT_DIR/model"; {}; sleep 120"#,
        harness.detached_process("escapee")
    );
    let spec = AgentJob { timeout: Some(Duration::from_secs(1)), ..shell(&line) };
    assert_eq!(link.run("b1.0.1", spec).0, Outcome::TimedOut);
    assert!(!is_alive(harness.pid("escapee")));
    assert_eq!(link.output("b1.0.1", "model"), b"partial");
}

#[test]
fn a_child_may_save_its_work_after_the_shell_above_it_has_died() {
    let harness = Harness::new();
    let (_agent, mut link) = harness.connected_agent();
    let save =
        format!(r#"echo saving; {}; printf saved >"$STADO_OUTPUT_DIR/state"; exit"#, until("go"));
    let child = format!("trap '{save}' TERM; echo ready; while :; do sleep 0.01; done 2>/dev/null");
    link.start("b1.0.1", shell(&format!("({child}); echo unreached")));
    link.read_until(|link| link.of("b1.0.1").log == b"ready\n");
    link.send(&ToAgent::Stop { attempt: id("b1.0.1") });
    link.read_until(|link| link.of("b1.0.1").log == b"ready\nsaving\n");

    // Another job that ends meanwhile neither waits for it nor ends it.
    assert_eq!(link.run("b1.1.1", shell("sleep 120 &")).0, Outcome::Exited(0));
    fs::write(harness.path("go"), "").unwrap();
    assert_eq!(link.finish("b1.0.1"), (Outcome::Cancelled, "ready\nsaving\n".to_owned()));
    assert_eq!(link.output("b1.0.1", "state"), b"saved");
}

#[test]
fn a_job_acknowledged_while_running_is_stopped_and_leaves_no_result() {
    let harness = Harness::new();
    let (_agent, mut link) = harness.connected_agent();
    link.start("b1.0.1", shell(r#"echo $$ >"$TEST_DIR/job"; sleep 120"#));
    let job = harness.pid("job");
    link.send(&ToAgent::AckResult { attempt: id("b1.0.1") });
    wait_until("its folder to go", || harness.is_empty("agent/attempts"));
    assert!(!is_alive(job));
    link.run("b1.1.1", shell("true"));
    assert_eq!(link.of("b1.0.1").outcome, None);
}

#[test]
fn a_child_that_the_agent_inherited_is_not_taken_for_a_jobs() {
    let harness = Harness::new();
    let agent = harness.command();
    let mut wrapper = std::process::Command::new("sh");
    let line =
        format!(r#"({}) & echo $! >"$TEST_DIR/inherited"; exec "$0" "$@" >/dev/null"#, until("go"));
    wrapper.args(["-c", &line]).arg(agent.get_program()).args(agent.get_args());
    wrapper.envs(agent.get_envs().map(|(name, value)| (name, value.unwrap())));
    let _agent = Agent::start(&mut wrapper);

    let mut link = harness.accept().welcome();
    assert_eq!(link.run("b1.0.1", shell("sleep 120 &")).0, Outcome::Exited(0));
    let inherited = harness.pid("inherited");
    assert!(is_alive(inherited));
    fs::write(harness.path("go"), "").unwrap();
    wait_until("its end", || !is_alive(inherited));
}
