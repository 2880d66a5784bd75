//! Limits on the sum that is spent.

use std::time::Duration;

use stado_core::{GpuNeed, Metering, Money, Size};
use stado_engine::Request;
use stado_model::{BatchId, BatchLimits, Change, JobSpec, JobState, Phase, Target, Update};

use super::{FIRST_AGENT, assert_has};
use crate::world::setup::acme_job;
use crate::world::{World, mins, secs};

const DAY: Duration = Duration::from_hours(24);

/// Acme has quota for this many of its $0.72 machines, and nothing else is rented.
fn with_a10s(total: u32) -> World {
    let mut world = World::new();
    world.set_quota(&[("acme", "nvidia-a10", total)]);
    world
}

fn budget(cents: u64) -> BatchLimits {
    BatchLimits { budget: Some(Money::cents(cents)), ..BatchLimits::default() }
}

impl World {
    fn until_spent(&mut self, batch: BatchId) {
        self.until(|world| {
            let holds_one = world.records.machines.values().any(|machine| machine.is_unreleased());
            !holds_one && world.waiting(batch).starts_with("budget: ")
        });
    }

    fn set_budget(&mut self, batch: BatchId, budget: Change<Money>) {
        self.request(Request::Update(batch, Update { budget, ..Update::default() })).unwrap();
    }
}

#[test]
fn a_spent_budget_requeues_jobs_says_why_and_a_raise_resumes_them() {
    let mut world = with_a10s(1);
    let batch = world.submit_with_limits(acme_job(mins(120)), 1, budget(36));
    // More stops than a job may have losses.
    for cents in (1..=6).map(|round| round * 36) {
        world.set_budget(batch, Change::Set(Money::cents(cents)));
        world.until_running(batch);
        world.crash(secs(5));
        world.until_spent(batch);
        let spent = world.bill();
        assert!(Money::cents(cents - 12) < spent && spent <= Money::cents(cents), "{spent}");
    }
    assert_eq!(world.job(batch).reason.as_deref(), Some("the budget of b1 ($2.16) is spent"));
    assert_has(world.waiting(batch), "raise it with `stado update b1 --budget DOLLARS`");
    world.set_budget(batch, Change::Lift);
    world.finish();
    assert_eq!((world.job(batch).state, world.job(batch).attempts), (JobState::Succeeded, 7));
}

#[test]
fn launches_in_flight_count_and_a_tight_budget_is_not_spent_on_boots() {
    let mut world = with_a10s(50);
    world.acme.call_delay = 20..=20;
    let batch = world.submit_with_limits(acme_job(mins(10)), 50, budget(200));
    world.until_running(batch);
    assert_eq!(world.acme.rented().len(), 3, "$2 keeps three of them for 45 minutes");
    world.until_spent(batch);
    assert!(world.counts(batch).succeeded >= 15 && world.bill() <= Money::cents(200));
}

#[test]
fn if_the_budget_cannot_pay_the_next_hour_for_all_machines_some_continue() {
    let mut world = World::new();
    world.change_vendor("acme", |acme| acme.metering = Metering::by(mins(60)));
    world.set_quota(&[("acme", "nvidia-a10", 3)]);
    let batch = world.submit_with_limits(acme_job(mins(100)), 3, budget(5 * 72));
    world.until_spent(batch);
    assert_eq!((world.counts(batch).succeeded, world.acme.rented().len()), (2, 3));
    assert_eq!(world.bill(), Money::cents(5 * 72));
}

#[test]
fn a_budget_still_holds_over_a_warm_machine_after_its_batch_has_ended() {
    let mut world = with_a10s(1);
    world.change_policy(|policy| policy.limits.idle_timeout = mins(300));
    let batch = world.submit_with_limits(acme_job(mins(1)), 1, budget(36));
    world.until_job(batch, JobState::Succeeded);
    world.crash(secs(5));
    world.finish();
    assert_eq!(world.release_reason(1), "the budget of b1 is spent");
    assert!(world.bill() <= Money::cents(36));
}

#[test]
fn a_batch_with_a_budget_takes_a_warm_machine_and_pays_from_then_on() {
    let mut world = with_a10s(1);
    let first = world.submit(acme_job(mins(100)), 1);
    world.until_job(first, JobState::Succeeded);
    let second = world.submit_with_limits(acme_job(mins(100)), 1, budget(36));
    world.until_spent(second);
    let paid = world.ledger(Some(second)).total();
    assert!((0.3..=0.36).contains(&paid) && world.acme.rented().len() == 1, "{paid}");
}

#[test]
fn a_batch_with_a_budget_shares_no_machine() {
    for steerings in
        [[budget(90_000), BatchLimits::default()], [BatchLimits::default(), budget(90_000)]]
    {
        let mut world = World::new();
        let mut spec = acme_job(mins(10));
        spec.need.gpu = Some(GpuNeed::new(None, Size::gib(141), 1));
        for limits in steerings {
            let batch = world.submit_with_limits(JobSpec::clone(&spec), 1, limits);
            world.until_running(batch);
        }
        assert_eq!(world.acme.rented_types(), ["h200x8"; 2]);
        world.finish();
    }
}

#[test]
fn the_hourly_budget_caps_the_fleet_and_a_lower_one_stops_the_newest() {
    let mut world = with_a10s(9);
    world.change_policy(|policy| policy.budgets.hourly = Some(Money::cents(220)));
    let batch = world.submit(acme_job(mins(30)), 9);
    world.until(|world| world.counts(batch).running == 3);
    assert_eq!(world.acme.rented().len(), 3);
    assert_has(world.waiting(batch), "budget.hourly ($2.20) has no room for another machine");
    world.change_policy(|policy| policy.budgets.hourly = Some(Money::cents(150)));
    world.until_machine(3, Phase::Released);
    assert_eq!(world.release_reason(3), "at $0.72 an hour it is over budget.hourly ($1.50)");
    world.finish();
    assert_eq!((world.acme.rented().len(), world.counts(batch).succeeded), (3, 9));
}

#[test]
fn a_daily_budget_holds_over_any_24_hours_and_across_restarts_and_then_frees_itself() {
    let mut world = with_a10s(2);
    world.change_policy(|policy| {
        policy.budgets.daily = Some(Money::cents(300));
        policy.tick = mins(5);
    });
    let batch = world.submit(acme_job(mins(50)), 12);
    let mut bills = vec![(world.now(), Money::ZERO)];
    while world.counts(batch).unfinished() > 0 {
        assert!(world.since(bills[0].0) < DAY * 5, "{}", world.waiting(batch));
        world.wait(mins(20));
        if world.acme.is_clear() && bills.len() % 20 == 0 {
            world.crash(secs(5));
        }
        let day_ago = bills.iter().find(|(moment, _)| world.since(*moment) <= DAY).unwrap().1;
        assert!(world.bill().saturating_sub(day_ago) <= Money::cents(300));
        bills.push((world.now(), world.bill()));
    }
    assert!(world.since(bills[0].0) > DAY * 2);
}

#[test]
fn a_monthly_budget_resets_with_the_month() {
    let mut world = with_a10s(1);
    world.change_policy(|policy| {
        policy.budgets.monthly = Some(Money::cents(100));
        policy.tick = mins(360);
    });
    let month = |world: &World| world.now().strftime("%Y-%m").to_string();
    let first_month = month(&world);
    let batch = world.submit(acme_job(mins(60)), 2);
    world.until_spent(batch);
    while month(&world) == first_month {
        assert!(world.bill() <= Money::cents(100) && world.counts(batch).succeeded == 1);
        world.wait(mins(60));
    }
    world.finish();
}

#[test]
fn an_agent_knows_when_its_budget_ends_and_one_that_is_cut_off_is_released_in_time() {
    let mut world = with_a10s(2);
    world.change_policy(|policy| policy.limits.agent_timeout = DAY);
    let batch = world.submit_with_limits(acme_job(mins(600)), 1, budget(72));
    let start = world.now();
    world.until_running(batch);
    let minutes_to_its_end = |world: &World| {
        let (told_at, budget_deadline) = world.agents.all[FIRST_AGENT].budget_deadline?;
        assert_eq!(budget_deadline.end_in - budget_deadline.stop_in, mins(1));
        Some((told_at + budget_deadline.end_in).duration_since(start).as_mins())
    };
    world.wait(secs(2));
    assert!((57..60).contains(&minutes_to_its_end(&world).unwrap()));
    world.set_budget(batch, Change::Set(Money::cents(36)));
    world.wait(secs(2));
    assert!((27..30).contains(&minutes_to_its_end(&world).unwrap()));

    world.cut_link(FIRST_AGENT, DAY);
    world.until_spent(batch);
    assert!(world.bill() <= Money::cents(36));
    assert_eq!(world.job(batch).failure_counts.losses, 0);
    world.request(Request::Cancel(Target::Batch(batch))).unwrap();
    world.finish();
}

#[test]
fn a_clock_that_is_set_back_buys_no_time() {
    let mut world = with_a10s(1);
    let batch = world.submit_with_limits(acme_job(mins(600)), 1, budget(72));
    world.wait(mins(30));
    world.set_clock_back(mins(20));
    world.until_spent(batch);
    assert!(world.bill() <= Money::cents(72), "{}", world.bill());
}

#[test]
fn a_clock_that_is_set_back_during_a_sleep_buys_no_time() {
    let mut world = with_a10s(1);
    let batch = world.submit_with_limits(acme_job(mins(600)), 1, budget(72));
    world.wait(mins(10));
    world.sleep(mins(20));
    world.set_clock_back(mins(15));
    world.until_spent(batch);
    assert!(world.bill() <= Money::cents(72), "{}", world.bill());
}

#[test]
fn a_clock_set_back_between_two_coordinators_loses_only_the_time_since_the_last_record() {
    let mut world = with_a10s(1);
    let batch = world.submit_with_limits(acme_job(mins(600)), 1, budget(72));
    world.wait(mins(30));
    world.crash(secs(5));
    world.set_clock_back(mins(300));
    world.until_spent(batch);
    let three_minutes = 4;
    assert!(world.bill() <= Money::cents(72 + three_minutes), "{}", world.bill());
}
