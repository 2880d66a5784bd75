use std::fs;

use stado_content::{Body, Part, list_input};
use stado_model::{Bundle, JobSpec, Outcome};
use stado_protocol::link::ToAgent;
use tempfile::TempDir;

use crate::rig::{Rig, id, noise, shell, until, wait_until};

/// A folder of small files that is one pack.
fn bundle_of(data: &[u8]) -> (Bundle, Vec<u8>) {
    let (dir, mut pack) = (TempDir::new().unwrap(), Vec::new());
    fs::write(dir.path().join("data"), data).unwrap();
    let keep = |part: Part| {
        let Body::Bytes(bytes) = part.body else { panic!("it is too large for a pack") };
        pack = bytes.to_vec();
        Ok(())
    };
    (list_input(dir.path(), &[]).unwrap().split(|_| Ok(()), keep).unwrap(), pack)
}

fn in_bundle(bundle: &Bundle, line: &str) -> JobSpec {
    JobSpec { bundle: Some(bundle.clone()), ..shell(line) }
}

#[test]
fn cuts_in_the_log_and_outputs_lose_and_repeat_nothing() {
    let rig = Rig::new();
    let (_agent, mut link) = rig.welcomed();
    let data = noise(3 << 20);
    fs::write(rig.path("data"), &data).unwrap();
    link.start("b1.0.1", shell(r#"cat "$RIG/data"; cp "$RIG/data" "$STADO_OUTPUT_DIR""#));

    for megabytes in 1..6 {
        link.read_until(|link| {
            let kept = link.of("b1.0.1");
            kept.log.len() + kept.outputs.len() > megabytes << 20
        });
        // The coordinator may have stored less than it read.
        let mut kept = link.cut();
        let partial = kept.get_mut(&id("b1.0.1")).unwrap();
        partial.outputs.truncate(partial.outputs.len().saturating_sub(1001));
        partial.log.truncate(partial.log.len() - 7);
        link = rig.accept().resume(kept);
    }
    assert_eq!(link.finish("b1.0.1").0, Outcome::Exited(0));
    assert!(link.of("b1.0.1").log == data);
    assert!(link.output("b1.0.1", "data") == data);
}

#[test]
fn a_result_is_sent_on_each_connection_until_it_is_forgotten() {
    let rig = Rig::new();
    let (_agent, mut link) = rig.welcomed();
    let run = link.greeting.run.clone();
    let result = link.run("b1.0.1", shell("echo once"));
    let kept = link.cut();

    let mut link = rig.accept().resume(kept);
    assert_eq!(link.greeting.run, run);
    assert_eq!(link.greeting.batches, [id("b1.0.1").job.batch]);
    assert_eq!(link.finish("b1.0.1"), result);
    link.send(&ToAgent::AckResult { attempt: id("b1.0.1") });
    wait_until("no attempts", || rig.is_empty("agent/attempts"));
    link.cut();
    assert_eq!(rig.accept().greeting.attempts, []);
}

#[test]
fn an_agent_that_is_refused_keeps_its_jobs_and_results() {
    let rig = Rig::new();
    let (_agent, mut link) = rig.welcomed();
    link.start("b1.1.1", shell(&until("go")));
    let result = link.run("b1.0.1", shell(r#"echo once | tee "$STADO_OUTPUT_DIR/data""#));
    link.cut();
    let files = ["b1.0.1.record", "log", "outputs.tar.zst"];
    let kept = || files.map(|it| fs::read(rig.path("agent/attempts/b1.0.1").join(it)).unwrap());
    let before = kept();

    let mut older = rig.accept();
    older.send(&ToAgent::Refuse { reason: "upgrade the coordinator".to_owned() });
    older.read_to_end();
    let upgraded = rig.accept();
    assert_eq!(kept(), before);
    let mut link = upgraded.welcome();
    assert_eq!(link.finish("b1.0.1"), result);
    assert_eq!(link.output("b1.0.1", "data"), b"once\n");
    fs::write(rig.path("go"), "").unwrap();
    assert_eq!(link.finish("b1.1.1").0, Outcome::Exited(0));
}

#[test]
fn a_large_log_holds_up_neither_orders_nor_other_jobs() {
    let rig = Rig::new();
    let (_agent, mut link) = rig.welcomed();
    link.start("b1.0.1", shell(r#"head -c 50000000 /dev/zero; echo $$ >"$RIG/printed""#));
    rig.pid("printed");
    link.start("b1.1.1", shell(r#"echo small; echo $$ >"$RIG/started""#));
    rig.pid("started");
    link.read_until(|link| link.of("b1.1.1").log == b"small\n");
    assert!(link.of("b1.0.1").log.len() < 50_000_000);
}

#[test]
fn a_bundle_is_fetched_once_and_resumes_after_a_cut() {
    let rig = Rig::new();
    let (_agent, mut link) = rig.welcomed();
    let data = noise(500_000);
    fs::write(rig.path("data"), &data).unwrap();
    let (bundle, bytes) = bundle_of(&data);
    let check = || in_bundle(&bundle, r#"[ "$(cksum <data)" = "$(cksum <"$RIG/data")" ]"#);
    for attempt in ["b1.0.1", "b1.1.1", "b2.0.1"] {
        link.start(attempt, check());
    }
    link.read_until(|link| !link.fetches.is_empty());
    link.serve(&bundle, 0, &bytes[..300_000]);
    link.run("b9.0.1", shell("true"));
    assert_eq!(link.fetches, [(bundle.clone(), 0)]);
    link.cut();

    let mut link = rig.accept().welcome();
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
    wait_until("no working folders", || rig.is_empty("agent/work"));
}

#[test]
fn a_copy_serves_only_the_bundle_that_it_came_from() {
    let rig = Rig::new();
    let (_agent, mut link) = rig.welcomed();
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
    let rig = Rig::new();
    let (_agent, mut link) = rig.welcomed();
    let (bundle, bytes) = bundle_of(b"data");
    let wrong = Bundle { sha256: "../../escaped".to_owned(), ..bundle.clone() };
    let broke = |reason: &str| Outcome::InfrastructureError(reason.to_owned());

    link.start("b1.0.1", in_bundle(&wrong, "true"));
    link.read_until(|link| link.fetches.len() == 1);
    link.serve(&wrong, 0, &bytes);
    let mismatch = "the working folder does not match its hash; submit the job again";
    assert_eq!(link.finish("b1.0.1").0, broke(mismatch));

    link.start("b2.0.1", in_bundle(&bundle, "true"));
    link.start("b2.1.1", in_bundle(&bundle, "true"));
    link.send(&ToAgent::Stop { attempt: id("b2.1.1") });
    assert_eq!(link.finish("b2.1.1").0, Outcome::Cancelled);
    link.read_until(|link| link.fetches.len() == 2);
    link.send(&ToAgent::NoBundle { bundle: bundle.clone(), reason: "it is gone".to_owned() });
    assert_eq!(link.finish("b2.0.1").0, broke("cannot fetch the working folder: it is gone"));

    link.start("b2.0.2", in_bundle(&bundle, "cat data"));
    link.read_until(|link| link.fetches.len() == 3);
    link.serve(&bundle, 0, &bytes);
    assert_eq!(link.finish("b2.0.2").1, "data");
}

#[test]
fn a_job_goes_on_while_the_link_is_down() {
    let rig = Rig::new();
    let (_agent, mut link) = rig.welcomed();
    link.start(
        "b1.0.1",
        shell(&format!(r#"echo a; {}; echo b; echo $$ >"$RIG/done""#, until("go"))),
    );
    link.read_until(|link| link.of("b1.0.1").log == b"a\n");
    let kept = link.cut();
    fs::write(rig.path("go"), "").unwrap();
    rig.pid("done");
    let result = rig.accept().resume(kept).finish("b1.0.1");
    assert_eq!(result, (Outcome::Exited(0), "a\nb\n".to_owned()));
}
