//! Machines that the coordinator dials, with OpenSSH's server at the far end, and `stado ssh`.

use std::io::{Read, Write};
use std::net::TcpStream;

use conformance::isolation::{Machine, Network};
use rustix::process::{Signal, kill_process};

use super::fixture::DEFAULT_VENDOR;
use super::fixture::{BLOCKED_JOB, COUNTING_JOB, Fixture, unblock_job};
use crate::support::{assert_contains, wait_until};

/// The server processes of the SSH sessions that forward a port, which is how a tunnel is found.
fn tunnel_sessions(machine: &Machine) -> String {
    sessions_at(machine, "sport >= :7431 and sport <= :7438")
}

fn sessions_at(machine: &Machine, ports: &str) -> String {
    let listeners = machine.run(&format!("ss -Hltnp '{ports}'")).unwrap();
    let pids = listeners.split("pid=").skip(1).filter_map(|rest| rest.split(',').next());
    pids.collect::<Vec<_>>().join(" ")
}

#[test]
#[ignore = "needs root, unshare, ip, ss, curl and sshd"]
fn a_job_survives_a_cut_tunnel_a_new_coordinator_and_a_hung_session() {
    let Some(fixture) = Fixture::booting().map(Fixture::behind_nat) else { return };
    let run = fixture.start(COUNTING_JOB);
    let machine = fixture.machine(0);
    assert!(TcpStream::connect(fixture.address).is_err(), "no port is open on this host");
    let lines_flow_again = || {
        let printed = run.stdout().len();
        wait_until("the tunnel is back", || !tunnel_sessions(&machine).is_empty());
        wait_until("more lines arrive", || run.stdout().len() > printed + 2000);
    };

    machine.run(&format!("kill -KILL {}", tunnel_sessions(&machine))).unwrap();
    lines_flow_again();

    // A stopped session keeps its port, and accepts connections that it never answers.
    let hung = tunnel_sessions(&machine);
    machine.run(&format!("kill -STOP {hung}")).unwrap();
    kill_process(fixture.stado.coordinator_pid().unwrap(), Signal::KILL).unwrap();
    lines_flow_again();
    assert_eq!(tunnel_sessions(&machine).split(' ').count(), 2);

    fixture.assert_counted_once(run);
}

#[test]
#[ignore = "needs root, unshare, ip, ss, curl and sshd"]
fn a_busy_tunnel_gets_data_connections_and_a_result_survives_their_loss() {
    let Some(fixture) = Fixture::booting().map(Fixture::behind_nat) else { return };
    let write = |folder| format!("head -c 20M /dev/urandom >${folder}/random");
    let run = fixture.start(&format!(
        "{}; {BLOCKED_JOB}; {}",
        write("STADO_CHECKPOINT_DIR"),
        write("STADO_OUTPUT_DIR")
    ));
    let machine = fixture.machine(0);
    let data_sessions = || sessions_at(&machine, "sport > :7438 and sport <= :7470");
    wait_until("the data ports listen", || data_sessions().split(' ').count() == 4);

    machine.run(&format!("kill -KILL {}", data_sessions())).unwrap();
    unblock_job(&machine);
    run.finish().success();
    assert_eq!(fixture.job("b1")["attempts"], 1);
}

#[test]
#[ignore = "needs root, unshare, ip, curl, sshd and /usr/bin/python3"]
fn on_either_route_ssh_runs_commands_forwards_a_port_and_refuses_another_host_key() {
    let Some(network) = Network::enter().unwrap() else { return };
    for route in [std::convert::identity, Fixture::behind_nat] {
        let fixture = route(Fixture::of(DEFAULT_VENDOR, Some(&network)));
        let _run = fixture.start(&format!(
            "echo served >page; python3 -m http.server -b 127.0.0.1 8888 & {BLOCKED_JOB}"
        ));
        let machine = fixture.machine(0);
        wait_until("its address is listed", || {
            fixture.stado.run(&["ssh", "b1", "--", "true"]).code == Some(0)
        });

        let shell =
            fixture.stado.run_with_input(&["ssh", "b1.0", "--", "hostname; cat; exit 7"], "typed");
        assert_eq!(
            (shell.code, shell.stdout),
            (Some(7), format!("{}\ntyped", machine.instance().name))
        );
        let literal =
            fixture.stado.run(&["ssh", &machine.instance().name, "--", "echo", "$HOME; ls"]);
        assert_eq!(literal.success().stdout, "$HOME; ls\n");

        let forward = fixture.stado.spawn(&["ssh", "b1", "-N", "-L", "0:8888"]);
        wait_until("it listens", || forward.stderr().ends_with(".\n"));
        let address = forward.stderr().split(' ').nth(1).unwrap().to_owned();
        wait_until("the job's page comes through", || {
            let mut stream = TcpStream::connect(&address).unwrap();
            let mut page = String::new();
            let asked = stream.write_all(b"GET /page HTTP/1.0\r\n\r\n");
            asked.and_then(|()| stream.read_to_string(&mut page)).is_ok()
                && page.ends_with("served\n")
        });

        machine.replace_host_keys().unwrap();
        let refused = fixture.stado.run(&["ssh", "b1", "--", "true"]);
        assert_eq!(refused.code, Some(1));
        assert_contains(&refused.stderr, "is not the one on record");
    }
}

#[test]
fn ssh_says_why_there_is_nothing_to_log_in_to() {
    let fixture = Fixture::new();
    let batch = fixture.submit("true");
    let machine = fixture.launched(0);
    for (id, code, words) in [
        (&*batch, 1, "has no machine yet"),
        (&machine.name, 69, "try again once it has booted"),
        ("b9", 1, "is no job, machine or host"),
    ] {
        let refused = fixture.stado.run(&["ssh", id]);
        assert_eq!(refused.code, Some(code));
        assert_contains(&refused.stderr, words);
    }
}
