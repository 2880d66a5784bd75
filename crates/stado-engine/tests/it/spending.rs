//! Random prices, stock, boot times and lost machines under a budget, judged by the vendors' own
//! bills. `STADO_SEED=7 cargo test -p stado-engine budget_holds` replays one, and
//! `STADO_SEEDS=200` runs that many.

use std::time::Duration;

use stado_core::{GpuNeed, Metering, Money, Size};
use stado_engine::Request;
use stado_model::{BatchId, BatchLimits, JobSpec, Placement, ReleaseKind, Target};
use stado_sim::Fault;

use crate::seeds;
use crate::world::setup::gpu_job;
use crate::world::{World, mins, secs};

const SEEDS: u64 = 12;

/// The outcome of one seed.
struct Run {
    budget: Money,
    bill: Money,
    ran_out: bool,
    stopped_a_job: bool,
    lost_a_machine: bool,
}

#[test]
fn the_budget_holds_and_the_ledger_agrees_with_the_bill() {
    check(run);
}

#[test]
fn a_pipelines_budget_holds_for_all_of_its_stages_together() {
    check(run_pipeline);
}

fn check(run: fn(u64) -> Run) {
    if let Some(seed) = seeds::chosen() {
        run(seed);
        return;
    }
    let runs = seeds::run_all(0..SEEDS, run);
    let count = |holds: fn(&Run) -> bool| runs.iter().filter(|run| holds(run)).count();
    let counts =
        [count(|it| it.ran_out), count(|it| it.stopped_a_job), count(|it| it.lost_a_machine)];
    let spent = runs.iter().filter(|run| run.ran_out);
    let mut shares = Vec::from_iter(spent.map(|it| it.bill.as_dollars() / it.budget.as_dollars()));
    shares.sort_by(f64::total_cmp);
    let median = shares[shares.len() / 2];
    let most = shares[shares.len() - 1];
    println!("ran out, stopped a job, lost a machine: {counts:?}; billed {median:.3} to {most:.3}");
    // A budget that held by renting nothing would prove nothing.
    let is_common = |count: &usize| count * 5 >= runs.len() * 2;
    assert!(counts.iter().all(is_common) && median > 0.8, "{counts:?} {median}");
}

fn run(seed: u64) -> Run {
    let mut world = random_world(seed);
    let budget = Money::cents(world.rng.u64(100..=1200));
    let mut limits = BatchLimits::default();
    let budgets = &mut world.policy.budgets;
    *[&mut limits.budget, &mut budgets.daily, &mut budgets.monthly][seed as usize % 3] =
        Some(budget);

    let spec = random_job(&mut world);
    let jobs = world.rng.u32(4..=20);
    let batch = world.submit_with_limits(spec, jobs, limits);
    spend(world, budget, &[batch])
}

fn run_pipeline(seed: u64) -> Run {
    let mut world = random_world(seed);
    let budget = Money::cents(world.rng.u64(100..=1200));
    let stages = world.random_stages(|world| JobSpec {
        release_when_idle: world.rng.bool(),
        ..random_job(world)
    });
    let batches = Vec::from_iter((1..=stages.len() as u32).map(BatchId));
    let pipeline = world.pipeline(stages, Some(budget));
    world.request(pipeline).unwrap();
    // What the stages that have ended have spent must survive a restart.
    let delay = secs(world.rng.u64(600..=6000));
    world.after(delay, |world| world.crash(secs(5)));
    spend(world, budget, &batches)
}

fn random_world(seed: u64) -> World {
    let mut world = World::seeded(seed);
    world.policy.tick = secs(45);
    for provider in ["acme", "bolt"] {
        randomise_vendor(&mut world, provider);
    }
    world
}

fn random_job(world: &mut World) -> JobSpec {
    let rng = &mut world.rng;
    let mut spec = JobSpec {
        placement: rng.choice([Placement::Ladder, Placement::Cheapest]),
        ..gpu_job(secs(rng.u64(600..=3000)))
    };
    spec.need.gpu = Some(GpuNeed::new(None, Size::gib(rng.choice([24, 24, 48]).unwrap()), 1));
    spec
}

/// Lets `batches` run until they end or `budget` pays for no more.
fn spend(mut world: World, budget: Money, batches: &[BatchId]) -> Run {
    for _ in 0..3 {
        let delay = secs(world.rng.u64(0..=1500));
        world.after(delay, disrupt);
    }

    let start = world.now();
    world.until(|world| {
        assert!(world.bill() <= budget, "{} is billed, under a budget of {budget}", world.bill());
        let is_done = |batch: &BatchId| {
            let is_stuck =
                ["budget", "it starts when"].map(|it| world.waiting(*batch).contains(it));
            world.counts(*batch).unfinished() == 0
                || (is_stuck.contains(&true) && world.since(start) > mins(1))
        };
        world.records.machines.values().all(|machine| !machine.is_unreleased())
            && batches.iter().all(is_done)
    });
    let ran_out = batches.iter().any(|batch| world.counts(*batch).unfinished() > 0);
    for batch in batches.iter().rev() {
        while !world.records.batches[batch].cancelled && world.counts(*batch).unfinished() > 0 {
            world.send(Request::Cancel(Target::Batch(*batch)));
            world.wait(secs(1));
        }
    }
    world.finish();

    let bill = world.bill();
    let ledger = world.ledger(None).total();
    assert!(bill <= budget && ledger <= budget.as_dollars() + 1e-4, "{bill}, {ledger}, {budget}");
    let charged: f64 = batches.iter().map(|batch| world.ledger(Some(*batch)).total()).sum();
    assert!((ledger - charged).abs() < 1e-9);
    let over = ledger - bill.as_dollars();
    let allowed = allowance(&world).as_dollars();
    assert!((-1e-4..=allowed).contains(&over), "the ledger is {over} over, and may be {allowed}");
    if seeds::chosen().is_some() {
        println!("{}", world.trace.lines.join("\n"));
    }
    Run {
        budget,
        bill,
        ran_out,
        stopped_a_job: world.trace.count("is queued the budget")
            + world.trace.count("is queued budget")
            > 0,
        lost_a_machine: world.trace.count("instance gone") > 0,
    }
}

fn randomise_vendor(world: &mut World, provider: &str) {
    let increment = world.rng.choice([secs(1), secs(1), mins(1), mins(10), mins(60)]).unwrap();
    let mut rng = world.rng.fork();
    world.change_vendor(provider, |vendor| {
        vendor.metering = Metering::by(increment);
        for offer in &mut vendor.offers {
            offer.price = Some(Money::cents(rng.u64(100..=600) * u64::from(offer.gpus)));
        }
    });
    let vendor = if provider == "acme" { &mut world.acme } else { &mut world.bolt };
    vendor.call_delay = 0..=CALL.as_secs() / 2;
    vendor.answer_delay = 0..=CALL.as_secs() / 2;
    vendor.sim.set_boot_delay(secs(rng.u64(10..=BOOT.as_secs())));
    vendor.sim.set_release_delay(secs(rng.u64(0..=RELEASE.as_secs())));
    for offer in &vendor.descriptor.offers {
        vendor.sim.set_stock(&offer.instance_type, rng.choice([0, 1, 9, 9]).unwrap());
    }
    vendor.sim.set_stock(&vendor.descriptor.offers[1].instance_type, rng.usize(1..=3));
}

/// The longest round trip of a call, the longest boot, and the longest that a release bills for.
const CALL: Duration = secs(10);
const BOOT: Duration = secs(400);
const RELEASE: Duration = secs(40);

fn disrupt(world: &mut World) {
    let provider = world.rng.choice(["acme", "bolt"]).unwrap();
    match world.rng.u8(0..6) {
        0 => world.vendor(provider).sim.inject(stado_sim::Operation::Launch, [Fault::LoseAnswer]),
        1 => world.vendor(provider).sim.inject(stado_sim::Operation::Launch, [Fault::LateStockOut]),
        _ => {
            let vendors = world.vendors().into_iter();
            let machines = Vec::from_iter(vendors.flat_map(|vendor| {
                vendor.billing().into_iter().map(|machine| (vendor.sim.clone(), machine.id))
            }));
            if let Some((vendor, id)) = world.rng.choice(machines) {
                vendor.lose(&id);
            }
        }
    }
}

/// How much the ledger may exceed the bill. For each machine that was billed, that is the time to
/// launch it, to notice its loss and to release it, rounded up to its vendor's increment.
fn allowance(world: &World) -> Money {
    let tick = world.policy.tick;
    let grace = world.policy.limits.launch_grace;
    let allowance = |machine: &stado_model::MachineRecord| {
        let notice = match machine.release_reason.as_deref() {
            // A machine lost while it boots may only be one that the vendor's reads lag behind.
            _ if machine.release_kind() == Some(ReleaseKind::BootFailed) => grace + tick + CALL * 2,
            // Its link's silence, its allowance to reconnect, a list, and a read.
            Some(reason) if reason.contains("instance gone") => secs(35 + 30) + tick + CALL * 2,
            // Stopped while it booted, before its loss or a late stock-out was known.
            _ if machine.ready_at.is_none() => BOOT,
            _ => Duration::ZERO,
        };
        let bill = machine.bill()?;
        Some(bill.rate.over(bill.metering.billed(CALL + notice + tick + CALL * 2)))
    };
    world.records.machines.values().filter_map(allowance).sum()
}
