//! A machine that is about to go saves its jobs first.

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use conformance::isolation::Network;

use super::checkpoints::SAVES_WHEN_STOPPED;
use super::rig::{Rig, enrolment};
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
fn each_clouds_line_succeeds_only_once_notice_is_given() {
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
fn a_spot_machine_hands_its_job_on_when_notice_is_given_and_no_other_machine_asks() {
    let Some(network) = Network::enter().unwrap() else { return };
    let rig = Rig::of(&conformance::aws::DIALECT, Some(&network));
    let (address, notice) = metadata_service(Network::ADDRESS);
    rig.set("aws.identity_endpoint", &address);
    rig.stado.spawn(&["run", "--vram", "24", "--rm", "--", "true"]).finish().success();
    assert_eq!(enrolment(rig.machine(0).instance()).preemption_notice, None);

    let run = rig.stado.spawn(&["run", "--vram", "24", "--spot", "--", SAVES_WHEN_STOPPED]);
    wait_until("the job starts", || run.stdout() == "started\n");
    let (spot, script) = (rig.machine(1), rig.vendor.history().remove(1).script.unwrap());
    assert!(script.len() < 4096, "{}", script.len());
    rig.stado.json(&["queue", "pause"]);
    notice.store(true, Ordering::Relaxed);
    wait_until("it is requeued", || rig.job("b2")["state"] == "queued");
    notice.store(false, Ordering::Relaxed);
    assert_eq!(rig.job("b2")["reason"], "the vendor gave notice of preemption");
    rig.vendor.preempt(&spot.instance().id);
    rig.stado.json(&["queue", "resume"]);
    assert_eq!(run.finish().success().stdout, "started\nresumed\n");
}

/// Sends SIGTERM to the one process that a shutdown would, and expects the job to go on elsewhere.
fn shut_down(rig: &Rig, main_process: &str) {
    let run = rig.start(SAVES_WHEN_STOPPED);
    rig.machine(0).run(&format!("kill -TERM {main_process}")).unwrap();
    let run = run.finish().success();
    assert_eq!(run.stdout, "started\nresumed\n");
    assert_contains(&run.stderr, "its agent was told to shut down");
    assert_eq!(rig.job("b1")["attempts"], 2);
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn a_machine_that_shuts_down_saves_its_job() {
    let Some(rig) = Rig::booting() else { return };
    // The job waits this long for its machine to come back.
    rig.set("machines.agent_timeout", "3s");
    shut_down(&rig, "$(cat /var/lib/stado/boot.pid)");
}

#[test]
#[ignore = "needs root, unshare, ip, OpenSSH and curl"]
fn a_container_that_is_stopped_saves_its_job() {
    let Some(network) = Network::enter().unwrap() else { return };
    let rig = Rig::of(&conformance::runpod::DIALECT, Some(&network)).behind_nat();
    // The container's shell leads the session that its SSH server is in.
    shut_down(&rig, "$(grep -hs '(sshd)' /proc/[0-9]*/stat | sort -n | head -1 | cut -d' ' -f6)");
}
