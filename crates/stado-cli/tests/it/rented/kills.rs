//! The real binary, dialects and agents, killed at random. `STADO_KILLS` says how often, and
//! `STADO_SEED` picks the victims; the moments are the machine's own, so no run replays.

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::Duration;

use conformance::Dialect;
use conformance::isolation::Network;
use serde_json::{Value, json};
use stado_sim::Operation;

use super::rig::Rig;
use crate::support::wait_until;

const JOB: &str = r#"echo "$STADO_JOB_ID $STADO_ATTEMPT" | tee "$STADO_OUTPUT_DIR/ran"; sleep 0.7"#;
const KILL_AGENT: &str = "pid=$(cat /var/lib/stado/agent.lock) && \
    grep -qx stado /proc/$pid/comm && kill -KILL $pid";

#[derive(Default, Debug)]
struct Tally {
    coordinators: u64,
    agents: u64,
    succeeded: usize,
    out_of_machines: usize,
    machines: usize,
}

#[test]
#[ignore = "needs root, unshare, ip, curl and sshd"]
fn killed_at_random_they_leak_no_machine_lose_no_job_and_keep_one_result_each() {
    let Some(network) = Network::enter().unwrap() else { return };
    let number = |name, usual| std::env::var(name).map_or(usual, |text| text.parse().unwrap());
    let (kills, mut random) =
        (number("STADO_KILLS", 9), fastrand::Rng::with_seed(number("STADO_SEED", 1)));
    // One call a launch; several, with a disk of its own; and behind a tunnel.
    let rounds: [(&'static Dialect, bool); 3] = [
        (&conformance::lambda::DIALECT, false),
        (&conformance::scaleway::DIALECT, false),
        (&conformance::aws::DIALECT, true),
    ];
    let mut tally = Tally::default();
    for (round, (dialect, is_tunnelled)) in (1..).zip(rounds) {
        let rig = Rig::of(dialect, Some(&network));
        let rig = if is_tunnelled { rig.behind_nat() } else { rig };
        let acknowledged = work_and_kill(&rig, kills * round / 3, &mut random, &mut tally);
        check(&rig, &acknowledged, &mut tally);
    }
    println!("{tally:?}");
    assert!(tally.coordinators > 0 && tally.succeeded > 0, "{tally:?}");
}

/// Returns the batches whose submit was answered.
fn work_and_kill(
    rig: &Rig,
    until: u64,
    random: &mut fastrand::Rng,
    tally: &mut Tally,
) -> Vec<String> {
    for (setting, value) in [("idle_timeout", "500ms"), ("launch_grace", "4s")] {
        rig.set(&format!("machines.{setting}"), value);
    }
    rig.vendor.set_release_delay(Duration::from_millis(500));
    let foreign = rig.plant("wisent-agent-a10-1700000000-1-z9z9");
    let its_disks = rig.server.leftovers();
    let mut acknowledged = Vec::new();
    while tally.coordinators + tally.agents < until {
        // With pauses, so that machines come and go.
        let is_idle = rig.stado.json(&["status"])["counts"]["queued"] == 0;
        let submit = (acknowledged.is_empty() || (is_idle && random.u8(0..3) == 0))
            .then(|| rig.stado.spawn(&["submit", "--vram", "24", "--array", "1-4", "--", JOB]));
        let longest = if submit.is_some() { 400 } else { 2000 };
        sleep(Duration::from_millis(random.u64(0..longest)));
        match random.choice(rig.running_machines()).filter(|_| random.bool()) {
            Some(machine) => tally.agents += u64::from(machine.run(KILL_AGENT).is_ok()),
            None if rig.stado.coordinator_pid().is_some() => {
                rig.kill_coordinator();
                tally.coordinators += 1;
            }
            None => {}
        }
        acknowledged.extend(submit.map(|it| it.finish().success().stdout.trim().to_owned()));
        rig.stado.json(&["queue", "resume"]);
    }
    wait_until("every job has ended, and every machine", || {
        let status = rig.stado.json(&["status"]);
        let is_over = status["counts"]["queued"] == 0 && status["counts"]["running"] == 0;
        is_over && status["machines"] == json!([])
    });
    assert_eq!((rig.billed(), rig.server.leftovers()), (vec![foreign.clone()], its_disks));
    let calls = rig.vendor.calls();
    assert!(
        !calls.iter().any(|call| call.operation == Operation::Release && call.subject == foreign)
    );
    acknowledged
}

fn check(rig: &Rig, acknowledged: &[String], tally: &mut Tally) {
    let counts = rig.stado.json(&["status"])["counts"].take();
    let stored: u64 = counts.as_object().unwrap().values().filter_map(Value::as_u64).sum();
    assert_eq!(stored, 4 * acknowledged.len() as u64, "a submit was lost, or queued twice");
    for batch in acknowledged {
        rig.stado.json(&["results", batch, batch]);
        for job in rig.stado.json(&["status", batch])["jobs"].as_array().unwrap() {
            let id = job["id"].as_str().unwrap();
            if job["reason"].as_str().is_some_and(|it| it.starts_with("lost its machine 5 times")) {
                tally.out_of_machines += 1;
                continue;
            }
            let attempts = job["history"].as_array().unwrap().iter();
            let results = Vec::from_iter(attempts.filter(|attempt| attempt["reason"].is_null()));
            assert_eq!((&job["state"], results.len()), (&json!("succeeded"), 1), "{job}");
            let expected = format!("{id} {}\n", job["attempts"]);
            let file = rig.stado.working_folder().join(format!("{batch}/{}/ran", job["index"]));
            assert_eq!(std::fs::read_to_string(file).unwrap(), expected);
            assert!(rig.stado.run(&["logs", id]).stdout.ends_with(&expected), "{job}");
            tally.succeeded += 1;
        }
    }
    let rented = Vec::from_iter(rig.vendor.history().into_iter().filter(|it| !it.planted));
    assert_eq!(BTreeSet::from_iter(rented.iter().map(|it| &it.name)).len(), rented.len());
    tally.machines += rented.len();
}
