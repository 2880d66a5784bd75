//! A machine that is about to be preempted or shut down saves its jobs first.

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use conformance::isolation::Network;

use super::checkpoints::SAVES_WHEN_STOPPED;
use super::fixture::{Fixture, enrolment};
use crate::support::{assert_contains, wait_until};

/// The three clouds' metadata services in one. Returns its address, and the switch for its notice.
fn metadata_service(host: Ipv4Addr) -> (String, Arc<AtomicBool>) {
    let listener = TcpListener::bind((host, 0)).unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    let notice = Arc::<AtomicBool>::default();
    let given = notice.clone();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let body = answer(&head, given.load(Ordering::Relaxed));
            let (status, body) = body.map_or((404, ""), |body| (200, body));
            let _ = write!(stream, "HTTP/1.0 {status} -\r\n\r\n{body}");
        }
    });
    (address, notice)
}

fn answer(head: &[String], is_preempted: bool) -> Option<&'static str> {
    let (header, usually, on_notice) = match head.first()?.strip_suffix(" HTTP/1.1")? {
        "PUT /latest/api/token" => ("X-aws-ec2-metadata-token-ttl-seconds: 60", Some("t0"), "t0"),
        "GET /latest/meta-data/spot/instance-action" => {
            ("X-aws-ec2-metadata-token: t0", None, r#"{"action": "terminate"}"#)
        }
        "GET /computeMetadata/v1/instance/preempted" => {
            ("Metadata-Flavor: Google", Some("FALSE"), "TRUE")
        }
        "GET /metadata/scheduledevents?api-version=2020-07-01" => (
            "Metadata: true",
            Some(r#"{"Events": [{"EventType": "Freeze"}]}"#),
            r#"{"Events": [{"EventType": "Preempt"}]}"#,
        ),
        _ => return None,
    };
    head.iter().find(|line| *line == header)?;
    if is_preempted { Some(on_notice) } else { usually }
}

#[test]
#[ignore = "needs curl"]
fn each_clouds_preemption_probe_succeeds_only_after_a_notice() {
    let (address, notice) = metadata_service(Ipv4Addr::LOCALHOST);
    let vendors = conformance::dialects().into_iter().map(|dialect| (dialect.descriptor)());
    let lines: Vec<_> = vendors.filter_map(|vendor| vendor.preemption_notice).collect();
    assert_eq!(lines.len(), 3);
    for is_given in [false, true] {
        notice.store(is_given, Ordering::Relaxed);
        for line in &lines {
            let run = Command::new("sh").args(["-c", line]).env("metadata", &address).output();
            assert_eq!(run.unwrap().status.success(), is_given, "{line}");
        }
    }
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn a_preemption_notice_moves_the_job_and_only_spot_machines_poll_for_it() {
    let Some(network) = Network::enter().unwrap() else { return };
    let fixture = Fixture::of(&conformance::aws::DIALECT, Some(&network));
    let (address, notice) = metadata_service(Network::ADDRESS);
    fixture.set("aws.identity_endpoint", &address);
    fixture.stado.spawn(&["run", "--vram", "24", "--rm", "--", "true"]).finish().success();
    assert_eq!(enrolment(fixture.machine(0).instance()).preemption_notice, None);

    let run = fixture.stado.spawn(&["run", "--vram", "24", "--spot", "--", SAVES_WHEN_STOPPED]);
    wait_until("the job starts", || run.stdout() == "started\n");
    let spot = fixture.machine(1);
    let script = fixture.vendor.history().remove(1).script.unwrap();
    assert!(script.len() < 4096, "{}", script.len());
    fixture.stado.json(&["queue", "pause"]);
    notice.store(true, Ordering::Relaxed);
    wait_until("it is requeued", || fixture.job("b2")["state"] == "queued");
    notice.store(false, Ordering::Relaxed);
    assert_eq!(fixture.job("b2")["reason"], "the vendor gave notice of preemption");
    fixture.vendor.preempt(&spot.instance().id);
    fixture.stado.json(&["queue", "resume"]);
    assert_eq!(run.finish().success().stdout, "started\nresumed\n");
}

/// Sends SIGTERM to the one process that a shutdown would, and expects the job to continue elsewhere.
fn shut_down(fixture: &Fixture, main_process: &str) {
    let run = fixture.start(SAVES_WHEN_STOPPED);
    fixture.machine(0).run(&format!("kill -TERM {main_process}")).unwrap();
    let run = run.finish().success();
    assert_eq!(run.stdout, "started\nresumed\n");
    assert_contains(&run.stderr, "its agent was told to shut down");
    assert_eq!(fixture.job("b1")["attempts"], 2);
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn a_machine_that_shuts_down_saves_its_job() {
    let Some(fixture) = Fixture::booting() else { return };
    // The job waits this long for its machine to come back.
    fixture.set("machines.agent_timeout", "3s");
    shut_down(&fixture, "$(cat /var/lib/stado/boot.pid)");
}

#[test]
#[ignore = "needs root, unshare, ip, OpenSSH and curl"]
fn a_container_that_is_stopped_saves_its_job() {
    let Some(network) = Network::enter().unwrap() else { return };
    let fixture = Fixture::of(&conformance::runpod::DIALECT, Some(&network)).behind_nat();
    // The container's shell leads the session that its SSH server is in.
    shut_down(
        &fixture,
        "$(grep -hs '(sshd)' /proc/[0-9]*/stat | sort -n | head -1 | cut -d' ' -f6)",
    );
}
