//! Random prices, stock, boot times and lost machines under a budget, judged by the vendors' own
//! bills. `STADO_SEED=7 cargo test -p stado-engine budget_holds` replays one, and
//! `STADO_SEEDS=200` runs so many.

use std::time::Duration;

use stado_core::{GpuNeed, Metering, Money, Size};
use stado_engine::Request;
use stado_model::{BatchLimits, JobSpec, Placement, Target};
use stado_sim::Fault;

use crate::seeds;
use crate::world::setup::gpu_job;
use crate::world::{World, mins, secs};

const SEEDS: u64 = 12;

/// What one seed came to.
struct Run {
    budget: Money,
    bill: Money,
    ran_out: bool,
    stopped_a_job: bool,
    lost_a_machine: bool,
}

#[test]
fn the_budget_holds_and_the_ledger_agrees_with_the_bill() {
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
    let (median, most) = (shares[shares.len() / 2], shares[shares.len() - 1]);
    println!("ran out, stopped a job, lost a machine: {counts:?}; billed {median:.3} to {most:.3}");
    // A budget that held by renting nothing would prove nothing.
    let is_common = |count: &usize| count * 5 >= runs.len() * 2;
    assert!(counts.iter().all(is_common) && median > 0.8, "{counts:?} {median}");
}

fn run(seed: u64) -> Run {
    let mut world = World::seeded(seed);
    world.policy.tick = secs(45);
    for provider in ["acme", "bolt"] {
        draw_vendor(&mut world, provider);
    }
    let budget = Money::cents(world.rng.u64(100..=1200));
    let mut steering = BatchLimits::default();
    let budgets = &mut world.policy.budgets;
    *[&mut steering.budget, &mut budgets.daily, &mut budgets.monthly][seed as usize % 3] =
        Some(budget);

    let rng = &mut world.rng;
    let mut spec = JobSpec {
        placement: rng.choice([Placement::Ladder, Placement::Cheapest]),
        ..gpu_job(secs(rng.u64(600..=3000)))
    };
    spec.need.gpu = Some(GpuNeed::new(None, Size::gib(rng.choice([24, 24, 48]).unwrap()), 1));
    let jobs = rng.u32(4..=20);
    let batch = world.submit_steered(spec, jobs, steering);
    for _ in 0..3 {
        let delay = secs(world.rng.u64(0..=1500));
        world.after(delay, mishap);
    }

    let start = world.now();
    world.until(|world| {
        assert!(world.bill() <= budget, "{} is billed, under a budget of {budget}", world.bill());
        let is_stuck = world.waiting(batch).contains("budget") && world.since(start) > mins(1);
        world.records.machines.values().all(|machine| !machine.is_held())
            && (world.counts(batch).unfinished() == 0 || is_stuck)
    });
    let ran_out = world.counts(batch).unfinished() > 0;
    world.request(Request::Cancel(Target::Batch(batch))).unwrap();
    world.finish();

    let (bill, ledger) = (world.bill(), world.ledger(None).total());
    assert!(bill <= budget && ledger <= budget.as_dollars() + 1e-4, "{bill}, {ledger}, {budget}");
    assert!((ledger - world.ledger(Some(batch)).total()).abs() < 1e-9);
    let (over, allowed) = (ledger - bill.as_dollars(), allowance(&world).as_dollars());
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

fn draw_vendor(world: &mut World, provider: &str) {
    let increment = world.rng.choice([secs(1), secs(1), mins(1), mins(10), mins(60)]).unwrap();
    let mut rng = world.rng.fork();
    world.revise(provider, |vendor| {
        vendor.metering = Metering::by(increment);
        for offer in &mut vendor.offers {
            offer.price = Some(Money::cents(rng.u64(100..=600) * u64::from(offer.gpus)));
        }
    });
    let site = if provider == "acme" { &mut world.acme } else { &mut world.bolt };
    (site.call_delay, site.answer_delay) = (0..=CALL.as_secs() / 2, 0..=CALL.as_secs() / 2);
    site.vendor.set_boot_delay(secs(rng.u64(10..=BOOT.as_secs())));
    site.vendor.set_release_delay(secs(rng.u64(0..=RELEASE.as_secs())));
    for offer in &site.descriptor.offers {
        site.vendor.set_stock(&offer.instance_type, rng.choice([0, 1, 9, 9]).unwrap());
    }
    site.vendor.set_stock(&site.descriptor.offers[1].instance_type, rng.usize(1..=3));
}

/// The longest that a call takes there and back, that a boot takes, and that a release bills for.
const CALL: Duration = secs(10);
const BOOT: Duration = secs(400);
const RELEASE: Duration = secs(40);

fn mishap(world: &mut World) {
    let provider = world.rng.choice(["acme", "bolt"]).unwrap();
    match world.rng.u8(0..6) {
        0 => world.site(provider).vendor.inject(stado_sim::Operation::Launch, [Fault::LoseAnswer]),
        1 => {
            world.site(provider).vendor.inject(stado_sim::Operation::Launch, [Fault::LateStockOut])
        }
        _ => {
            let sites = world.sites().into_iter();
            let machines = Vec::from_iter(sites.flat_map(|site| {
                site.billing().into_iter().map(|machine| (site.vendor.clone(), machine.id))
            }));
            if let Some((vendor, id)) = world.rng.choice(machines) {
                vendor.lose(&id);
            }
        }
    }
}

/// For each machine that was billed: the time to launch it, to notice its loss and to release it,
/// rounded up to its vendor's increment.
fn allowance(world: &World) -> Money {
    let (tick, grace) = (world.policy.tick, world.policy.limits.launch_grace);
    let allowance = |machine: &stado_model::MachineRecord| {
        let notice = match machine.release_reason.as_deref() {
            // A machine lost while it boots may only be one that the vendor's reads lag behind.
            Some(reason) if reason.contains("failed to boot") => grace + tick + CALL * 2,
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
