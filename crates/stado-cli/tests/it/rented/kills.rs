//! The real binary, dialects and agents, killed at random. `STADO_KILLS` sets the number of kills
//! and `STADO_SEED` picks the processes. The timing depends on the host, so a run cannot be
//! replayed.

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::Duration;

use conformance::Dialect;
use conformance::isolation::Network;
use serde_json::{Value, json};
use stado_sim::Operation;

use super::fixture::Fixture;
use crate::support::wait_until;

const JOB: &str = r#"echo "$STADO_JOB_ID $STADO_ATTEMPT" | tee "$STADO_OUTPUT_DIR/ran"; sleep 0.7"#;
const KILL_AGENT: &str = "pid=$(cat /var/lib/stado/agent.lock) && \
    grep -qx stado /proc/$pid/comm && kill -KILL $pid";

#[derive(Default, Debug)]
struct Totals {
    coordinators: u64,
    agents: u64,
    succeeded: usize,
    out_of_machines: usize,
    machines: usize,
}

#[test]
#[ignore = "needs root, unshare, ip, curl and sshd"]
fn random_kills_leak_no_machine_lose_no_job_and_keep_one_result_per_job() {
    let Some(network) = Network::enter().unwrap() else { return };
    let number = |name, usual| std::env::var(name).map_or(usual, |text| text.parse().unwrap());
    let kills = number("STADO_KILLS", 9);
    let mut random = fastrand::Rng::with_seed(number("STADO_SEED", 1));
    // These vendors launch with one call, with several calls and a separate disk, and behind a
    // tunnel.
    let rounds: [(&'static Dialect, bool); 3] = [
        (&conformance::lambda::DIALECT, false),
        (&conformance::scaleway::DIALECT, false),
        (&conformance::aws::DIALECT, true),
    ];
    let mut totals = Totals::default();
    for (round, (dialect, is_tunnelled)) in (1..).zip(rounds) {
        let fixture = Fixture::of(dialect, Some(&network));
        let fixture = if is_tunnelled { fixture.behind_nat() } else { fixture };
        let acknowledged = work_and_kill(&fixture, kills * round / 3, &mut random, &mut totals);
        check(&fixture, &acknowledged, &mut totals);
    }
    println!("{totals:?}");
    assert!(totals.coordinators > 0 && totals.succeeded > 0, "{totals:?}");
}

/// Returns the batches whose submit was answered.
fn work_and_kill(
    fixture: &Fixture,
    until: u64,
    random: &mut fastrand::Rng,
    totals: &mut Totals,
) -> Vec<String> {
    for (setting, value) in [("idle_timeout", "500ms"), ("launch_grace", "4s")] {
        fixture.set(&format!("machines.{setting}"), value);
    }
    fixture.vendor.set_release_delay(Duration::from_millis(500));
    let foreign = fixture.add_machine("wisent-agent-a10-1700000000-1-z9z9");
    let its_disks = fixture.server.leftovers();
    let mut acknowledged = Vec::new();
    while totals.coordinators + totals.agents < until {
        // With pauses, so that machines come and go.
        let is_idle = fixture.stado.json(&["status"])["counts"]["queued"] == 0;
        let submit = (acknowledged.is_empty() || (is_idle && random.u8(0..3) == 0))
            .then(|| fixture.stado.spawn(&["submit", "--vram", "24", "--array", "1-4", "--", JOB]));
        let longest = if submit.is_some() { 400 } else { 2000 };
        sleep(Duration::from_millis(random.u64(0..longest)));
        match random.choice(fixture.running_machines()).filter(|_| random.bool()) {
            Some(machine) => totals.agents += u64::from(machine.run(KILL_AGENT).is_ok()),
            None if fixture.stado.coordinator_pid().is_some() => {
                fixture.kill_coordinator();
                totals.coordinators += 1;
            }
            None => {}
        }
        acknowledged.extend(submit.map(|it| it.finish().success().stdout.trim().to_owned()));
        fixture.stado.json(&["queue", "resume"]);
    }
    wait_until("every job has ended, and every machine", || {
        let status = fixture.stado.json(&["status"]);
        let is_over = status["counts"]["queued"] == 0 && status["counts"]["running"] == 0;
        is_over && status["machines"] == json!([])
    });
    assert_eq!((fixture.billed(), fixture.server.leftovers()), (vec![foreign.clone()], its_disks));
    let calls = fixture.vendor.calls();
    assert!(
        !calls.iter().any(|call| call.operation == Operation::Release && call.subject == foreign)
    );
    acknowledged
}

fn check(fixture: &Fixture, acknowledged: &[String], totals: &mut Totals) {
    let counts = fixture.stado.json(&["status"])["counts"].take();
    let stored: u64 = counts.as_object().unwrap().values().filter_map(Value::as_u64).sum();
    assert_eq!(stored, 4 * acknowledged.len() as u64, "a submit was lost, or queued twice");
    for batch in acknowledged {
        fixture.stado.json(&["results", batch, batch]);
        for job in fixture.stado.json(&["status", batch])["jobs"].as_array().unwrap() {
            let id = job["id"].as_str().unwrap();
            if job["reason"].as_str().is_some_and(|it| it.starts_with("lost its machine 5 times")) {
                totals.out_of_machines += 1;
                continue;
            }
            let attempts = job["history"].as_array().unwrap().iter();
            let results = Vec::from_iter(attempts.filter(|attempt| attempt["reason"].is_null()));
            assert_eq!((&job["state"], results.len()), (&json!("succeeded"), 1), "{job}");
            let expected = format!("{id} {}\n", job["attempts"]);
            let file = fixture.stado.working_folder().join(format!("{batch}/{}/ran", job["index"]));
            assert_eq!(std::fs::read_to_string(file).unwrap(), expected);
            assert!(fixture.stado.run(&["logs", id]).stdout.ends_with(&expected), "{job}");
            totals.succeeded += 1;
        }
    }
    let rented = Vec::from_iter(fixture.vendor.history().into_iter().filter(|it| !it.planted));
    assert_eq!(BTreeSet::from_iter(rented.iter().map(|it| &it.name)).len(), rented.len());
    totals.machines += rented.len();
}
