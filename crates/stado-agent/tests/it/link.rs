//! Transfers across broken connections.

use std::fs;

use rustix::process::Signal;
use stado_model::{Bundle, Outcome};
use stado_protocol::link::AgentJob;
use stado_protocol::link::ToAgent;

use crate::coordinator::Link;
use crate::harness::{Harness, id, random_bytes, shell, until, wait_until};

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

    for parts in 1..6 {
        link.read_until(|link| link.of("b1.0.1").log.len() > parts << 19);
        // The coordinator may have stored less than it read.
        let mut arrived = link.disconnect();
        let log = &mut arrived.get_mut(&id("b1.0.1")).unwrap().log;
        log.truncate(log.len() - 7);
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
    let files = ["b1.0.1.record", "log", "results/data"];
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
    let data = random_bytes(20 << 20);
    fs::write(harness.path("data"), &data).unwrap();
    let bundle = harness.store.add(&data);
    harness.store.lock().max_moved = Some(1);
    let check = || in_bundle(&bundle, r#"cmp data "$TEST_DIR/data""#);
    for attempt in ["b1.0.1", "b1.1.1"] {
        link.start(attempt, check());
    }
    link.read_until(|link| !link.store.lock().moved.is_empty());
    link.run("b9.0.1", shell("true"));
    link.disconnect();

    let mut link = harness.accept().welcome();
    harness.store.lock().max_moved = None;
    for attempt in ["b1.0.1", "b1.1.1"] {
        assert_eq!(link.finish(attempt).0, Outcome::Exited(0));
    }
    let moved = harness.store.lock().moved.len();
    assert!(moved < harness.store.lock().chunks.len() * 3 / 2, "{moved}");
    for attempt in ["b2.0.1", "b3.0.1"] {
        assert_eq!(link.run(attempt, check()).0, Outcome::Exited(0));
    }
    assert_eq!(harness.store.lock().moved.len(), moved);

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
        let attempt = format!("b1.{index}.1");
        link.start(&attempt, in_bundle(&harness.store.add(text.as_bytes()), "cat data"));
        assert_eq!(link.finish(&attempt).1, text);
    }
}

#[test]
fn an_attempt_ends_if_its_bundle_is_wrong_or_missing_or_it_is_stopped_waiting() {
    let harness = Harness::new();
    let (_agent, mut link) = harness.connected_agent();
    let data = "data\n".repeat(100_000);
    let bundle = harness.store.add(data.as_bytes());
    let failure =
        |cause| Outcome::InfrastructureError(format!("cannot fetch the working folder: {cause}"));

    let wrong = Bundle { sha256: "../../escaped".to_owned(), ..bundle.clone() };
    assert_eq!(link.run("b1.0.1", in_bundle(&wrong, "true")).0, failure("it is gone"));

    harness.store.lock().max_moved = Some(0);
    link.start("b2.0.1", in_bundle(&bundle, "true"));
    link.start("b2.1.1", in_bundle(&bundle, "true"));
    link.send(&ToAgent::Stop { attempt: id("b2.1.1") });
    assert_eq!(link.finish("b2.1.1").0, Outcome::Cancelled);
    harness.store.lock().chunks.values_mut().for_each(|data| *data = data.slice(1..));
    harness.store.lock().max_moved = None;
    let damaged = "a part of it is missing from the store, or damaged there";
    assert_eq!(link.finish("b2.0.1").0, failure(damaged));

    harness.store.add(data.as_bytes());
    assert!(link.run("b2.0.2", in_bundle(&bundle, "cat data")).1 == data);
}

#[test]
fn an_input_is_kept_across_batches_and_restarts_and_an_edit_fetches_one_chunk() {
    let harness = Harness::new();
    let mut data = random_bytes(8 << 20);
    let run = |link: &mut Link, attempt: &str, name: &str, data: &[u8]| {
        fs::write(harness.path("data"), data).unwrap();
        let line = format!(r#"cmp "$STADO_INPUT_DIR/{name}/data" "$TEST_DIR/data""#);
        let inputs = [(name.to_owned(), harness.store.add(data))].into();
        assert_eq!(
            link.run(attempt, AgentJob { inputs, ..shell(&line) }),
            (Outcome::Exited(0), String::new())
        );
        link.send(&ToAgent::AckResult { attempt: id(attempt) });
        std::mem::take(&mut harness.store.lock().moved).len()
    };
    let (agent, mut link) = harness.connected_agent();
    assert!(run(&mut link, "b1.0.1", "a", &data) > 5);
    // The first batch still has its copy, which the second links to.
    assert_eq!(run(&mut link, "b2.0.1", "b", &data), 0);
    agent.signal(Signal::KILL);
    drop((agent, link));

    let (_agent, mut link) = harness.connected_agent();
    assert_eq!(run(&mut link, "b3.0.1", "a", &data), 0);
    link.send(&ToAgent::Discard { batch: id("b3.0.1").job.batch });
    data[5 << 20] ^= 1;
    assert_eq!(run(&mut link, "b4.0.1", "a", &data), 1);
}

#[test]
fn the_archive_that_an_earlier_release_left_is_delivered() {
    let harness = Harness::new();
    let attempt = harness.path("agent/attempts/b1.1.1");
    fs::create_dir_all(&attempt).unwrap();
    let released = "/../../fixtures/homes/0.1.0/home/store/outputs/8c80b283/b1/b1.1.1.tar.zst";
    let bytes =
        fs::copy(env!("CARGO_MANIFEST_DIR").to_owned() + released, attempt.join("outputs.tar.zst"))
            .unwrap();
    let ended =
        format!(r#"{{"ended":{{"outcome":{{"exited":0}},"log_bytes":0,"output_bytes":{bytes}}}}}"#);
    fs::write(attempt.join("b1.1.1.record"), ended).unwrap();

    let (_agent, mut link) = harness.connected_agent();
    assert_eq!(link.finish("b1.1.1").0, Outcome::Exited(0));
    assert_eq!(link.output("b1.1.1", "rate"), b"0.1\n");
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
