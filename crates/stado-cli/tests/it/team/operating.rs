//! The operator's commands and `ssh`, from another host.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

use conformance::isolation::{Machine, Network};
use serde_json::json;

use super::{free_address, listen, remote_user, start_coordinator, token};
use crate::rented::fixture::Fixture;
use crate::support::{Stado, assert_contains, wait_until};

#[test]
fn an_admin_sees_and_changes_what_the_owner_does_and_a_submitter_does_not() {
    let fixture = Fixture::new();
    let _coordinator = start_coordinator(&fixture.stado, fixture.address, "acting");
    let admin = remote_user(&[fixture.address], &token(&fixture.stado, "root", "admin"));
    let ana = remote_user(&[fixture.address], &token(&fixture.stado, "ana", "submit"));
    for command in [
        &["instances", "list"][..],
        &["quota"],
        &["quota", "requests"],
        &["fleet", "ls"],
        &["fleet", "key", "ls"],
        &["overview"],
        &["billing"],
        &["resources", "show"],
        &["doctor"],
    ] {
        assert_eq!(admin.json(command), fixture.stado.json(command), "{command:?}");
        assert_contains(&ana.refusal(command, ""), "the role admin");
    }

    admin.json(&["quota", "set", "lambda", "a10", "--total", "7"]);
    let quotas = fixture.stado.json(&["quota"])["quotas"].take();
    assert!(quotas.as_array().unwrap().iter().any(|row| row["total"] == 7), "{quotas}");

    ana.json(&["submit", "--vram", "24", "--", "true"]);
    let name = fixture.launched(0).name;
    assert_eq!(admin.json(&["instances", "show", &name])["record"]["user"], "ana");
    let released = admin.json(&["instances", "release", "--all", "--yes"]);
    assert_eq!(
        (&released["released"][0]["name"], &released["paused"]),
        (&json!(name), &json!(["b1"]))
    );
    assert_eq!(fixture.billed(), [""; 0]);
    assert!(!admin.home().exists());
}

#[test]
fn the_coordinators_fence_refuses_an_admin_from_the_moment_it_is_saved() {
    let fixture = Fixture::new();
    fixture.set("coordinator.tick", "1h");
    let _coordinator = start_coordinator(&fixture.stado, fixture.address, "acting");
    let admin = remote_user(&[fixture.address], &token(&fixture.stado, "root", "admin"));
    wait_until("the first tick has listed the machines", || !fixture.server.exchanges().is_empty());
    fixture.set("providers_disabled", "lambda");
    let requests = fixture.server.exchanges().len();
    for command in [
        "instances list",
        "instances release --all --yes",
        "quota show",
        "quota requests",
        "billing",
        "doctor",
        "doctor --launch --yes",
    ] {
        let words = Vec::from_iter(command.split(' ').chain(["--provider", "lambda"]));
        assert_contains(&admin.refusal(&words, ""), "PROVIDER_DISABLED: lambda ");
    }
    assert_eq!(fixture.server.exchanges().len(), requests);
}

#[test]
#[ignore = "needs root, unshare, ip, curl, sshd and python3"]
fn a_user_has_a_shell_and_ports_in_their_own_job_until_the_token_is_revoked() {
    let Some(fixture) = Fixture::booting() else { return };
    let _coordinator = start_coordinator(&fixture.stado, fixture.address, "acting");
    let [ana, bo, admin, reader] =
        [("ana", "submit"), ("bo", "submit"), ("root", "admin"), ("rita", "read")].map(
            |(name, role)| remote_user(&[fixture.address], &token(&fixture.stado, name, role)),
        );
    // It answers only once its input has ended, so a half-close must get through.
    let server = "import socket\n\
        listener = socket.create_server(('127.0.0.1', 8888)); print('listening', flush=True)\n\
        while True: client = listener.accept()[0]; client.sendall(client.makefile('rb').read()); client.close()";
    ana.json(&["submit", "--vram", "24", "--", "python3", "-c", server]);
    wait_until("the job listens", || ana.run(&["logs", "b1"]).stdout.contains("listening"));
    wait_until("its address is listed", || ana.run(&["ssh", "b1", "--", "true"]).code == Some(0));
    let name = fixture.launched(0).name;

    let shell =
        ana.run_with_input(&["ssh", &name, "--", "hostname; cat; echo oops >&2; exit 7"], "typed");
    assert_eq!(
        (shell.code, shell.stdout, &*shell.stderr),
        (Some(7), format!("{name}\ntyped"), "oops\n")
    );
    for id in ["b1", &name] {
        for other in [&bo, &admin] {
            assert_contains(
                &other.refusal(&["ssh", id, "--", "true"], ""),
                "only in its holder's own jobs",
            );
        }
        assert_contains(&reader.refusal(&["ssh", id, "--", "true"], ""), "the role submit");
    }

    let forward = ana.spawn(&["ssh", "b1", "-N", "-L", "0:8888"]);
    wait_until("it listens", || forward.stderr().ends_with(".\n"));
    let mut stream = TcpStream::connect(forward.stderr().split(' ').nth(1).unwrap()).unwrap();
    let sent = Vec::from_iter((0..3_000_000_u32).map(|n| (n % 251) as u8));
    let mut received = Vec::new();
    stream.write_all(&sent).unwrap();
    stream.shutdown(Shutdown::Write).unwrap();
    stream.read_to_end(&mut received).unwrap();
    assert!(received == sent, "{} bytes came back", received.len());

    fixture.stado.json(&["token", "revoke", "ana"]);
    let ended = forward.finish();
    assert_eq!(ended.code, Some(1));
    assert_contains(&ended.stderr, "the token has been revoked");
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn an_admin_runs_the_launch_check() {
    let Some(fixture) = Fixture::booting() else { return };
    let _coordinator = start_coordinator(&fixture.stado, fixture.address, "acting");
    let admin = remote_user(&[fixture.address], &token(&fixture.stado, "root", "admin"));
    let report = admin.json(&["doctor", "--launch", "--provider", "lambda", "--yes"]);
    assert_eq!((&report["status"], &report["machines_left"]), (&json!("pass"), &json!(0)));
    assert_eq!((fixture.vendor.history().len(), fixture.billed().len()), (1, 0));
}

#[test]
#[ignore = "needs root, unshare, ip and sshd"]
fn an_admin_registers_a_host_where_a_user_enters_only_their_own_job() {
    let Some(network) = Network::enter().unwrap() else { return };
    let host = Machine::standalone(&network, &stado_lambda::descriptor().offers[0]).unwrap();
    let login = format!("{}@{}", Machine::OWNER, host.address());
    let mut stado = Stado::new();
    let address = free_address();
    stado
        .write_profile(&json!({"providers": ["local"], "local": {"this_host": false}}).to_string());
    listen(&mut stado, address);
    let _coordinator = start_coordinator(&stado, address, "acting");
    let admin = remote_user(&[address], &token(&stado, "root", "admin"));
    let ana = remote_user(&[address], &token(&stado, "ana", "submit"));

    let install = ["fleet", "key", "install", "box", &login, "--yes", "--password-stdin"];
    admin.run_with_input(&install, Machine::PASSWORD).success();
    assert_eq!(admin.json(&["fleet", "add", "box", &login])["host"]["connected"], true);
    admin.json(&["fleet", "key", "rotate", "box"]);

    ana.json(&["submit", "--", "echo started; sleep 600"]);
    wait_until("the job runs", || ana.run(&["logs", "b1"]).stdout.contains("started"));
    assert_eq!(ana.run(&["ssh", "b1", "--", "echo $STADO_JOB_ID"]).success().stdout, "b1.0\n");
    for holder in [&ana, &admin] {
        assert_contains(
            &holder.refusal(&["ssh", "box", "--", "true"], ""),
            "own jobs and machines",
        );
    }

    let removed = admin.json(&["fleet", "rm", "box", "--force"]);
    assert_eq!(removed["left"]["agent_trouble"], json!(null));
    assert_eq!(stado.json(&["fleet", "ls"]), json!({"hosts": []}));
}
