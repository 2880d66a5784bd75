//! Jobs that are handed over before there is room for them.

use std::fs;

use stado_model::Outcome;
use stado_protocol::link::ToAgent;

use crate::rig::{Rig, id, shell, until};

#[test]
fn jobs_in_line_run_in_order_and_no_more_at_once_than_they_are_told() {
    let rig = Rig::new();
    let (_agent, mut link) = rig.welcomed();
    let job = r#"mkdir "$RIG/alone" && echo $STADO_INDEX >>"$RIG/order" && rmdir "$RIG/alone""#;
    let attempts = Vec::from_iter((0..20).map(|index| format!("b1.{index}.1")));
    attempts.iter().for_each(|attempt| link.line_up(attempt, shell(job), 1));
    // On a busy machine the end of the line comes back.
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
    assert_eq!(fs::read_to_string(rig.path("order")).unwrap(), ran);
}

#[test]
fn a_job_that_is_stopped_or_waits_too_long_is_handed_back_unstarted() {
    let rig = Rig::new();
    let (_agent, mut link) = rig.welcomed();
    link.start("b1.0.1", shell(&until("go")));
    for attempt in ["b1.1.1", "b1.2.1"] {
        link.line_up(attempt, shell(r#"touch "$RIG/ran""#), 1);
    }
    link.send(&ToAgent::Stop { attempt: id("b1.2.1") });
    link.read_until(|link| link.of("b1.1.1").is_handed_back && link.of("b1.2.1").is_handed_back);
    fs::write(rig.path("go"), "").unwrap();
    link.finish("b1.0.1");
    link.line_up("b1.1.1", shell("echo again"), 1);
    assert_eq!(link.finish("b1.1.1"), (Outcome::Exited(0), "again\n".to_owned()));
    assert!(!rig.path("ran").exists());
}

#[test]
fn a_line_is_dropped_with_its_link() {
    let rig = Rig::new();
    let (_agent, mut link) = rig.welcomed();
    link.start("b1.0.1", shell(&until("go")));
    link.line_up("b1.1.1", shell(r#"touch "$RIG/ran""#), 1);
    link.run("b2.0.1", shell("true"));
    let kept = link.cut();
    let mut link = rig.accept().resume(kept);
    assert_eq!(link.greeting.attempts, [id("b1.0.1"), id("b2.0.1")]);
    fs::write(rig.path("go"), "").unwrap();
    link.finish("b1.0.1");
    link.run("b2.1.1", shell("true"));
    assert!(!rig.path("ran").exists());
}

#[test]
fn a_job_in_line_finds_nothing_of_the_one_before() {
    let rig = Rig::new();
    let (_agent, mut link) = rig.welcomed();
    let look = r#"find . "$TMPDIR" "$STADO_OUTPUT_DIR/.." ! -name '*.record' ! -name 'enter*' ! -name log -printf '%P %M\n' | sort"#;
    let fresh = link.run("b2.0.1", shell(look)).1;
    let habits = [
        "true",
        "touch $TMPDIR/a",
        "touch $STADO_OUTPUT_DIR/../a",
        "touch a",
        "chmod 500 $TMPDIR",
        "echo said",
    ];
    for (round, habit) in habits.into_iter().enumerate() {
        let [untidy, blocking, next] = [0, 1, 2].map(|job| format!("b1.{}.1", round * 3 + job));
        link.run(&untidy, shell(habit));
        link.start(&blocking, shell("sleep 600"));
        link.line_up(&next, shell(look), 1);
        link.send(&ToAgent::AckResult { attempt: id(&untidy) });
        link.send(&ToAgent::Stop { attempt: id(&blocking) });
        link.read_until(|link| link.of(&next).outcome.is_some() || link.of(&next).is_handed_back);
        if link.of(&next).is_handed_back {
            link.start(&next, shell(look));
        }
        assert_eq!(link.finish(&next).1, fresh, "after `{habit}`");
    }
}
