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
use super::{bucket, coordinate, free_address, get, listen, member, role_at, token};
use crate::rented::rig::{Rig, let_go};
use crate::support::{Frozen, Running, Stado, assert_contains, wait_until};

const JOBS: usize = 6;
/// Notes each start on its machine, and waits until it is let go.
const JOB: &str = "echo $STADO_INDEX >>/var/tmp/runs; echo started
    until [ -e /var/tmp/go ]; do sleep 0.1; done; sleep 0.5; echo ended";

/// A second host, with the first's profile, object store and vault.
fn second_home(rig: &Rig, database: &str) -> (Stado, SocketAddr) {
    let mut stado = Stado::new();
    let address = TcpListener::bind((rig.address.ip(), 0)).unwrap().local_addr().unwrap();
    fs::create_dir(stado.home()).unwrap();
    for file in ["config.json", "vault.age", "vault.key"] {
        fs::copy(rig.stado.home().join(file), stado.home().join(file)).unwrap();
    }
    stado.env("STADO_DATABASE_URL", database);
    stado.env("STADO_STORAGE_URL", rig.stado.home().join("store"));
    listen(&mut stado, address);
    (stado, address)
}

/// A sweep that a remote user follows, with a job under way on each of two machines.
struct Scene {
    run: Running,
    _user: Stado,
    first: Running,
    second: Running,
    standby: (Stado, SocketAddr),
    rig: Rig,
}

impl Scene {
    fn new(mut rig: Rig, database: &str) -> Self {
        rig.stado.env("STADO_DATABASE_URL", database);
        rig.set("machines.idle_timeout", "0s");
        rig.stado.json(&["quota", "set", "lambda", rig.accelerator(), "--total", "1"]);
        let first = coordinate(&rig.stado, rig.address, "acting");
        let standby = second_home(&rig, database);
        let user = member(&[rig.address, standby.1], &token(&rig.stado, "ana", "submit"));
        let run = user.spawn(&["run", "--vram", "24", "--array", &format!("1-{JOBS}"), "--", JOB]);
        let is_started = |n| rig.machine(n).read("/var/tmp/runs").is_ok();
        // One machine hears of the standby over its link, and the other from its script.
        wait_until("a job starts", || is_started(0));
        let second = coordinate(&standby.0, standby.1, "standby");
        wait_until("its agent is told", || {
            let told = rig.machine(0).read("/var/lib/stado/coordinators.json");
            told.is_ok_and(|told| told.contains(&standby.1.to_string()))
        });
        rig.stado.json(&["quota", "set", "lambda", rig.accelerator(), "--total", "2"]);
        wait_until("another job starts", || is_started(1));
        let script = rig.machine(1).instance().script.clone().unwrap();
        assert_contains(&script, &standby.1.to_string());
        Self { run, _user: user, first, second, standby, rig }
    }

    fn wait_for_takeover(&self) {
        let start = Instant::now();
        wait_until("the standby acts", || role_at(self.standby.1).as_deref() == Some("acting"));
        println!("the takeover took {:.1?}", start.elapsed());
    }

    /// Lets the jobs end, and checks the machines' own record of them.
    fn finish(self, machines: usize) {
        let (rig, mut runs) = (&self.rig, Vec::new());
        // Kept, so that what they ran can still be read.
        rig.vendor.inject_until_lifted(&[Operation::Release], stado_sim::Fault::Unreachable);
        (0..machines).for_each(|n| let_go(&rig.machine(n)));
        let log = self.run.finish().success().stdout;
        assert_eq!(log, "started\nended\n".repeat(JOBS), "{}", self.second.stderr());
        for n in 0..machines {
            runs.extend(
                rig.machine(n).read("/var/tmp/runs").unwrap_or_default().lines().map(str::to_owned),
            );
        }
        assert_eq!((runs.len(), BTreeSet::from_iter(&runs).len()), (JOBS, JOBS), "{runs:?}");
        let jobs = self.standby.0.json(&["status", "b1"])["jobs"].take();
        assert!(jobs.as_array().unwrap().iter().all(|job| job["attempts"] == 1), "{jobs}");
        rig.vendor.lift_faults();
        rig.wait_until_nothing_is_held();
        assert_eq!(rig.vendor.call_count(Operation::Launch), machines);
    }
}

#[test]
#[ignore = "needs root, unshare, ip, curl and STADO_TEST_POSTGRES"]
fn a_standby_takes_over_from_a_killed_coordinator_with_the_jobs_still_running() {
    let Some(rig) = Rig::booting() else { return };
    let scene = Scene::new(rig, &fresh_database());
    let sent_on = get(scene.standby.1, "/v1/status?limit=1", None);
    let there = format!("https://{}/v1/status?limit=1", scene.rig.address);
    assert_eq!((sent_on.status, sent_on.headers["location"].to_str().unwrap()), (307, &*there));
    // The standby's owner is sent on too, and so is a user who knows only its address.
    let reader = member(&[scene.standby.1], &token(&scene.standby.0, "rita", "read"));
    assert_eq!(reader.json(&["status"])["counts"]["running"], 2);

    scene.first.signal(Signal::KILL);
    scene.wait_for_takeover();
    let _back = coordinate(&scene.rig.stado, scene.rig.address, "standby");
    scene.finish(2);
}

#[test]
#[ignore = "needs root, unshare, ip, curl and STADO_TEST_POSTGRES"]
fn a_coordinator_that_wakes_past_its_lease_stands_by_and_calls_no_vendor() {
    let Some(rig) = Rig::booting() else { return };
    let scene = Scene::new(rig, &fresh_database());
    let rig = &scene.rig;
    let frozen = Frozen::new(rig.stado.coordinator_pid().unwrap());
    scene.wait_for_takeover();
    let reader = token(&scene.standby.0, "rita", "read");
    wait_until("both agents have moved", || {
        get(scene.standby.1, "/metrics", Some(&reader)).text.contains("stado_agent_links 2.0")
    });
    // Both see the new quota, and on its old books each would rent a machine.
    scene.standby.0.json(&["quota", "set", "lambda", rig.accelerator(), "--total", "3"]);
    rig.machine(2);
    drop(frozen);
    wait_until("it stands by", || role_at(rig.address).as_deref() == Some("standby"));
    assert_contains(&scene.first.stderr(), "no longer the leader");
    scene.finish(3);
}

#[test]
#[ignore = "needs root, unshare, ip, curl and Debian's PostgreSQL"]
fn a_database_that_crashes_mid_sweep_briefly_and_then_for_longer_than_the_lease_loses_nothing() {
    let Some(network) = Network::enter().unwrap() else { return };
    let server = postgres::Server::new();
    let scene =
        Scene::new(Rig::of(crate::rented::rig::USUAL, Some(&network)), postgres::Server::URL);
    let owners = scene.rig.stado.spawn(&["logs", "b1", "--follow"]);
    wait_until("the owner follows it too", || owners.stdout().contains("started"));
    server.crash();
    server.start();
    let_go(&scene.rig.machine(0));
    wait_until("a job ends", || scene.run.stdout().contains("ended"));
    server.crash();
    wait_until("it steps down", || scene.first.stderr().contains("no longer the leader"));
    server.start();
    assert!(!format!("{}{}", scene.first.stderr(), scene.second.stderr()).contains("pa55"));
    scene.finish(2);
    assert_eq!(owners.finish().success().stdout, "started\nended\n".repeat(JOBS));
}

#[test]
#[ignore = "needs PostgreSQL and a bucket, named by STADO_TEST_POSTGRES and STADO_TEST_BUCKET"]
fn a_job_on_the_host_of_a_killed_coordinator_is_delivered_to_the_next() {
    let (folder, database) = (bucket::fresh_folder(), fresh_database());
    let [(first, here), (second, there)] = [(); 2].map(|()| {
        let (mut stado, address) = (bucket::home(&folder, &database), free_address());
        listen(&mut stado, address);
        (stado, address)
    });
    let acting = coordinate(&first, here, "acting");
    let standby = coordinate(&second, there, "standby");
    let [runs, gate] = ["runs", "gate"].map(|name| first.home().with_file_name(name));
    let (shown_runs, shown_gate) = (runs.display(), gate.display());
    let line = format!(
        "echo $PWD >>{shown_runs}; seq 3; until [ -e {shown_gate} ]; do sleep 0.1; done; seq 4 6"
    );
    let run = second.spawn(&["run", "--array", "1-2", "--parallel", "1", "--", &line]);
    wait_until("it prints", || run.stdout().contains("3\n"));
    // Until the next renewal of the lease has brought word of the standby.
    std::thread::sleep(Duration::from_secs(3));
    acting.signal(Signal::KILL);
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

    // One that is stopped gives its lease up.
    let _back = coordinate(&first, here, "standby");
    assert_eq!(second.json(&["coordinator", "stop"]), json!({"stopped": true}));
    first.run(&["run", "--", "true"]).success();
}

#[test]
#[ignore = "needs a PostgreSQL server, named by STADO_TEST_POSTGRES"]
fn a_coordinator_that_could_not_carry_on_is_refused_as_a_standby() {
    let (mut rig, database) = (Rig::new(), fresh_database());
    rig.stado.env("STADO_DATABASE_URL", &database);
    let _acting = coordinate(&rig.stado, rig.address, "acting");
    let unfit = |spoil: &dyn Fn(&mut Stado), words| {
        let (mut stado, _) = second_home(&rig, &database);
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
        unfit(&no_address, "needs coordinator.public_url to stand by"),
        unfit(&|stado| stado.env("STADO_STORAGE_URL", ""), "it uses another object store"),
        unfit(&other_key, "could not release its lambda machines"),
    ] {
        assert_contains(&coordinator.finish().stderr, words);
    }
    assert_eq!(role_at(rig.address).as_deref(), Some("acting"));
}

#[test]
#[ignore = "needs a PostgreSQL server, named by STADO_TEST_POSTGRES"]
fn an_unfit_coordinator_takes_over_no_unfinished_work_unless_it_is_forced() {
    let (mut rig, database) = (Rig::new(), fresh_database());
    rig.stado.env("STADO_DATABASE_URL", &database);
    rig.submit("true");
    let machine = rig.launched(0);
    rig.stado.json(&["coordinator", "stop"]);

    let (mut stado, address) = second_home(&rig, &database);
    stado.env("WC_PROVIDERS", "local");
    assert_contains(&stado.run(&["coordinator"]).stderr, &format!("to release {}", machine.name));
    stado.env("WC_PROVIDERS", "lambda");
    stado.env("STADO_STORAGE_URL", "");
    assert_contains(&stado.run(&["coordinator"]).stderr, "this one lacks their object store");
    let _forced = stado.spawn(&["coordinator", "--force"]);
    wait_until("it acts", || role_at(address).as_deref() == Some("acting"));
    stado.json(&["instances", "release", "--all", "--yes"]);
    assert_eq!(rig.billed(), [""; 0]);
}
