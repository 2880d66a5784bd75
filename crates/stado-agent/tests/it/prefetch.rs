//! Jobs that are sent before there is room for them.

use std::fs;

use stado_model::Outcome;
use stado_protocol::link::ToAgent;

use crate::harness::{Harness, id, shell, until};

#[test]
fn prefetched_jobs_run_in_order_within_their_concurrency_limit() {
    let harness = Harness::new();
    let (_agent, mut link) = harness.connected_agent();
    let job = r#"mkdir "$TEST_DIR/alone" && echo $STADO_INDEX >>"$TEST_DIR/order" && rmdir "$TEST_DIR/alone""#;
    let attempts = Vec::from_iter((0..20).map(|index| format!("b1.{index}.1")));
    for attempt in &attempts {
        link.prefetch(attempt, shell(job), 1);
    }
    // On a busy machine, the end of the queue is handed back.
    let mut ran = String::new();
    for (index, attempt) in attempts.iter().enumerate() {
        link.read_until(|link| {
            link.of(attempt).outcome.is_some() || link.of(attempt).is_handed_back
        });
        if let Some(outcome) = &link.of(attempt).outcome {
            assert_eq!(*outcome, Outcome::Exited(0));
            ran += &format!("{index}\n");
        }
    }
    assert_eq!(fs::read_to_string(harness.path("order")).unwrap(), ran);
}

#[test]
fn a_job_that_is_stopped_or_waits_too_long_is_handed_back_unstarted() {
    let harness = Harness::new();
    let (_agent, mut link) = harness.connected_agent();
    link.start("b1.0.1", shell(&until("go")));
    for attempt in ["b1.1.1", "b1.2.1"] {
        link.prefetch(attempt, shell(r#"touch "$TEST_DIR/ran""#), 1);
    }
    link.send(&ToAgent::Stop { attempt: id("b1.2.1") });
    link.read_until(|link| link.of("b1.1.1").is_handed_back && link.of("b1.2.1").is_handed_back);
    fs::write(harness.path("go"), "").unwrap();
    link.finish("b1.0.1");
    link.prefetch("b1.1.1", shell("echo again"), 1);
    assert_eq!(link.finish("b1.1.1"), (Outcome::Exited(0), "again\n".to_owned()));
    assert!(!harness.path("ran").exists());
}

#[test]
fn prefetched_jobs_are_dropped_with_their_connection() {
    let harness = Harness::new();
    let (_agent, mut link) = harness.connected_agent();
    link.start("b1.0.1", shell(&until("go")));
    link.prefetch("b1.1.1", shell(r#"touch "$TEST_DIR/ran""#), 1);
    link.run("b2.0.1", shell("true"));
    let arrived = link.disconnect();
    let mut link = harness.accept().resume(arrived);
    assert_eq!(link.greeting.attempts, [id("b1.0.1"), id("b2.0.1")]);
    fs::write(harness.path("go"), "").unwrap();
    link.finish("b1.0.1");
    link.run("b2.1.1", shell("true"));
    assert!(!harness.path("ran").exists());
}

#[test]
fn a_prefetched_job_finds_no_files_of_the_previous_one() {
    let harness = Harness::new();
    let (_agent, mut link) = harness.connected_agent();
    let list_files = r#"find . "$TMPDIR" "$STADO_OUTPUT_DIR/.." ! -name '*.record' ! -name 'enter*' ! -name log -printf '%P %M\n' | sort"#;
    let fresh = link.run("b2.0.1", shell(list_files)).1;
    let actions = [
        "true",
        "touch $TMPDIR/a",
        "touch $STADO_OUTPUT_DIR/../a",
        "touch a",
        "chmod 500 $TMPDIR",
        "echo said",
    ];
    for (round, action) in actions.into_iter().enumerate() {
        let [previous, blocking, next] = [0, 1, 2].map(|job| format!("b1.{}.1", round * 3 + job));
        link.run(&previous, shell(action));
        link.start(&blocking, shell("sleep 600"));
        link.prefetch(&next, shell(list_files), 1);
        link.send(&ToAgent::AckResult { attempt: id(&previous) });
        link.send(&ToAgent::Stop { attempt: id(&blocking) });
        link.read_until(|link| link.of(&next).outcome.is_some() || link.of(&next).is_handed_back);
        if link.of(&next).is_handed_back {
            link.start(&next, shell(list_files));
        }
        assert_eq!(link.finish(&next).1, fresh, "after `{action}`");
    }
}
