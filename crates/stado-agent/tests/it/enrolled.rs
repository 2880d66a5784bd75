//! An agent on a rented machine: TLS, budgets, preemption and ending the machine.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{CertifiedKey, KeyPair};
use rustix::process::Signal;
use stado_model::{BudgetDeadline, Enrolment, Outcome};
use stado_protocol::link::ToAgent;
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;
use tokio_rustls::rustls::{ServerConfig, ServerConnection, StreamOwned, crypto};

use crate::checkpoints::SAVES_WHEN_STOPPED;
use crate::coordinator::{Link, POLL_INTERVAL};
use crate::harness::{Agent, Harness, id, shell, until, wait_for, wait_until, write_program};
use crate::store::Store;

fn certificate() -> CertifiedKey<KeyPair> {
    rcgen::generate_simple_self_signed([Enrolment::SERVER_NAME.to_owned()]).unwrap()
}

fn enrol(
    harness: &Harness,
    pinned: &CertifiedKey<KeyPair>,
    ends_itself_after: Option<u64>,
) -> TcpListener {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let enrolment = Enrolment {
        addresses: vec![listener.local_addr().unwrap().to_string()],
        certificate: BASE64_STANDARD.encode(pinned.cert.der()),
        preemption_notice: Some(r#"[ -e "$TEST_DIR/notice" ]"#.to_owned()),
        token: "token".to_owned(),
        abandon_after_seconds: ends_itself_after.unwrap_or(0),
        self_release: ends_itself_after.map(|_| r#"touch "$TEST_DIR/released""#.to_owned()),
        ..Enrolment::default()
    };
    fs::create_dir(harness.path("agent")).unwrap();
    let json = serde_json::to_vec(&enrolment).unwrap();
    fs::write(harness.path("agent").join(Enrolment::FILE), json).unwrap();
    listener
}

fn accept(
    listener: &TcpListener,
    shown: &CertifiedKey<KeyPair>,
) -> Result<Link, Box<dyn std::error::Error>> {
    let key = PrivatePkcs8KeyDer::from(shown.signing_key.serialize_der());
    let provider = Arc::new(crypto::aws_lc_rs::default_provider());
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![shown.cert.der().clone()], key.into())
        .unwrap();
    let (listener, config) = (listener.try_clone().unwrap(), Arc::new(config));
    let accept = move || {
        let (tcp, _) = listener.accept().ok()?;
        tcp.set_nonblocking(false).unwrap();
        tcp.set_read_timeout(Some(POLL_INTERVAL)).unwrap();
        Some(Box::new(StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), tcp)) as _)
    };
    Link::accept(Box::new(accept), Store::default())
}

#[test]
fn only_the_pinned_certificate_is_greeted_and_always_with_the_same_key() {
    let harness = Harness::new();
    let pinned = certificate();
    let listener = enrol(&harness, &pinned, None);
    let mut agent = harness.enrolled_agent();
    assert!(accept(&listener, &certificate()).is_err());

    let mut link = accept(&listener, &pinned).unwrap().welcome();
    let identity = link.identity.clone().unwrap();
    assert_eq!(identity.token, "token");
    assert_eq!(identity.key, fs::read_to_string(harness.path("agent/agent.key")).unwrap());
    let mode = fs::metadata(harness.path("agent/agent.key")).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
    assert_eq!(link.run("b1.0.1", shell("echo hi")), (Outcome::Exited(0), "hi\n".to_owned()));
    link.send(&ToAgent::Shutdown { reason: "idle".to_owned() });
    assert_eq!(agent.exit_code(), Some(0));

    let mut agent = harness.enrolled_agent();
    let mut link = accept(&listener, &pinned).unwrap();
    assert_eq!(link.identity.clone().unwrap().key, identity.key);
    link.send(&ToAgent::Shutdown { reason: "released".to_owned() });
    assert_eq!(agent.exit_code(), Some(0));
}

#[test]
fn a_machine_that_is_cut_off_ends_itself_only_after_its_result_is_delivered() {
    let harness = Harness::new();
    let pinned = certificate();
    let listener = enrol(&harness, &pinned, Some(2));
    let _agent = harness.enrolled_agent();
    let mut link = accept(&listener, &pinned).unwrap().welcome();
    link.run("b1.0.1", shell("true"));
    // On a slow host the agent may have given up before it was first welcomed.
    let _ = fs::remove_file(harness.path("released"));
    link.disconnect();

    // Its pauses between so many refusals come to well over two seconds.
    for _ in 0..30 {
        assert!(accept(&listener, &certificate()).is_err());
    }
    let mut link = accept(&listener, &pinned).unwrap().welcome();
    assert_eq!(link.finish("b1.0.1").0, Outcome::Exited(0));
    assert!(!harness.path("released").exists());
    link.send(&ToAgent::AckResult { attempt: id("b1.0.1") });
    wait_until("no attempts", || harness.is_empty("agent/attempts"));
    link.disconnect();
    wait_until("the release", || harness.path("released").exists());
}

#[test]
fn a_machine_that_is_not_released_after_a_shutdown_message_ends_itself() {
    let harness = Harness::new();
    let pinned = certificate();
    let listener = enrol(&harness, &pinned, Some(2));
    let _agent = harness.enrolled_agent();
    let mut link = accept(&listener, &pinned).unwrap().welcome();
    link.run("b1.0.1", shell("true"));
    let _ = fs::remove_file(harness.path("released"));
    link.send(&ToAgent::Shutdown { reason: "idle".to_owned() });
    wait_until("the release", || harness.path("released").exists());
}

fn budget_deadline(stop_in: u64, end_in: u64) -> ToAgent {
    let [stop_in, end_in] = [stop_in, end_in].map(Duration::from_secs);
    ToAgent::BudgetDeadline { funding: Some(BudgetDeadline { stop_in, end_in }) }
}

#[test]
fn a_notice_of_preemption_stops_the_jobs_and_delivers_their_checkpoints() {
    let harness = Harness::new();
    let pinned = certificate();
    let listener = enrol(&harness, &pinned, None);
    let mut agent = harness.enrolled_agent();
    let mut link = accept(&listener, &pinned).unwrap().welcome();
    link.start("b1.0.1", shell(SAVES_WHEN_STOPPED));
    link.read_until(|link| link.of("b1.0.1").log == b"ready\n");
    fs::write(harness.path("notice"), "").unwrap();
    let reason = "the vendor gave notice of preemption".to_owned();
    assert_eq!(link.finish("b1.0.1").0, Outcome::Interrupted(reason));
    assert_eq!(link.saves("b1.0.1", "state"), ["last\n"]);
    link.send(&ToAgent::AckResult { attempt: id("b1.0.1") });
    assert_eq!(agent.exit_code(), Some(0));
}

#[test]
fn a_spent_budget_stops_a_job_only_once_the_agent_is_cut_off() {
    let harness = Harness::new();
    let pinned = certificate();
    let listener = enrol(&harness, &pinned, Some(3600));
    let _agent = harness.enrolled_agent();
    let mut link = accept(&listener, &pinned).unwrap().welcome();
    link.send(&budget_deadline(0, 3600));
    link.start("b1.0.1", shell(SAVES_WHEN_STOPPED));
    // This spans two of the agent's ticks.
    assert_eq!(link.run("b1.1.1", shell("sleep 2")).0, Outcome::Exited(0));
    assert!(!harness.path("stopped").exists());

    let arrived = link.disconnect();
    wait_until("the job is stopped", || harness.path("stopped").exists());
    let mut link = accept(&listener, &pinned).unwrap().resume(arrived);
    let reason = link.finish("b1.0.1").0.reason().unwrap();
    assert!(reason.starts_with("its budget ended"), "{reason}");
    assert_eq!(link.saves("b1.0.1", "state"), ["last\n"]);
    assert!(!harness.path("released").exists());

    // The welcome has cleared the budget deadline.
    link.start(
        "b1.2.1",
        shell(&format!(r#"echo up; {}; sleep 2; touch "$TEST_DIR/end""#, until("go"))),
    );
    link.read_until(|link| link.of("b1.2.1").log == b"up\n");
    link.disconnect();
    fs::write(harness.path("go"), "").unwrap();
    wait_until("the job runs to its end", || harness.path("end").exists());
}

#[test]
fn a_restarted_agent_ends_its_machine_with_its_budget_although_it_holds_a_result() {
    let harness = Harness::new();
    let pinned = certificate();
    let listener = enrol(&harness, &pinned, Some(3600));
    let mut agent = harness.enrolled_agent();
    let mut link = accept(&listener, &pinned).unwrap().welcome();
    link.send(&budget_deadline(0, 0));
    link.run("b1.0.1", shell("true"));
    agent.signal(Signal::KILL);
    assert_eq!(agent.exit_code(), None);
    assert!(!harness.path("released").exists());

    let _agent = harness.enrolled_agent();
    wait_until("the release", || harness.path("released").exists());
    assert!(!harness.is_empty("agent/attempts"));
}

#[test]
fn a_machine_that_can_keep_its_disk_stops_while_it_holds_a_result_and_is_deleted_afterwards() {
    let harness = Harness::new();
    let pinned = certificate();
    let listener = enrol(&harness, &pinned, Some(3600));
    let path = harness.path("agent").join(Enrolment::FILE);
    let mut enrolment: Enrolment = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    enrolment.self_stop = Some(r#"touch "$TEST_DIR/halted""#.to_owned());
    fs::write(path, serde_json::to_vec(&enrolment).unwrap()).unwrap();
    let mut agent = harness.enrolled_agent();
    let mut link = accept(&listener, &pinned).unwrap().welcome();
    link.send(&budget_deadline(0, 0));
    link.run("b1.0.1", shell("true"));
    link.disconnect();
    wait_until("it stops itself", || harness.path("halted").exists());
    // The power-off does not wait for a coordinator.
    agent.signal(Signal::TERM);
    assert_eq!(agent.exit_code(), Some(0));
    assert!(!harness.path("released").exists());

    let _agent = harness.enrolled_agent();
    let mut link = wait_for("a greeting", || accept(&listener, &pinned).ok()).welcome();
    assert_eq!(link.finish("b1.0.1").0, Outcome::Exited(0));
    link.send(&budget_deadline(0, 0));
    link.send(&ToAgent::AckResult { attempt: id("b1.0.1") });
    wait_until("no attempts", || harness.is_empty("agent/attempts"));
    link.disconnect();
    wait_until("the release", || harness.path("released").exists());
}

#[test]
fn a_rented_machine_says_that_it_waits_for_its_driver_and_then_for_its_fabric() {
    let harness = Harness::new();
    let pinned = certificate();
    let listener = enrol(&harness, &pinned, None);
    let file = harness.path("agent").join(Enrolment::FILE);
    let enrolment: Enrolment = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    let enrolment = Enrolment { gpus: 1, boot_timeout_seconds: 900, ..enrolment };
    fs::write(&file, serde_json::to_vec(&enrolment).unwrap()).unwrap();
    let _agent = Agent::start(harness.enrolled_command().env("PATH", harness.path("bin")));
    let mut link = accept(&listener, &pinned).unwrap().welcome();
    let awaits =
        |link: &Link, what| link.capacity.waiting_for.as_ref().is_some_and(|it| it.contains(what));
    assert!(awaits(&link, "NVIDIA driver"), "{:?}", link.capacity);

    let driver = r#"#!/bin/sh
        case "$1" in
        *fabric.state) [ -e "$TEST_DIR/fabric" ] && echo Completed || echo In Progress;;
        *) echo '0, NVIDIA H100 80GB HBM3, 81559, 81000, 0';;
        esac"#;
    write_program(&harness.path("bin/nvidia-smi"), driver);
    link.read_until(|link| awaits(link, "NVSwitch fabric"));
    assert_eq!(link.capacity.gpus, []);

    fs::write(harness.path("fabric"), "").unwrap();
    link.read_until(|link| link.capacity.waiting_for.is_none());
    assert_eq!(link.capacity.gpus.len(), 1);
}

#[test]
fn at_a_shutdown_a_checkpoint_waits_for_a_tunnel_that_is_slow_to_come_back() {
    let harness = Harness::new();
    let pinned = certificate();
    let listener = enrol(&harness, &pinned, None);
    let agent = harness.enrolled_agent();
    let mut link = accept(&listener, &pinned).unwrap().welcome();
    link.start("b1.0.1", shell(SAVES_WHEN_STOPPED));
    link.read_until(|link| link.of("b1.0.1").log == b"ready\n");
    let arrived = link.disconnect();
    agent.signal(Signal::TERM);
    // Its pauses between so many refusals come to some twenty seconds.
    for _ in 0..110 {
        assert!(accept(&listener, &certificate()).is_err());
    }
    let mut link = accept(&listener, &pinned).unwrap().resume(arrived);
    assert!(matches!(link.finish("b1.0.1").0, Outcome::Interrupted(_)));
    assert_eq!(link.saves("b1.0.1", "state"), ["last\n"]);
}
