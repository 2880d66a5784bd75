//! A job's command, variables, log and outputs.

use std::collections::{BTreeMap, HashSet};
use std::fs;

use stado_model::{Command, Outcome};
use stado_protocol::link::AgentJob;
use stado_protocol::link::ToAgent;

use crate::harness::{Agent, Harness, id, shell, until, wait_until, write_program};

fn argv(words: &[&str]) -> AgentJob {
    stado_model::BatchSpec::from(stado_model::JobSpec::new(Command::Argv(
        words.iter().map(|word| (*word).to_owned()).collect(),
    )))
    .into()
}

fn variables(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned())).collect()
}

#[test]
fn a_log_arrives_while_its_job_still_runs() {
    let harness = Harness::new();
    let (_agent, mut link) = harness.connected_agent();
    link.start("b1.0.1", shell(&format!("cat; printf one; {}; echo two >&2", until("go"))));
    link.read_until(|link| link.of("b1.0.1").log == b"one");
    fs::write(harness.path("go"), "").unwrap();
    assert_eq!(link.finish("b1.0.1"), (Outcome::Exited(0), "onetwo\n".to_owned()));
}

#[test]
fn a_failed_job_delivers_its_outputs_and_leaves_nothing_once_acknowledged() {
    let harness = Harness::new();
    let (_agent, mut link) = harness.connected_agent();
    let line = r#"mkdir "$TMPDIR/locked"; touch "$TMPDIR/locked/file"; chmod 500 "$TMPDIR/locked"
        cd "$STADO_OUTPUT_DIR"; printf weights >model; mkfifo pipe; exit 3"#;
    let (outcome, log) = link.run("b1.0.1", shell(line));
    assert_eq!(outcome, Outcome::Exited(3));
    assert_eq!(log, "");
    assert_eq!(link.of("b1.0.1").summary.left_behind[0].path, "pipe");
    assert_eq!(link.output("b1.0.1", "model"), b"weights");

    link.send(&ToAgent::AckResult { attempt: id("b1.0.1") });
    link.send(&ToAgent::Discard { batch: id("b1.0.1").job.batch });
    wait_until("an empty folder", || {
        harness.is_empty("agent/attempts") && harness.is_empty("agent/work")
    });
}

#[test]
fn a_signal_from_elsewhere_is_reported_as_such() {
    let harness = Harness::new();
    let (_agent, mut link) = harness.connected_agent();
    assert_eq!(link.run("b1.0.1", shell("kill -9 $$")).0, Outcome::Signalled(9));
}

#[test]
fn a_job_gets_its_own_variables_and_none_of_the_agents_settings() {
    let harness = Harness::new();
    let own = [("STADO_TOKEN", "x"), ("WC_KEY", "x"), ("A", "agent"), ("B", "agent")];
    let _agent = Agent::start(harness.command().envs(own).env("STADO_WORKER_NAME", "gpu-7"));
    let mut link = harness.accept().welcome();
    assert_eq!(link.greeting.name, "gpu-7");

    let line = r#"echo "$A $B $C ${STADO_TOKEN-none} ${WC_KEY-none} $PYTHONUNBUFFERED"
        echo "$STADO_JOB_ID $STADO_INDEX $STADO_ATTEMPT [${CUDA_VISIBLE_DEVICES-unset}]"
        touch "$TMPDIR/used"; ls -d "$STADO_OUTPUT_DIR" "$STADO_CHECKPOINT_DIR" "$TMPDIR""#;
    let mut spec = shell(line);
    spec.host_env = variables(&[("B", "host"), ("C", "host")]);
    spec.env = variables(&[("C", "job"), ("CUDA_VISIBLE_DEVICES", "0")]);
    let (_, first) = link.run("b4.7.2", spec.clone());
    assert!(first.starts_with("agent host job none none 1\nb4.7 7 2 []\n"), "{first}");

    spec.env = variables(&[("PYTHONUNBUFFERED", "0")]);
    let (_, second) = link.run("b4.8.1", spec);
    assert!(second.starts_with("agent host host none none 0\n"), "{second}");
    let folders = first.lines().chain(second.lines()).filter(|line| line.starts_with('/'));
    assert_eq!(folders.collect::<HashSet<_>>().len(), 6);
}

#[test]
fn a_program_is_looked_up_in_the_jobs_path_and_fails_as_in_a_shell() {
    let harness = Harness::new();
    let (_agent, mut link) = harness.connected_agent();
    write_program(&harness.path("bin/greet"), "#!/bin/sh\necho \"$1\"");
    write_program(&harness.path("bin/windows"), "#!/bin/sh\r\n");
    fs::write(harness.path("bin/text"), "").unwrap();
    let cases = [
        ("greet", 0, "$HOME; *\n"),
        ("ls", 127, "stado: ls: command not found\n"),
        ("text", 126, "stado: text: permission denied"),
        ("windows", 127, "stado: windows: its interpreter is missing"),
    ];
    for (index, (program, code, start)) in cases.into_iter().enumerate() {
        let mut spec = argv(&[program, "$HOME; *"]);
        spec.env = variables(&[("PATH", harness.path("bin").to_str().unwrap())]);
        let (outcome, log) = link.run(&format!("b1.{index}.1"), spec);
        assert_eq!(outcome, Outcome::Exited(code), "{program}");
        assert!(log.starts_with(start), "{log}");
    }
    for (attempt, words) in [("b2.0.1", &[][..]), ("b2.1.1", &["echo", "\0"])] {
        assert!(
            matches!(link.run(attempt, argv(words)).0, Outcome::InfrastructureError(_)),
            "{words:?}"
        );
    }
}

#[test]
fn a_repeated_start_runs_nothing_and_no_job_sees_anothers_file() {
    let harness = Harness::new();
    let (_agent, mut link) = harness.connected_agent();
    let count = || shell("echo x >>runs; cat runs");
    link.start("b1.0.1", count());
    assert_eq!(link.run("b1.0.1", count()).1, "x\n");
    link.start("b1.0.1", count());
    assert_eq!(link.run("b1.1.1", count()).1, "x\n");
    assert_eq!(link.run("b2.0.1", count()).1, "x\n");
}

#[test]
fn a_job_whose_log_does_not_fit_is_ended_as_disk_full() {
    let harness = Harness::new();
    let (_agent, mut link) = harness.connected_agent();
    let fill = |file| format!(r#"ln -s /dev/full "$STADO_OUTPUT_DIR/../{file}""#);
    let full =
        |what| Outcome::InfrastructureError(format!("disk full: cannot keep the job's {what}"));
    assert_eq!(link.run("b1.0.1", shell(&format!("{}; yes", fill("log")))).0, full("log"));
    assert_eq!(link.run("b1.2.1", shell("true")).0, Outcome::Exited(0));
}

#[test]
fn a_discard_shrinks_outputs_that_are_being_sent_even_across_a_reconnection() {
    let harness = Harness::new();
    let (_agent, mut link) = harness.connected_agent();
    fs::write(harness.path("noise"), crate::harness::random_bytes(32 << 20)).unwrap();
    harness.store.lock().max_moved = Some(1);
    link.start("b1.0.1", shell(r#"mkdir data; cp "$TEST_DIR/noise" data; printf weights >model"#));
    link.read_until(|link| !link.store.lock().moved.is_empty());
    let batch = id("b1.0.1").job.batch;
    link.send(&ToAgent::DiscardFiles { batch, patterns: vec!["data".to_owned()] });
    link.read_until(|link| !link.store.saved("b1.0.1", "outputs").is_empty());

    let arrived = link.disconnect();
    let mut link = harness.accept().resume(arrived);
    assert_eq!(link.finish("b1.0.1").0, Outcome::Exited(0));
    assert_eq!(link.output("b1.0.1", "model"), b"weights");
    let left = &link.of("b1.0.1").summary.left_behind;
    assert_eq!((left.len(), &*left[0].path, left[0].bytes), (1, "data/", 32 << 20));
}

#[test]
fn a_thousand_small_jobs_each_give_one_result() {
    let harness = Harness::new();
    let (_agent, mut link) = harness.connected_agent();
    let attempt = |index| format!("b1.{index}.1");
    link.start(&attempt(0), argv(&["true"]));
    for index in 0..1000 {
        if index < 999 {
            link.start(&attempt(index + 1), argv(&["true"]));
        }
        assert_eq!(link.finish(&attempt(index)), (Outcome::Exited(0), String::new()));
        link.send(&ToAgent::AckResult { attempt: id(&attempt(index)) });
    }
    wait_until("no attempts", || harness.is_empty("agent/attempts"));
}
