use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{CertifiedKey, KeyPair};
use stado_api::link::ToAgent;
use stado_model::{Enrolment, Outcome};
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;
use tokio_rustls::rustls::{ServerConfig, ServerConnection, StreamOwned, crypto};

use crate::coordinator::Link;
use crate::rig::{DEADLINE, Rig, id, shell, wait_for, wait_until};

fn certificate() -> CertifiedKey<KeyPair> {
    rcgen::generate_simple_self_signed([Enrolment::SERVER_NAME.to_owned()]).unwrap()
}

fn enrol(rig: &Rig, pinned: &CertifiedKey<KeyPair>, ends_itself_after: Option<u64>) -> TcpListener {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let enrolment = Enrolment {
        addresses: vec![listener.local_addr().unwrap().to_string()],
        secret_variables: Vec::new(),
        certificate: BASE64_STANDARD.encode(pinned.cert.der()),
        token: "token".to_owned(),
        abandon_after_seconds: ends_itself_after.unwrap_or(0),
        self_release: ends_itself_after.map(|_| r#"touch "$RIG/released""#.to_owned()),
    };
    fs::create_dir(rig.path("agent")).unwrap();
    let json = serde_json::to_vec(&enrolment).unwrap();
    fs::write(rig.path("agent").join(Enrolment::FILE), json).unwrap();
    listener
}

fn accept(listener: &TcpListener, shown: &CertifiedKey<KeyPair>) -> Result<Link, String> {
    let key = PrivatePkcs8KeyDer::from(shown.signing_key.serialize_der());
    let provider = Arc::new(crypto::aws_lc_rs::default_provider());
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![shown.cert.der().clone()], key.into())
        .unwrap();
    let (tcp, _) = wait_for("a connection", || listener.accept().ok());
    tcp.set_nonblocking(false).unwrap();
    tcp.set_read_timeout(Some(DEADLINE)).unwrap();
    Link::accept(Box::new(StreamOwned::new(ServerConnection::new(Arc::new(config)).unwrap(), tcp)))
}

#[test]
fn only_the_pinned_certificate_is_greeted_and_always_with_the_same_key() {
    let rig = Rig::new();
    let pinned = certificate();
    let listener = enrol(&rig, &pinned, None);
    let mut agent = rig.enrolled_agent();
    assert!(accept(&listener, &certificate()).is_err());

    let mut link = accept(&listener, &pinned).unwrap().welcome();
    let identity = link.identity.clone().unwrap();
    assert_eq!(identity.token, "token");
    assert_eq!(identity.key, fs::read_to_string(rig.path("agent/agent.key")).unwrap());
    let mode = fs::metadata(rig.path("agent/agent.key")).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
    assert_eq!(link.run("b1.0.1", shell("echo hi")), (Outcome::Exited(0), "hi\n".to_owned()));
    link.send(&ToAgent::Dismiss { reason: "idle".to_owned() });
    assert_eq!(agent.exit_code(), Some(0));

    let mut agent = rig.enrolled_agent();
    let mut link = accept(&listener, &pinned).unwrap();
    assert_eq!(link.identity.clone().unwrap().key, identity.key);
    link.send(&ToAgent::Dismiss { reason: "released".to_owned() });
    assert_eq!(agent.exit_code(), Some(0));
}

#[test]
fn a_machine_that_is_cut_off_ends_itself_only_after_its_result_is_delivered() {
    let rig = Rig::new();
    let pinned = certificate();
    let listener = enrol(&rig, &pinned, Some(2));
    let _agent = rig.enrolled_agent();
    let mut link = accept(&listener, &pinned).unwrap().welcome();
    link.run("b1.0.1", shell("true"));
    // On a slow host the agent may have given up before it was first welcomed.
    let _ = fs::remove_file(rig.path("released"));
    link.cut();

    // Its pauses between so many refusals come to well over two seconds.
    for _ in 0..30 {
        assert!(accept(&listener, &certificate()).is_err());
    }
    let mut link = accept(&listener, &pinned).unwrap().welcome();
    assert_eq!(link.finish("b1.0.1").0, Outcome::Exited(0));
    assert!(!rig.path("released").exists());
    link.send(&ToAgent::Forget { attempt: id("b1.0.1") });
    wait_until("no attempts", || rig.is_empty("agent/attempts"));
    link.cut();
    wait_until("the release", || rig.path("released").exists());
}

#[test]
fn a_machine_that_is_still_there_long_after_its_dismissal_ends_itself() {
    let rig = Rig::new();
    let pinned = certificate();
    let listener = enrol(&rig, &pinned, Some(2));
    let _agent = rig.enrolled_agent();
    let mut link = accept(&listener, &pinned).unwrap().welcome();
    link.run("b1.0.1", shell("true"));
    let _ = fs::remove_file(rig.path("released"));
    link.send(&ToAgent::Dismiss { reason: "idle".to_owned() });
    wait_until("the release", || rig.path("released").exists());
}
