//! Random work under random faults. `STADO_SEED=7 cargo test -p stado-engine seeds` replays one,
//! and `STADO_SEEDS=10000` runs that many, once each.

use std::collections::BTreeSet;

use stado_core::{GpuNeed, Money, Need, Size};
use stado_engine::Request;
use stado_model::{JobSpec, JobState, Target, Update};

use crate::disruptions::{DISRUPTIONS, Disruption, OTHER_ACCOUNTS_KEY};
use crate::seeds;
use crate::world::faults::DISK_FULL;
use crate::world::pipelines::{MISSING_VOLUME, SOURCES_DOWN};
use crate::world::setup::{
    ACCOUNT, FAILS_UNTIL, KEY, WRONG_SETUP, cpu_job, with_source, with_variable,
};
use crate::world::{World, mins, secs};

const SEEDS: u64 = 20;
/// Seeds in which a disruption takes effect that does so in none of the first `SEEDS`.
const RARE_SEEDS: [u64; 4] = [20, 25, 30, 46];
const PIPELINE_SEEDS: u64 = 8;
const WAITS_FOR_ENDED: &str = "a new stage waits for a batch that has ended";
const REPLAYED: u64 = 3;
const DISRUPTIONS_PER_RUN: usize = 14;

#[test]
fn seeds_keep_every_invariant_and_replay_exactly() {
    if let Some(seed) = seeds::chosen() {
        return println!("{}", run_twice(seed, submit).join("\n"));
    }
    let run = |seed| {
        let run = if seed < REPLAYED { run_twice } else { run };
        Summary::of(seed, &run(seed, submit))
    };
    let summaries = seeds::run_all((0..SEEDS).chain(RARE_SEEDS), run);
    let seeds = summaries.len();
    let sum = |part: fn(&Summary) -> usize| summaries.iter().map(part).sum::<usize>();
    let jobs = sum(|it| it.jobs);
    let machines = sum(|it| it.machines);
    let crashes = sum(|it| it.crashes);
    println!("{seeds} seeds: {jobs} jobs succeeded, {machines} machines, {crashes} crashes");
    let mut unmet = Vec::<&str>::new();
    for Disruption { evidence, .. } in DISRUPTIONS {
        let met = summaries.iter().filter(|summary| summary.evidence.contains(evidence));
        let met = BTreeSet::from_iter(met.map(|summary| summary.seed));
        println!(
            "{:>6} met `{evidence}`, first {:?}",
            met.len(),
            Vec::from_iter(met.iter().take(3))
        );
        unmet.extend(met.is_empty().then_some(*evidence));
    }
    assert!(unmet.is_empty(), "no seed met {unmet:?}; add some that do to RARE_SEEDS");
}

#[test]
fn seeds_with_pipelines_keep_every_invariant_and_replay_exactly() {
    if let Some(seed) = seeds::chosen() {
        return println!("{}", run_twice(seed, submit_dependants).join("\n"));
    }
    let traces = seeds::run_all(0..PIPELINE_SEEDS, |seed| {
        let run = if seed == 0 { run_twice } else { run };
        run(seed, submit_dependants)
    });
    for evidence in [
        "is looked up: Ok",
        SOURCES_DOWN,
        "is cancelled its data cannot be used",
        "to succeed, and that failed",
        "to succeed, and that was cancelled",
        WAITS_FOR_ENDED,
    ] {
        assert!(
            traces.iter().flatten().any(|it| it.contains(evidence)),
            "no seed met `{evidence}`"
        );
    }
}

/// The summary of one trace.
struct Summary {
    seed: u64,
    evidence: BTreeSet<&'static str>,
    jobs: usize,
    machines: usize,
    crashes: usize,
}

impl Summary {
    fn of(seed: u64, trace: &[String]) -> Self {
        let count = |words: &str| trace.iter().filter(|line| line.contains(words)).count();
        Self {
            seed,
            evidence: DISRUPTIONS
                .iter()
                .map(|disruption| disruption.evidence)
                .filter(|evidence| count(evidence) > 0)
                .collect(),
            jobs: count(" is succeeded"),
            machines: count(" is intended"),
            crashes: count("the coordinator crashes"),
        }
    }
}

fn run_twice(seed: u64, submit: fn(&mut World)) -> Vec<String> {
    let first = run(seed, submit);
    let second = run(seed, submit);
    let difference = first.iter().zip(&second).find(|(one, other)| one != other);
    assert_eq!((difference, first.len()), (None, second.len()), "seed {seed} does not replay");
    first
}

fn run(seed: u64, submit: fn(&mut World)) -> Vec<String> {
    let mut world = World::seeded(seed);
    world.enable_acme_restarts();
    world.policy.tick = secs(30);
    world.policy.limits.launch_grace = mins(3);
    world.policy.limits.agent_timeout = mins(2);
    world.policy.vendors[0].launch_interval = secs(world.rng.u64(0..=1) * 12);
    if world.rng.bool() {
        world.use_tunnels();
    }
    world.policy.budgets.hourly = world.rng.choice([None, Some(Money::cents(3600))]).unwrap();
    world.bolt.sim.set_separate_disks(Money::cents(2));
    for vendor in [&mut world.acme, &mut world.bolt] {
        let slowest = world.rng.choice([0, 3, 20]).unwrap();
        vendor.call_delay = 0..=slowest;
        vendor.answer_delay = 0..=slowest * 2;
        vendor.sim.set_boot_delay(secs(world.rng.u64(0..=90)));
        vendor.sim.set_release_delay(secs(world.rng.u64(0..=1) * 20));
        vendor.sim.set_ended_shown_for(mins(world.rng.u64(0..=1) * 10));
    }

    world.until(World::is_up);
    for round in 0..DISRUPTIONS_PER_RUN {
        (world.rng.choice(DISRUPTIONS).unwrap().cause)(&mut world);
        if round % 3 == 0 {
            submit(&mut world);
        }
        let pause = secs(world.rng.u64(0..=60));
        world.wait(pause);
    }
    visit_both_accounts(&mut world);
    answer_pauses(&mut world);
    world.finish();

    for (job, _) in world.records.jobs.values().filter(|(job, _)| job.state == JobState::Failed) {
        // The invariants check that no healthy machine was left for these.
        let reason = job.reason.as_deref().unwrap_or_default();
        let had_nowhere_to_run = reason.starts_with("setup failed") || reason == DISK_FULL;
        let has_run_out = job.failure_counts.losses == 5 || job.failure_counts.failures > 0;
        assert!(has_run_out || had_nowhere_to_run, "{job:?} failed too soon");
    }
    std::mem::take(&mut world.trace.lines)
}

/// Acts as a user would: cancels a sweep whose setup is wrong, and resumes any other.
fn answer_pauses(world: &mut World) {
    world.stop_faults();
    for _ in 0..60 {
        let batches = world.records.batches.values().filter(|it| it.counts.unfinished() > 0);
        let batches = Vec::from_iter(batches.cloned());
        if batches.is_empty() && world.is_up() {
            return;
        }
        for batch in batches.into_iter().filter(|batch| batch.state.is_paused) {
            world.send(match batch.spec.setup.as_deref() {
                Some(WRONG_SETUP) => Request::Cancel(Target::Batch(batch.id)),
                _ => Request::Update(batch.id, Update { resume: true, ..Update::default() }),
            });
        }
        world.wait(mins(2));
    }
}

/// What was rented under a key can be released only under that key, as an operator would find.
fn visit_both_accounts(world: &mut World) {
    if world.trace.count("another account's key") == 0 {
        return;
    }
    world.stop_faults();
    for (key, account) in
        [(KEY, ACCOUNT), (OTHER_ACCOUNTS_KEY, "a stranger's")].into_iter().cycle().take(40)
    {
        if world.is_idle() && world.acme.is_clear() {
            return;
        }
        world.use_acme_key(key, account);
        world.wait(mins(10));
    }
}

fn submit(world: &mut World) {
    let spec = random_job(world);
    let jobs = world.rng.u32(1..=4);
    let submission = world.submission(spec, jobs);
    world.send(submission);
}

/// Submits a pipeline whose stages may also wait for earlier batches and jobs, ended or not.
fn submit_dependants(world: &mut World) {
    let stages = world.random_stages(|world| {
        let mut spec = random_job(world);
        let earlier = world.rng.choice(world.records.jobs.keys()).copied();
        let batch = earlier.map(|job| Target::Batch(job.batch));
        match world.rng.u8(0..12) {
            0 => spec.after.extend(batch),
            1 => spec.after_any.extend(batch),
            2 => spec.after.extend(earlier.map(Target::Job)),
            3 => spec.after_any.extend(earlier.map(Target::Job)),
            4 => spec = with_variable(FAILS_UNTIL, "9", spec),
            5 => spec = with_source(MISSING_VOLUME, spec),
            _ => {}
        }
        if spec.prerequisites().iter().any(|it| world.counts(it.target.batch()).unfinished() == 0) {
            world.trace.note(WAITS_FOR_ENDED);
        }
        spec
    });
    let pipeline = world.pipeline(stages, None);
    world.send(pipeline);
    if world.rng.bool() {
        world.faults.sources_are_down = true;
        world.after(mins(3), |world| world.faults.sources_are_down = false);
    }
}

fn random_job(world: &mut World) -> JobSpec {
    let rng = &mut world.rng;
    let mut need = Need::default();
    let sizes = [(0, 0), (24, 1), (24, 1), (48, 1), (80, 1), (141, 1), (141, 4)];
    let (gib, count) = rng.choice(sizes).unwrap();
    need.gpu = (count > 0).then(|| GpuNeed::new(None, Size::gib(gib), count));
    let at_bolt = (24..=48).contains(&gib) && rng.bool();
    need.spot = at_bolt && rng.bool();
    JobSpec {
        need,
        provider: at_bolt.then(|| "bolt".to_owned()),
        release_when_idle: rng.bool(),
        ..cpu_job(secs(rng.choice([0, 5, 30, 90, 150, 300]).unwrap()))
    }
}
