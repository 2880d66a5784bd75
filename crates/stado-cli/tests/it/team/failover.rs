//! Two coordinators on one database, and a database that goes away.

use std::collections::BTreeSet;
use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::time::{Duration, Instant};

use conformance::isolation::Network;
use rustix::process::Signal;
use serde_json::json;
use stado_sim::Operation;

use super::postgres::{self, fresh_database};
use super::{bucket, free_address, get, listen, remote_user, role_at, start_coordinator, token};
use crate::rented::fixture::{Fixture, unblock_job};
use crate::support::{Frozen, Running, Stado, assert_contains, wait_until};

const JOBS: usize = 6;
/// A job that records each start on its machine, and waits until it is unblocked.
const JOB: &str = "echo $STADO_INDEX >>/var/tmp/runs; echo started
    until [ -e /var/tmp/go ]; do sleep 0.1; done; sleep 0.5; echo ended";

/// A second host, with the first's profile, object store and vault.
fn second_home(fixture: &Fixture, database: &str) -> (Stado, SocketAddr) {
    let mut stado = Stado::new();
    let address = TcpListener::bind((fixture.address.ip(), 0)).unwrap().local_addr().unwrap();
    fs::create_dir(stado.home()).unwrap();
    for file in ["config.json", "vault.age", "vault.key"] {
        fs::copy(fixture.stado.home().join(file), stado.home().join(file)).unwrap();
    }
    stado.env("STADO_DATABASE_URL", database);
    stado.env("STADO_STORAGE_URL", fixture.stado.home().join("store"));
    listen(&mut stado, address);
    (stado, address)
}

/// A sweep that a remote user follows, with a job running on each of two machines.
struct Cluster {
    run: Running,
    _user: Stado,
    first: Running,
    second: Running,
    standby: (Stado, SocketAddr),
    fixture: Fixture,
}

impl Cluster {
    fn new(mut fixture: Fixture, database: &str) -> Self {
        fixture.stado.env("STADO_DATABASE_URL", database);
        fixture.set("machines.idle_timeout", "0s");
        fixture.stado.json(&["quota", "set", "lambda", fixture.accelerator(), "--total", "1"]);
        let first = start_coordinator(&fixture.stado, fixture.address, "acting");
        let standby = second_home(&fixture, database);
        let user =
            remote_user(&[fixture.address, standby.1], &token(&fixture.stado, "ana", "submit"));
        let run = user.spawn(&["run", "--vram", "24", "--array", &format!("1-{JOBS}"), "--", JOB]);
        let is_started = |n| fixture.machine(n).read("/var/tmp/runs").is_ok();
        // One machine learns of the standby over its link, and the other from its script.
        wait_until("a job starts", || is_started(0));
        let second = start_coordinator(&standby.0, standby.1, "standby");
        wait_until("its agent is told", || {
            let reported = fixture.machine(0).read("/var/lib/stado/coordinators.json");
            reported.is_ok_and(|reported| reported.contains(&standby.1.to_string()))
        });
        fixture.stado.json(&["quota", "set", "lambda", fixture.accelerator(), "--total", "2"]);
        wait_until("another job starts", || is_started(1));
        let script = fixture.machine(1).instance().script.clone().unwrap();
        assert_contains(&script, &standby.1.to_string());
        Self { run, _user: user, first, second, standby, fixture }
    }

    fn wait_for_takeover(&self) {
        let start = Instant::now();
        wait_until("the standby acts", || role_at(self.standby.1).as_deref() == Some("acting"));
        println!("the takeover took {:.1?}", start.elapsed());
    }

    /// Lets the jobs end, and checks the machines' own record of them.
    fn finish(self, machines: usize) {
        let fixture = &self.fixture;
        let mut runs = Vec::new();
        // Kept, so that what they ran can still be read.
        fixture.vendor.inject_until_lifted(&[Operation::Release], stado_sim::Fault::Unreachable);
        (0..machines).for_each(|n| unblock_job(&fixture.machine(n)));
        let log = self.run.finish().success().stdout;
        assert_eq!(log, "started\nended\n".repeat(JOBS), "{}", self.second.stderr());
        for n in 0..machines {
            runs.extend(
                fixture
                    .machine(n)
                    .read("/var/tmp/runs")
                    .unwrap_or_default()
                    .lines()
                    .map(str::to_owned),
            );
        }
        assert_eq!((runs.len(), BTreeSet::from_iter(&runs).len()), (JOBS, JOBS), "{runs:?}");
        let jobs = self.standby.0.json(&["status", "b1"])["jobs"].take();
        assert!(jobs.as_array().unwrap().iter().all(|job| job["attempts"] == 1), "{jobs}");
        fixture.vendor.lift_faults();
        fixture.wait_until_all_released();
        assert_eq!(fixture.vendor.call_count(Operation::Launch), machines);
    }
}

#[test]
#[ignore = "needs root, unshare, ip, curl and STADO_TEST_POSTGRES"]
fn a_standby_takes_over_from_a_killed_coordinator_with_the_jobs_still_running() {
    let Some(fixture) = Fixture::booting() else { return };
    let cluster = Cluster::new(fixture, &fresh_database());
    let redirected = get(cluster.standby.1, "/v1/status?limit=1", None);
    let there = format!("https://{}/v1/status?limit=1", cluster.fixture.address);
    assert_eq!(
        (redirected.status, redirected.headers["location"].to_str().unwrap()),
        (307, &*there)
    );
    // The standby's owner is redirected too, and so is a user who knows only its address.
    let reader = remote_user(&[cluster.standby.1], &token(&cluster.standby.0, "rita", "read"));
    assert_eq!(reader.json(&["status"])["counts"]["running"], 2);

    cluster.first.signal(Signal::KILL);
    cluster.wait_for_takeover();
    let _back = start_coordinator(&cluster.fixture.stado, cluster.fixture.address, "standby");
    cluster.finish(2);
}

#[test]
#[ignore = "needs root, unshare, ip, curl and STADO_TEST_POSTGRES"]
fn a_coordinator_that_wakes_after_its_lease_becomes_a_standby_and_calls_no_vendor() {
    let Some(fixture) = Fixture::booting() else { return };
    let cluster = Cluster::new(fixture, &fresh_database());
    let fixture = &cluster.fixture;
    let frozen = Frozen::new(fixture.stado.coordinator_pid().unwrap());
    cluster.wait_for_takeover();
    let reader = token(&cluster.standby.0, "rita", "read");
    wait_until("both agents have moved", || {
        get(cluster.standby.1, "/metrics", Some(&reader)).text.contains("stado_agent_links 2.0")
    });
    // Both see the new quota, and from its own stale state each would rent a machine.
    cluster.standby.0.json(&["quota", "set", "lambda", fixture.accelerator(), "--total", "3"]);
    fixture.machine(2);
    drop(frozen);
    wait_until("it stands by", || role_at(fixture.address).as_deref() == Some("standby"));
    assert_contains(&cluster.first.stderr(), "no longer the leader");
    cluster.finish(3);
}

#[test]
#[ignore = "needs root, unshare, ip, curl and Debian's PostgreSQL"]
fn short_and_long_database_outages_during_a_sweep_lose_nothing() {
    let Some(network) = Network::enter().unwrap() else { return };
    let server = postgres::Server::new();
    let cluster = Cluster::new(
        Fixture::of(crate::rented::fixture::DEFAULT_VENDOR, Some(&network)),
        postgres::Server::URL,
    );
    let owners = cluster.fixture.stado.spawn(&["logs", "b1", "--follow"]);
    wait_until("the owner follows it too", || owners.stdout().contains("started"));
    server.crash();
    server.start();
    unblock_job(&cluster.fixture.machine(0));
    wait_until("a job ends", || cluster.run.stdout().contains("ended"));
    server.crash();
    wait_until("it steps down", || cluster.first.stderr().contains("no longer the leader"));
    server.start();
    assert!(!format!("{}{}", cluster.first.stderr(), cluster.second.stderr()).contains("pa55"));
    cluster.finish(2);
    assert_eq!(owners.finish().success().stdout, "started\nended\n".repeat(JOBS));
}

#[test]
#[ignore = "needs PostgreSQL and a bucket, named by STADO_TEST_POSTGRES and STADO_TEST_BUCKET"]
fn a_job_on_the_host_of_a_killed_coordinator_is_delivered_to_the_next() {
    let folder = bucket::fresh_folder();
    let database = fresh_database();
    let [(first, here), (second, there)] = [(); 2].map(|()| {
        let mut stado = bucket::home(&folder, &database);
        let address = free_address();
        listen(&mut stado, address);
        (stado, address)
    });
    let leader = start_coordinator(&first, here, "acting");
    let standby = start_coordinator(&second, there, "standby");
    let [runs, gate] = ["runs", "gate"].map(|name| first.home().with_file_name(name));
    let shown_runs = runs.display();
    let shown_gate = gate.display();
    let line = format!(
        "echo $PWD >>{shown_runs}; seq 3; until [ -e {shown_gate} ]; do sleep 0.1; done; seq 4 6"
    );
    let run = second.spawn(&["run", "--array", "1-2", "--parallel", "1", "--", &line]);
    wait_until("it prints", || run.stdout().contains("3\n"));
    // Wait until the next lease renewal has told the leader about the standby.
    std::thread::sleep(Duration::from_secs(3));
    leader.signal(Signal::KILL);
    fs::write(&gate, "").unwrap();

    assert_eq!(
        run.finish().success().stdout,
        "1\n2\n3\n4\n5\n6\n".repeat(2),
        "{}",
        standby.stderr()
    );
    let places = fs::read_to_string(&runs).unwrap();
    let ran_in = |stado: &Stado| places.matches(stado.home().to_str().unwrap()).count();
    assert_eq!((ran_in(&first), ran_in(&second)), (1, 1), "{places}");
    wait_until("the first host's agent leaves", || first.agent_pid().is_none());

    // A coordinator that is stopped gives up its lease.
    let _back = start_coordinator(&first, here, "standby");
    assert_eq!(second.json(&["coordinator", "stop"]), json!({"stopped": true}));
    first.run(&["run", "--", "true"]).success();
}

#[test]
#[ignore = "needs a PostgreSQL server, named by STADO_TEST_POSTGRES"]
fn a_coordinator_that_could_not_take_over_is_refused_as_a_standby() {
    let mut fixture = Fixture::new();
    let database = fresh_database();
    fixture.stado.env("STADO_DATABASE_URL", &database);
    let _leader = start_coordinator(&fixture.stado, fixture.address, "acting");
    let unready = |spoil: &dyn Fn(&mut Stado), words| {
        let (mut stado, _) = second_home(&fixture, &database);
        spoil(&mut stado);
        (stado.spawn(&["coordinator"]), stado, words)
    };
    let no_address = |stado: &mut Stado| {
        stado.env("STADO_COORDINATOR_PUBLIC_URL", "");
        stado.json(&["config", "unset", "coordinator.public_url"]);
    };
    let other_key = |stado: &mut Stado| {
        let put = ["credentials", "item", "put", "--role", "cloud-lambda", "--type", "api-key"];
        stado.run_with_input(&put, r#"{"api_key": "of-another-account"}"#).success();
    };
    for (coordinator, _home, words) in [
        unready(&no_address, "needs coordinator.public_url to stand by"),
        unready(&|stado| stado.env("STADO_STORAGE_URL", ""), "it uses another object store"),
        unready(&other_key, "could not release its lambda machines"),
    ] {
        assert_contains(&coordinator.finish().stderr, words);
    }
    assert_eq!(role_at(fixture.address).as_deref(), Some("acting"));
}

#[test]
#[ignore = "needs a PostgreSQL server, named by STADO_TEST_POSTGRES"]
fn a_misconfigured_coordinator_takes_over_unfinished_work_only_if_forced() {
    let mut fixture = Fixture::new();
    let database = fresh_database();
    fixture.stado.env("STADO_DATABASE_URL", &database);
    fixture.submit("true");
    let machine = fixture.launched(0);
    fixture.stado.json(&["coordinator", "stop"]);

    let (mut stado, address) = second_home(&fixture, &database);
    stado.env("WC_PROVIDERS", "local");
    assert_contains(&stado.run(&["coordinator"]).stderr, &format!("to release {}", machine.name));
    stado.env("WC_PROVIDERS", "lambda");
    stado.env("STADO_STORAGE_URL", "");
    assert_contains(&stado.run(&["coordinator"]).stderr, "this one lacks their object store");
    let _forced = stado.spawn(&["coordinator", "--force"]);
    wait_until("it acts", || role_at(address).as_deref() == Some("acting"));
    stado.json(&["instances", "release", "--all", "--yes"]);
    assert_eq!(fixture.billed(), [""; 0]);
}
