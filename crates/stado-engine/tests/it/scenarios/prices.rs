//! Which offer is rented at what price, and what a dry run shows.

use stado_core::{Accelerator, Metering, Money, Offer, Size};
use stado_engine::{Answer, Reply, Request};
use stado_model::{BatchLimits, JobSpec, Phase, Placement, Preview};

use super::assert_has;
use crate::world::setup::{acme_job, gpu_job};
use crate::world::{World, mins, secs};

fn cheapest(spec: JobSpec) -> JobSpec {
    JobSpec { placement: Some(Placement::Cheapest), ..spec }
}

impl World {
    fn preview(&mut self, spec: JobSpec, jobs: u32) -> Preview {
        let draft = self.draft(spec, jobs, BatchLimits::default());
        match self.request(Request::Preview(draft)) {
            Ok(Reply::Previewed(preview)) => *preview,
            other => panic!("the preview was answered with {other:?}"),
        }
    }

    /// The types that both vendors rent for the jobs.
    fn rents_for(mut self, spec: JobSpec, jobs: u32) -> Vec<String> {
        self.submit(spec, jobs);
        self.finish();
        [self.acme.rented_types(), self.bolt.rented_types()].concat()
    }
}

#[test]
fn cheapest_uses_the_live_price_and_waits_for_every_vendor_to_give_it() {
    let world = || {
        let mut world = World::new();
        world.bolt.sim.set_price("l40s", Money::cents(50));
        world.bolt.answer_delay = 1..=1;
        world.acme.answer_delay = 0..=0;
        world
    };
    assert_eq!(world().rents_for(gpu_job(mins(5)), 1), ["a10"]);
    assert_eq!(world().rents_for(cheapest(gpu_job(mins(5))), 1), ["l40s"]);
    let mut by_default = world();
    by_default.policy.placement = Placement::Cheapest;
    assert_eq!(by_default.rents_for(gpu_job(mins(5)), 3), ["a10", "l40s", "l40s"]);
}

#[test]
fn cheapest_weighs_a_machine_by_the_waiting_jobs_that_it_holds() {
    for (jobs, expected) in [(1, &["a10"][..]), (8, &["h200x8"]), (9, &["h200x8", "a10"])] {
        let world = World::new();
        world.acme.sim.set_price("h200x8", Money::cents(400));
        let mut rented = world.rents_for(cheapest(acme_job(mins(5))), jobs);
        rented.sort_by(|a, b| b.cmp(a));
        assert_eq!(rented, expected);
    }
}

#[test]
fn cheapest_weighs_the_minimum_charge_of_a_short_job_and_never_picks_amd() {
    for (timeout, expected) in [(None, "a10"), (Some(mins(10)), "l4")] {
        let mut world = World::new();
        world.change_vendor("acme", |acme| {
            acme.metering = Metering::by(mins(60));
            acme.offers[0].price = Some(Money::cents(60));
            let mut amd =
                Offer::gpu("mi300x", 1, Accelerator::new("amd-mi300x-192gb", Size::gib(192)));
            amd.price = Some(Money::cents(1));
            acme.offers.push(amd);
        });
        world.set_quota(&[
            ("acme", "nvidia-a10", 1),
            ("acme", "amd-mi300x-192gb", 1),
            ("bolt", "nvidia-l4", 1),
        ]);
        let spec = cheapest(JobSpec { timeout, ..gpu_job(mins(5)) });
        assert_eq!(world.rents_for(spec, 1), [expected]);
    }
}

#[test]
fn an_offer_does_not_seem_cheaper_for_having_less_quota() {
    let mut world = World::new();
    world.set_quota(&[("bolt", "nvidia-l4", 9), ("bolt", "nvidia-l40s", 1)]);
    let preview =
        world.preview(cheapest(JobSpec { timeout: Some(mins(1)), ..gpu_job(secs(1)) }), 9);
    let rentals = preview.rentals.iter().map(|it| (&*it.ranked.offer.instance_type, it.machines));
    assert_eq!(Vec::from_iter(rentals), [("l4", 9)]);
}

#[test]
fn an_expensive_or_unpriced_offer_is_not_rented_under_a_limit() {
    let mut world = World::new();
    world.change_vendor("acme", |acme| acme.offers[0].price = None);
    let capped =
        world.submit(JobSpec { max_price: Some(Money::cents(100)), ..acme_job(mins(5)) }, 1);
    let limits = BatchLimits { budget: Some(Money::cents(5)), ..BatchLimits::default() };
    let budgeted = world.submit_with_limits(acme_job(mins(5)), 1, limits);
    world.wait(mins(10));
    assert_has(world.waiting(capped), "acme: a100 at $2.40 an hour is over --max-price $1.00");
    for batch in [capped, budgeted] {
        assert_has(world.waiting(batch), "acme: a10 has no known price");
    }
    assert!(world.acme.rented().is_empty());

    world.submit(acme_job(mins(5)), 1);
    world.until_machine(1, Phase::Released);
    assert_eq!([capped, budgeted].map(|batch| world.job(batch).attempts), [0, 0]);
}

#[test]
fn a_machine_billed_above_its_quote_is_released_once_and_charged_at_the_real_price() {
    let mut world = World::new();
    world.acme.sim.set_price("a10", Money::cents(49));
    world.tamper = Some(Box::new(|_, mut answer| {
        if let Answer::Offered(_, Ok(quotation)) = &mut answer {
            quotation.offers[0].price = Some(Money::cents(28));
        }
        answer
    }));
    let batch = world.submit(JobSpec { max_price: Some(Money::cents(35)), ..acme_job(mins(5)) }, 1);
    world.wait(mins(60));
    assert_eq!(
        world.release_reason(1),
        "acme bills $0.49 an hour for it, which is over --max-price $0.35"
    );
    assert_has(world.waiting(batch), "a10 at $0.49 an hour is over --max-price");
    assert_eq!((world.acme.rented().len(), world.job(batch).attempts), (1, 0));
    assert!((world.ledger(None).failed - world.bill().as_dollars()).abs() < 1e-5);
}

#[test]
fn a_driver_that_is_too_old_takes_no_job_and_pauses_no_vendor() {
    let mut world = World::new();
    let mut spec = acme_job(mins(5));
    spec.need.gpu.as_mut().unwrap().min_cuda = "12.8".parse().ok();
    let batch = world.submit(spec, 1);
    world.wait(mins(30));
    assert_has(world.waiting(batch), "on CUDA 12.8 or later");
    assert_has(world.waiting(batch), "CUDA 12.4");
    assert_eq!((world.job(batch).attempts, world.provider("acme").error), (0, None));
    assert!(world.acme.is_clear());
}

#[test]
fn a_preview_rents_nothing_and_says_what_a_submit_then_does() {
    let mut world = World::new();
    world.set_quota(&[
        ("acme", "nvidia-a10", 2),
        ("acme", "nvidia-a100-80gb", 1),
        ("bolt", "nvidia-l40s", 1),
    ]);
    world.acme.sim.set_stock("a100", 0);
    world.bolt.sim.set_price("l40s", Money::cents(50));
    let preview = world.preview(gpu_job(secs(600)), 5);
    let rows = preview.offers.iter().map(|it| {
        let reason = it.skip_reason.as_deref().unwrap_or("open");
        format!(
            "{} {:?} {}",
            it.offer.instance_type,
            it.quota_left,
            reason.split(';').next().unwrap()
        )
    });
    let expected = [
        "a10 Some(2) open",
        "a100 Some(1) acme: a100 is out of stock",
        "h200x8 None acme: no quota is declared for a machine that fits",
        "l4 None bolt: no quota is declared for a machine that fits",
        "l40s Some(1) open",
    ];
    assert_eq!(Vec::from_iter(rows), expected);
    let rentals = preview.rentals.iter().map(|it| (&*it.ranked.offer.instance_type, it.machines));
    assert_eq!((Vec::from_iter(rentals), preview.jobs_waiting), (vec![("a10", 2), ("l40s", 1)], 2));
    assert_eq!(preview.cheaper.unwrap().offer.instance_type, "l40s");
    assert!(world.records.machines.is_empty() && world.records.batches.is_empty());
    world.submit(gpu_job(secs(600)), 5);
    world.wait(mins(5));
    assert_eq!(
        [world.acme.rented_types(), world.bolt.rented_types()].concat(),
        ["a10", "a10", "l40s"]
    );
}
