//! Transfers across broken connections.

use std::fs;

use stado_content::{Body, Part, list_input};
use stado_model::{Bundle, Outcome};
use stado_protocol::link::AgentJob;
use stado_protocol::link::ToAgent;
use tempfile::TempDir;

use crate::harness::{Harness, id, random_bytes, shell, until, wait_until};

/// A folder of small files that is one pack.
fn bundle_of(data: &[u8]) -> (Bundle, Vec<u8>) {
    let dir = TempDir::new().unwrap();
    let mut pack = Vec::new();
    fs::write(dir.path().join("data"), data).unwrap();
    let keep = |part: Part| {
        let Body::Bytes(bytes) = part.body else { panic!("it is too large for a pack") };
        pack = bytes.to_vec();
        Ok(())
    };
    let listing = list_input(dir.path(), &[]).unwrap();
    (listing.split(&Default::default(), |_| Ok(()), keep).unwrap(), pack)
}

fn in_bundle(bundle: &Bundle, line: &str) -> AgentJob {
    AgentJob { bundle: Some(bundle.clone()), ..shell(line) }
}

#[test]
fn disconnections_lose_and_repeat_nothing_of_the_log_and_outputs() {
    let harness = Harness::new();
    let (_agent, mut link) = harness.connected_agent();
    let data = random_bytes(3 << 20);
    fs::write(harness.path("data"), &data).unwrap();
    link.start("b1.0.1", shell(r#"cat "$TEST_DIR/data"; cp "$TEST_DIR/data" "$STADO_OUTPUT_DIR""#));

    for megabytes in 1..6 {
        link.read_until(|link| {
            let arrived = link.of("b1.0.1");
            arrived.log.len() + arrived.outputs.len() > megabytes << 20
        });
        // The coordinator may have stored less than it read.
        let mut arrived = link.disconnect();
        let partial = arrived.get_mut(&id("b1.0.1")).unwrap();
        partial.outputs.truncate(partial.outputs.len().saturating_sub(1001));
        partial.log.truncate(partial.log.len() - 7);
        link = harness.accept().resume(arrived);
    }
    assert_eq!(link.finish("b1.0.1").0, Outcome::Exited(0));
    assert!(link.of("b1.0.1").log == data);
    assert!(link.output("b1.0.1", "data") == data);
}

#[test]
fn a_result_is_sent_on_each_connection_until_it_is_acknowledged() {
    let harness = Harness::new();
    let (_agent, mut link) = harness.connected_agent();
    let run = link.greeting.run.clone();
    let result = link.run("b1.0.1", shell("echo once"));
    let arrived = link.disconnect();

    let mut link = harness.accept().resume(arrived);
    assert_eq!(link.greeting.run, run);
    assert_eq!(link.greeting.batches, [id("b1.0.1").job.batch]);
    assert_eq!(link.finish("b1.0.1"), result);
    link.send(&ToAgent::AckResult { attempt: id("b1.0.1") });
    wait_until("no attempts", || harness.is_empty("agent/attempts"));
    link.disconnect();
    assert_eq!(harness.accept().greeting.attempts, []);
}

#[test]
fn an_agent_that_is_refused_keeps_its_jobs_and_results() {
    let harness = Harness::new();
    let (_agent, mut link) = harness.connected_agent();
    link.start("b1.1.1", shell(&until("go")));
    let result = link.run("b1.0.1", shell(r#"echo once | tee "$STADO_OUTPUT_DIR/data""#));
    link.disconnect();
    let files = ["b1.0.1.record", "log", "outputs.tar.zst"];
    let read_files =
        || files.map(|it| fs::read(harness.path("agent/attempts/b1.0.1").join(it)).unwrap());
    let before = read_files();

    let mut older = harness.accept();
    older.send(&ToAgent::Refuse { reason: "upgrade the coordinator".to_owned() });
    older.read_to_end();
    let upgraded = harness.accept();
    assert_eq!(read_files(), before);
    let mut link = upgraded.welcome();
    assert_eq!(link.finish("b1.0.1"), result);
    assert_eq!(link.output("b1.0.1", "data"), b"once\n");
    fs::write(harness.path("go"), "").unwrap();
    assert_eq!(link.finish("b1.1.1").0, Outcome::Exited(0));
}

#[test]
fn a_large_log_blocks_neither_orders_nor_other_jobs() {
    let harness = Harness::new();
    let (_agent, mut link) = harness.connected_agent();
    link.start("b1.0.1", shell(r#"head -c 50000000 /dev/zero; echo $$ >"$TEST_DIR/printed""#));
    harness.pid("printed");
    link.start("b1.1.1", shell(r#"echo small; echo $$ >"$TEST_DIR/started""#));
    harness.pid("started");
    link.read_until(|link| link.of("b1.1.1").log == b"small\n");
    assert!(link.of("b1.0.1").log.len() < 50_000_000);
}

#[test]
fn a_bundle_is_fetched_once_and_resumes_after_a_disconnection() {
    let harness = Harness::new();
    let (_agent, mut link) = harness.connected_agent();
    let data = random_bytes(500_000);
    fs::write(harness.path("data"), &data).unwrap();
    let (bundle, bytes) = bundle_of(&data);
    let check = || in_bundle(&bundle, r#"[ "$(cksum <data)" = "$(cksum <"$TEST_DIR/data")" ]"#);
    for attempt in ["b1.0.1", "b1.1.1", "b2.0.1"] {
        link.start(attempt, check());
    }
    link.read_until(|link| !link.fetches.is_empty());
    link.serve(&bundle, 0, &bytes[..300_000]);
    link.run("b9.0.1", shell("true"));
    assert_eq!(link.fetches, [(bundle.clone(), 0)]);
    link.disconnect();

    let mut link = harness.accept().welcome();
    link.read_until(|link| !link.fetches.is_empty());
    link.serve(&bundle, 300_000, &bytes[300_000..]);
    for attempt in ["b1.0.1", "b1.1.1", "b2.0.1"] {
        assert_eq!(link.finish(attempt).0, Outcome::Exited(0));
    }
    assert_eq!(link.run("b3.0.1", check()).0, Outcome::Exited(0));
    assert_eq!(link.fetches, [(bundle, 300_000)]);

    for attempt in ["b1.0.1", "b2.0.1", "b3.0.1", "b9.0.1"] {
        link.send(&ToAgent::Discard { batch: id(attempt).job.batch });
    }
    wait_until("no working folders", || harness.is_empty("agent/work"));
}

#[test]
fn a_copy_serves_only_the_bundle_that_it_came_from() {
    let harness = Harness::new();
    let (_agent, mut link) = harness.connected_agent();
    for (index, text) in ["old", "new"].into_iter().enumerate() {
        let (bundle, bytes) = bundle_of(text.as_bytes());
        let attempt = format!("b1.{index}.1");
        link.start(&attempt, in_bundle(&bundle, "cat data"));
        link.read_until(|link| link.fetches.len() > index);
        link.serve(&bundle, 0, &bytes);
        assert_eq!(link.finish(&attempt).1, text);
    }
}

#[test]
fn an_attempt_ends_if_its_bundle_is_wrong_or_missing_or_it_is_stopped_waiting() {
    let harness = Harness::new();
    let (_agent, mut link) = harness.connected_agent();
    let (bundle, bytes) = bundle_of(b"data");
    let wrong = Bundle { sha256: "../../escaped".to_owned(), ..bundle.clone() };
    let infrastructure_error = |reason: &str| Outcome::InfrastructureError(reason.to_owned());

    link.start("b1.0.1", in_bundle(&wrong, "true"));
    link.read_until(|link| link.fetches.len() == 1);
    link.serve(&wrong, 0, &bytes);
    let mismatch = "the working folder does not match its hash; submit the job again";
    assert_eq!(link.finish("b1.0.1").0, infrastructure_error(mismatch));

    link.start("b2.0.1", in_bundle(&bundle, "true"));
    link.start("b2.1.1", in_bundle(&bundle, "true"));
    link.send(&ToAgent::Stop { attempt: id("b2.1.1") });
    assert_eq!(link.finish("b2.1.1").0, Outcome::Cancelled);
    link.read_until(|link| link.fetches.len() == 2);
    link.send(&ToAgent::NoBundle { bundle: bundle.clone(), reason: "it is gone".to_owned() });
    assert_eq!(
        link.finish("b2.0.1").0,
        infrastructure_error("cannot fetch the working folder: it is gone")
    );

    link.start("b2.0.2", in_bundle(&bundle, "cat data"));
    link.read_until(|link| link.fetches.len() == 3);
    link.serve(&bundle, 0, &bytes);
    assert_eq!(link.finish("b2.0.2").1, "data");
}

#[test]
fn a_job_continues_while_the_link_is_down() {
    let harness = Harness::new();
    let (_agent, mut link) = harness.connected_agent();
    link.start(
        "b1.0.1",
        shell(&format!(r#"echo a; {}; echo b; echo $$ >"$TEST_DIR/done""#, until("go"))),
    );
    link.read_until(|link| link.of("b1.0.1").log == b"a\n");
    let arrived = link.disconnect();
    fs::write(harness.path("go"), "").unwrap();
    harness.pid("done");
    let result = harness.accept().resume(arrived).finish("b1.0.1");
    assert_eq!(result, (Outcome::Exited(0), "a\nb\n".to_owned()));
}
