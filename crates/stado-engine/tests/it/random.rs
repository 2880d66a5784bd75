//! Random work under random faults. `STADO_SEED=7 cargo test -p stado-engine seeds` replays one.

use std::collections::BTreeSet;
use std::time::Duration;

use stado_core::{ErrorKind, GpuNeed, Money, Need, Size};
use stado_engine::{Effect, Request};
use stado_model::{JobId, JobSpec, JobState, Target};
use stado_sim::{Fault, Operation, Vendor};

use crate::world::setup::{ACCOUNT, cpu_job};
use crate::world::{World, mins, secs};

const SEEDS: u64 = 100;
const MISHAPS_A_RUN: usize = 14;

struct Mishap {
    /// Words that are in the trace only if it took effect.
    sign: &'static str,
    cause: fn(&mut World),
}

const MISHAPS: &[Mishap] = &[
    Mishap { sign: "is cancelled", cause: cancel },
    Mishap { sign: "the type is out of stock", cause: |w| launch(w, NO_STOCK) },
    Mishap { sign: "as it said after launch", cause: |w| launch(w, Fault::LateStockOut) },
    Mishap { sign: "launch: the connection dropped", cause: |w| launch(w, Fault::LoseAnswer) },
    Mishap { sign: "launch: internal error", cause: |w| launch(w, Fault::FailAfterEffect) },
    Mishap { sign: "it did not appear", cause: |w| launch(w, SERVER_ERROR) },
    Mishap { sign: "a twin of another machine", cause: |w| launch(w, Fault::Twin) },
    Mishap {
        sign: "boot: instance gone (lifecycle=not-found)",
        cause: |w| launch(w, Fault::Phantom),
    },
    Mishap { sign: "list leaves out a machine", cause: lag_reads },
    Mishap { sign: "list: the connection was refused", cause: |w| outage(w, Operation::ALL) },
    Mishap { sign: "release: the connection was refused", cause: |w| outage(w, RELEASES) },
    Mishap { sign: "is queued instance gone", cause: |w| strike(w, Vendor::lose) },
    Mishap { sign: "(lifecycle=stopped)", cause: |w| strike(w, Vendor::stop) },
    Mishap { sign: "preempted", cause: |w| strike(w, Vendor::preempt) },
    Mishap { sign: " migrating", cause: |w| strike(w, |v, id| v.set_word(id, Some("migrating"))) },
    Mishap { sign: "is releasing an orphan", cause: plant_orphan },
    Mishap { sign: "is cut off in mid-job", cause: cut_link },
    Mishap { sign: "is queued its agent went silent", cause: cut_off_for_long },
    Mishap { sign: "its agent restarted", cause: restart_agent },
    Mishap { sign: "no SSH connection", cause: fail_dials },
    Mishap { sign: "is fenced", cause: fence },
    Mishap { sign: "the coordinator crashes", cause: crash },
    Mishap { sign: "the effects of that commit are lost", cause: crash_after_a_commit },
    Mishap { sign: "host sleeps", cause: sleep },
    Mishap { sign: "clock is set back", cause: |w| w.set_clock_back(mins(10)) },
];

const NO_STOCK: Fault = Fault::Refuse(ErrorKind::NoCapacity);
const SERVER_ERROR: Fault = Fault::Refuse(ErrorKind::Unexpected);
const RELEASES: &[Operation] = &[Operation::Release];

#[test]
fn a_hundred_seeds_keep_every_invariant_and_replay_exactly() {
    if let Ok(seed) = std::env::var("STADO_SEED") {
        let trace = run_twice(seed.parse().expect("STADO_SEED is a number"));
        return println!("{}", trace.join("\n"));
    }
    let traces: Vec<Vec<String>> = std::thread::scope(|scope| {
        let half =
            |first| scope.spawn(move || Vec::from_iter((first..SEEDS).step_by(2).map(run_twice)));
        [half(0), half(1)].into_iter().flat_map(|half| half.join().unwrap()).collect()
    });
    assert_eq!(BTreeSet::from_iter(&traces).len() as u64, SEEDS, "two seeds gave the same trace");
    for Mishap { sign, .. } in MISHAPS {
        assert!(traces.iter().flatten().any(|line| line.contains(sign)), "no seed met `{sign}`");
    }
}

fn run_twice(seed: u64) -> Vec<String> {
    let (first, second) = (run(seed), run(seed));
    let difference = first.iter().zip(&second).find(|(one, other)| one != other);
    assert_eq!((difference, first.len()), (None, second.len()), "seed {seed} does not replay");
    first
}

fn run(seed: u64) -> Vec<String> {
    let mut world = World::seeded(seed);
    world.policy.tick = secs(30);
    world.policy.limits.launch_grace = mins(3);
    world.policy.limits.agent_timeout = mins(2);
    world.policy.vendors[0].launch_interval = secs(world.rng.u64(0..=1) * 12);
    if world.rng.bool() {
        world.use_tunnels();
    }
    world.bolt.vendor.set_separate_disks(Money::cents(2));
    for site in [&mut world.acme, &mut world.bolt] {
        let slowest = world.rng.choice([0, 3, 20]).unwrap();
        (site.call_delay, site.answer_delay) = (0..=slowest, 0..=slowest * 2);
        site.vendor.set_boot_delay(secs(world.rng.u64(0..=90)));
        site.vendor.set_release_delay(secs(world.rng.u64(0..=1) * 20));
        site.vendor.set_ended_shown_for(mins(world.rng.u64(0..=1) * 10));
    }

    world.until(World::is_up);
    for round in 0..MISHAPS_A_RUN {
        (world.rng.choice(MISHAPS).unwrap().cause)(&mut world);
        if round % 3 == 0 {
            submit(&mut world);
        }
        let pause = secs(world.rng.u64(0..=60));
        world.wait(pause);
    }
    world.finish();

    for (job, _) in world.records.jobs.values().filter(|(job, _)| job.state == JobState::Failed) {
        assert_eq!(job.attempts, 5, "{job:?} failed before it had used up its machines");
    }
    std::mem::take(&mut world.trace.lines)
}

fn submit(world: &mut World) {
    let rng = &mut world.rng;
    let mut need = Need::default();
    let sizes = [(0, 0), (24, 1), (24, 1), (48, 1), (80, 1), (141, 1), (141, 4)];
    let (gib, count) = rng.choice(sizes).unwrap();
    need.gpu = (count > 0).then(|| GpuNeed::new(None, Size::gib(gib), count));
    let at_bolt = (24..=48).contains(&gib) && rng.bool();
    need.spot = at_bolt && rng.bool();
    let spec = JobSpec {
        need,
        provider: at_bolt.then(|| "bolt".to_owned()),
        release_when_idle: rng.bool(),
        ..cpu_job(secs(rng.choice([0, 5, 30, 90, 150, 300]).unwrap()))
    };
    let jobs = rng.u32(1..=4);
    let submission = world.submission(spec, jobs);
    world.send(submission);
}

fn cancel(world: &mut World) {
    let Some(&JobId { batch, index }) = world.rng.choice(world.records.jobs.keys()) else { return };
    let target =
        if world.rng.bool() { Target::Batch(batch) } else { Target::Job(JobId { batch, index }) };
    world.send(Request::Cancel(target));
}

fn a_provider(world: &mut World) -> &'static str {
    world.rng.choice(["acme", "bolt"]).unwrap()
}

fn a_vendor(world: &mut World) -> Vendor {
    let provider = a_provider(world);
    world.site(provider).vendor.clone()
}

fn a_while(world: &mut World) -> Duration {
    secs(world.rng.u64(1..=240))
}

fn an_agent(world: &mut World) -> usize {
    let alive = (0..world.agents.all.len()).filter(|agent| world.agents.all[*agent].alive);
    world.rng.choice(Vec::from_iter(alive)).unwrap()
}

fn launch(world: &mut World, fault: Fault) {
    a_vendor(world).inject(Operation::Launch, [fault]);
}

/// By less than the launch grace, which is the longest that reads are taken to lag.
fn lag_reads(world: &mut World) {
    a_vendor(world).set_read_lag(secs(world.rng.u64(30..=150)));
}

fn outage(world: &mut World, operations: &[Operation]) {
    let (vendor, time) = (a_vendor(world), a_while(world));
    vendor.inject_until_lifted(operations, Fault::Unreachable);
    world.after(time, move |_| vendor.lift_faults());
}

fn strike(world: &mut World, blow: fn(&Vendor, &str)) {
    let machines = world.sites().into_iter().flat_map(|site| {
        site.billing().into_iter().map(|machine| (site.vendor.clone(), machine.id))
    });
    let machines = Vec::from_iter(machines);
    if let Some((vendor, id)) = world.rng.choice(machines) {
        blow(&vendor, &id);
    }
}

fn plant_orphan(world: &mut World) {
    let provider = a_provider(world);
    let site = world.site(provider);
    site.vendor.plant(ACCOUNT, "wisent-agent-a10-1700000000-9-k7x2", &site.descriptor.offers[0]);
}

fn cut_link(world: &mut World) {
    let (agent, time) = (an_agent(world), a_while(world));
    world.cut_link(agent, time);
}

fn cut_off_for_long(world: &mut World) {
    let agent = an_agent(world);
    world.cut_link(agent, world.policy.limits.agent_timeout * 2);
}

fn fail_dials(world: &mut World) {
    let time = a_while(world);
    world.set_dials_failing(true);
    world.after(time, |world| world.set_dials_failing(false));
}

fn restart_agent(world: &mut World) {
    let agent = an_agent(world);
    world.restart_agent(agent);
}

fn fence(world: &mut World) {
    let (provider, time) = (a_provider(world), a_while(world));
    world.fence(provider);
    world.after(time, move |world| world.lift_fence(provider));
}

fn crash(world: &mut World) {
    let down = a_while(world);
    world.crash(down);
}

fn crash_after_a_commit(world: &mut World) {
    let kinds: [fn(&Effect) -> bool; 4] = [
        |effect| matches!(effect, Effect::Call(_, stado_engine::Call::Launch { .. })),
        |effect| matches!(effect, Effect::Call(_, stado_engine::Call::Release { .. })),
        |effect| matches!(effect, Effect::Tell(..)),
        |effect| matches!(effect, Effect::Reply(..)),
    ];
    world.crash_before = world.rng.choice(kinds);
}

fn sleep(world: &mut World) {
    let time = a_while(world) * 10;
    world.sleep(time);
}
