//! Saving, sending and restoring checkpoints.

use std::fs;
use std::time::Duration;

use stado_model::{Bundle, Outcome};
use stado_protocol::link::AgentJob;
use stado_protocol::link::ToAgent;

use crate::coordinator::Link;
use crate::harness::{Harness, id, random_bytes, shell, until};

/// Prints `ready`, and on SIGTERM writes `last` to the file `state` and makes `$TEST_DIR/stopped`.
pub const SAVES_WHEN_STOPPED: &str = r#"cd "$STADO_CHECKPOINT_DIR"
    trap 'echo last >state; touch "$TEST_DIR/stopped"; exit' TERM
    echo ready; while :; do sleep 0.01; done 2>/dev/null"#;
/// Longer than the agent takes to save a small folder that is left alone.
const WAIT_FOR_SAVE: &str = "sleep 4";

fn in_folder(line: &str) -> AgentJob {
    AgentJob { retries: 1, ..shell(&format!(r#"cd "$STADO_CHECKPOINT_DIR"; {line}"#)) }
}

fn stop(link: &mut Link, attempt: &str) -> String {
    link.send(&ToAgent::Stop { attempt: id(attempt) });
    let (outcome, log) = link.finish(attempt);
    assert_eq!(outcome, Outcome::Cancelled);
    log
}

/// Runs a job that fails with this checkpoint.
fn checkpoint_of(link: &mut Link, line: &str) -> Bundle {
    assert_eq!(link.run("b1.0.1", in_folder(&format!("{line}; exit 3"))).0, Outcome::Exited(3));
    link.checkpoints("b1.0.1").pop().unwrap()
}

#[test]
fn each_change_is_saved_once_while_the_job_runs() {
    let harness = Harness::new();
    let (_agent, mut link) = harness.connected_agent();
    let first = until("first");
    let second = until("second");
    let line = format!(
        "echo 1 >state; {first}; echo 2 >state; {second}; {WAIT_FOR_SAVE}; echo up; sleep 120"
    );
    link.start("b1.0.1", in_folder(&line));
    for (saves, gate) in [(1, "first"), (2, "second")] {
        link.read_until(|link| link.saves("b1.0.1", "state").len() == saves);
        fs::write(harness.path(gate), "").unwrap();
    }
    link.read_until(|link| link.of("b1.0.1").log == b"up\n");
    stop(&mut link, "b1.0.1");
    assert_eq!(link.saves("b1.0.1", "state"), ["1\n", "2\n"]);
}

#[test]
fn a_small_folder_that_keeps_changing_is_saved_too() {
    let harness = Harness::new();
    let (_agent, mut link) = harness.connected_agent();
    link.start("b1.0.1", in_folder("while :; do echo $((n += 1)) >state; sleep 0.2; done"));
    link.read_until(|link| !link.saves("b1.0.1", "state").is_empty());
    assert!(link.saves("b1.0.1", "state")[0].trim().parse::<u32>().is_ok());
}

#[test]
fn the_last_checkpoint_is_sent_however_the_job_ends_unless_it_is_empty() {
    let harness = Harness::new();
    let (_agent, mut link) = harness.connected_agent();
    link.run("b1.0.1", in_folder("mkdir empty; exit 1"));
    assert_eq!(link.checkpoints("b1.0.1"), []);
    link.run("b1.1.1", in_folder("echo 1 >state"));
    link.run("b1.2.1", AgentJob { retries: 0, ..in_folder("echo 1 >state; exit 1") });
    for attempt in ["b1.1.1", "b1.2.1"] {
        assert_eq!(link.saves(attempt, "state"), ["1\n"]);
        assert_eq!(link.of(attempt).summary.checkpoint_path.as_deref(), Some("checkpoint"));
        assert_eq!(link.store.saved(attempt, "outputs"), []);
    }
}

#[test]
fn a_file_that_stays_open_delays_a_save_only_briefly() {
    let harness = Harness::new();
    let (_agent, mut link) = harness.connected_agent();
    let line =
        "exec 3>metrics.csv 4>events.db; echo row >&3; echo half >&4; echo 1 >state; sleep 120";
    link.start("b1.0.1", in_folder(line));
    link.read_until(|link| !link.saves("b1.0.1", "state").is_empty());
    assert_eq!(link.saves("b1.0.1", "metrics.csv"), ["row\n"]);
    stop(&mut link, "b1.0.1");
    assert_eq!(link.output("b1.0.1", "checkpoint/events.db"), b"half\n");
}

#[test]
fn a_resumed_job_that_reopens_its_saved_log_keeps_saving() {
    let harness = Harness::new();
    let (_agent, mut link) = harness.connected_agent();
    let root = checkpoint_of(&mut link, "echo 1 >state; echo first >log.json");
    let line = "exec 3>>log.json; echo second >&3; sleep 5; echo 2 >state; sleep 120";
    link.start_from("b1.0.2", in_folder(line), Some(root));
    link.read_until(|link| !link.saves("b1.0.2", "state").is_empty());
    assert_eq!(link.saves("b1.0.2", "state"), ["2\n"]);
    assert_eq!(link.saves("b1.0.2", "log.json"), ["first\nsecond\n"]);
}

#[test]
fn what_a_job_writes_at_its_timeout_is_saved() {
    let harness = Harness::new();
    let (_agent, mut link) = harness.connected_agent();
    let spec = AgentJob { timeout: Some(Duration::from_secs(2)), ..shell(SAVES_WHEN_STOPPED) };
    assert_eq!(link.run("b1.0.1", spec).0, Outcome::TimedOut);
    assert_eq!(link.saves("b1.0.1", "state"), ["last\n"]);
}

#[test]
fn a_file_that_is_half_written_never_replaces_the_last_good_checkpoint() {
    let harness = Harness::new();
    let (_agent, mut link) = harness.connected_agent();
    let half =
        format!("echo whole >state; {}; exec 3>state; printf ha >&3; {WAIT_FOR_SAVE}", until("go"));
    link.start("b1.0.1", in_folder(&format!("{half}; echo up; sleep 120")));
    link.start("b1.1.1", in_folder(&format!("{half}; kill -KILL $$")));
    let attempts = ["b1.0.1", "b1.1.1"];
    link.read_until(|link| attempts.iter().all(|it| !link.saves(it, "state").is_empty()));
    fs::write(harness.path("go"), "").unwrap();

    link.read_until(|link| link.of("b1.0.1").log == b"up\n");
    let log = stop(&mut link, "b1.0.1");
    assert!(log.contains(r#"the job was stopped while it was writing "state""#), "{log}");
    let (outcome, log) = link.finish("b1.1.1");
    assert_eq!(outcome, Outcome::Signalled(9));
    assert!(log.contains("last changes are not saved"), "{log}");
    for attempt in attempts {
        assert_eq!(link.saves(attempt, "state"), ["whole\n"]);
    }
}

#[test]
fn the_next_attempt_restores_the_checkpoint_and_does_not_resend_its_chunks() {
    let harness = Harness::new();
    let (_agent, mut link) = harness.connected_agent();
    let root =
        checkpoint_of(&mut link, "mkdir a; echo 7 >a/state; ln -s a latest; seq 200000 >a/large");
    let chunks = std::mem::take(&mut link.store.lock().moved).len();

    let spec = AgentJob {
        setup: Some(r#"touch "$STADO_CHECKPOINT_DIR/x""#.into()),
        ..in_folder("ls; cat latest/state; echo 7 >a/state; exit 3")
    };
    link.start_from("b1.0.2", spec, Some(root));
    assert_eq!(link.finish("b1.0.2"), (Outcome::Exited(3), "a\nlatest\n7\n".to_owned()));
    // Each was downloaded, and none was uploaded.
    assert_eq!((link.store.lock().moved.len(), chunks > 0), (chunks, true));
}

#[test]
fn a_job_does_not_start_without_a_checkpoint_that_is_damaged_or_missing() {
    let harness = Harness::new();
    let (_agent, mut link) = harness.connected_agent();
    let root = checkpoint_of(&mut link, "seq 200000 >state");
    link.store.lock().chunks.values_mut().for_each(|data| *data = data.slice(1..));
    link.start_from("b1.0.2", shell("echo ran"), Some(root));
    link.start_from("b1.0.3", shell("echo ran"), Some(Bundle { sha256: "12".into(), bytes: 1 }));

    let causes =
        ["cannot fetch the checkpoint: a part of it is", "cannot fetch the checkpoint: it is gone"];
    for (attempt, cause) in ["b1.0.2", "b1.0.3"].into_iter().zip(causes) {
        let (outcome, log) = link.finish(attempt);
        assert!(
            matches!(&outcome, Outcome::InfrastructureError(why) if why.starts_with(cause)),
            "{outcome:?}"
        );
        assert_eq!(log, "");
    }
}

#[test]
fn an_interrupted_checkpoint_upload_resumes_ahead_of_the_outputs() {
    let harness = Harness::new();
    let (_agent, mut link) = harness.connected_agent();
    fs::write(harness.path("weights"), random_bytes(24 << 20)).unwrap();
    harness.store.lock().max_moved = Some(1);
    let line = r#"cp "$TEST_DIR/weights" .; echo 1 >state; cp state "$STADO_OUTPUT_DIR"; exit 3"#;
    link.start("b1.0.1", in_folder(line));
    link.read_until(|link| !link.store.lock().moved.is_empty());
    let arrived = link.disconnect();

    let mut link = harness.accept().resume(arrived);
    assert_eq!(link.checkpoints("b1.0.1"), []);
    harness.store.lock().max_moved = None;
    link.read_until(|link| !link.store.saved("b1.0.1", "outputs").is_empty());
    assert_eq!(link.saves("b1.0.1", "state"), ["1\n"]);
    let store = harness.store.lock();
    assert!(store.moved.len() < store.chunks.len() * 3 / 2, "{}", store.moved.len());
}

#[test]
fn a_save_is_sent_whole_although_the_job_rewrites_its_file_meanwhile_and_the_next_sends_its_changes()
 {
    let harness = Harness::new();
    let (_agent, mut link) = harness.connected_agent();
    let mut weights = random_bytes(12 << 20);
    fs::write(harness.path("weights"), &weights).unwrap();
    harness.store.lock().max_moved = Some(1);
    let edit = "printf x | dd of=weights bs=1 seek=11000000 conv=notrunc 2>/dev/null; echo edited";
    link.start(
        "b1.0.1",
        in_folder(&format!(r#"cp "$TEST_DIR/weights" .; {}; {edit}; sleep 120"#, until("go"))),
    );
    link.read_until(|link| !link.store.lock().moved.is_empty());
    fs::write(harness.path("go"), "").unwrap();
    link.read_until(|link| link.of("b1.0.1").log == b"edited\n");
    harness.store.lock().max_moved = None;

    link.read_until(|link| link.checkpoints("b1.0.1").len() == 1);
    let first = harness.store.lock().moved.len();
    link.read_until(|link| link.checkpoints("b1.0.1").len() == 2);
    assert_eq!(harness.store.lock().moved.len(), first + 1);
    let saved =
        Vec::from_iter(link.checkpoints("b1.0.1").iter().map(|it| link.store.file(it, "weights")));
    assert!(saved[0] == weights);
    weights[11_000_000] = b'x';
    assert!(saved[1] == weights);
}

#[test]
fn the_latest_save_in_a_restored_checkpoint_has_the_latest_ctime() {
    let harness = Harness::new();
    let (_agent, mut link) = harness.connected_agent();
    let root = checkpoint_of(
        &mut link,
        "touch -d 2020-01-01 step-9; touch -d 2020-01-02 step-10; touch -d 2020-01-03 step-11",
    );
    link.start_from("b1.0.2", in_folder("ls -tc"), Some(root));
    assert_eq!(link.finish("b1.0.2").1, "step-11\nstep-10\nstep-9\n");
}
