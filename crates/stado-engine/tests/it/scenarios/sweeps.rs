//! Many jobs as one batch.

use std::collections::BTreeSet;

use stado_core::{GpuNeed, Money, Size};
use stado_engine::Request;
use stado_model::{BatchLimits, Change, JobId, JobSpec, JobState, Phase, Update};

use super::assert_has;
use crate::world::setup::{acme_job, cpu_job, failing_job, gpu_job};
use crate::world::{World, mins, secs};

#[test]
fn eight_jobs_share_a_machine_with_eight_gpus_and_its_bill() {
    let mut world = World::new();
    let mut spec = acme_job(mins(10));
    spec.need.gpu = Some(GpuNeed::new(None, Size::gib(141), 1));
    let batch = world.submit(spec, 8);
    world.until(|world| world.counts(batch).running == 8);
    let devices = world.records.jobs.values().flat_map(|(_, attempts)| attempts[0].gpus.clone());
    assert_eq!(BTreeSet::from_iter(devices), BTreeSet::from_iter(0..8));
    world.finish();
    assert_eq!(world.acme.rented_types(), ["h200x8"]);
    let ten_minutes = 8.0 * 141.0 * 0.03 / 6.0;
    assert!((world.ledger(Some(batch)).work / ten_minutes - 1.0).abs() < 0.01);
}

#[test]
fn five_hundred_jobs_on_twenty_machines_idle_for_under_a_fiftieth_of_the_bill() {
    let mut world = World::new();
    world.set_quota(&[("acme", "nvidia-a10", 20)]);
    world.change_policy(|policy| {
        (policy.vendors[0].launch_interval, policy.tick) = (secs(12), mins(1));
    });
    let batch = world.submit(acme_job(mins(10)), 500);
    world.finish();
    assert_eq!((world.counts(batch).succeeded, world.acme.rented().len()), (500, 20));
    // Judged by the vendor's bill, and with the hand-over between two jobs counted as idle.
    let bill = world.bill().as_dollars();
    let ledger = world.ledger(None);
    let idle = (bill - ledger.boot - 500.0 * 0.72 / 6.0) / bill;
    println!("idle: {idle:.4} of {bill}; by the ledger {:.4}", ledger.idle / ledger.total());
    assert!(idle < 0.02 && ledger.idle < 0.02 * bill, "{idle} {ledger:?}");
}

#[test]
fn parallel_limits_the_jobs_and_the_machines_until_it_is_changed() {
    let mut world = World::new();
    let limits = BatchLimits { parallel: Some(1), ..BatchLimits::default() };
    let batch = world.submit_with_limits(gpu_job(mins(10)), 6, limits);
    world.wait(mins(15));
    assert_eq!((world.counts(batch).running, world.records.machines.len()), (1, 1));
    assert_eq!(world.waiting(batch), "--parallel lets 1 run at once");
    world
        .request(Request::Update(batch, Update { parallel: Change::Set(3), ..Update::default() }))
        .unwrap();
    world.wait(mins(3));
    assert_eq!((world.counts(batch).running, world.records.machines.len()), (3, 3));
    world.finish();
    assert!(world.request(Request::Update(batch, Update::default())).is_err());
}

#[test]
fn a_higher_priority_takes_the_next_free_place_on_another_batchs_machine() {
    let mut world = World::new();
    world.set_quota(&[("acme", "nvidia-a10", 1)]);
    let first = world.submit(acme_job(mins(10)), 3);
    world.until_running(first);
    let second = world.submit(acme_job(mins(10)), 1);
    let third = world.submit_with_limits(
        acme_job(mins(10)),
        1,
        BatchLimits { priority: 1, ..BatchLimits::default() },
    );
    world
        .request(Request::Update(second, Update { priority: Some(2), ..Update::default() }))
        .unwrap();
    world.finish();
    let order = Vec::from_iter(world.agents.begun.iter().map(|attempt| attempt.job.batch));
    assert_eq!(order, [first, second, third, first, first]);
}

#[test]
fn retries_are_for_a_jobs_own_failures_and_a_loss_uses_none() {
    let mut world = World::new();
    let lucky = world.submit(JobSpec { retries: 2, ..failing_job(3) }, 1);
    world.until_running(lucky);
    world.restart_agent(0);
    world.until_job(lucky, JobState::Succeeded);
    let hopeless = world.submit(JobSpec { retries: 2, ..failing_job(9) }, 1);
    world.until(|world| world.job(hopeless).attempts == 2);
    world.crash(secs(5));
    world.finish();
    assert_eq!(world.job(lucky).attempts, 4);
    let job = world.job(hopeless);
    assert_eq!((job.state, job.attempts, job.exit_code), (JobState::Failed, 3, Some(1)));
}

#[test]
fn max_failures_cancels_what_is_queued() {
    let mut world = World::new();
    let limits = BatchLimits { max_failures: Some(3), parallel: Some(1), ..BatchLimits::default() };
    let batch = world.submit_with_limits(failing_job(1), 10, limits);
    world.finish();
    assert_eq!((world.counts(batch).failed, world.counts(batch).cancelled), (3, 7));
    let (last, _) = &world.records.jobs[&JobId { batch, index: 9 }];
    assert_eq!(last.reason.as_deref(), Some("its batch reached --max-failures"));
}

#[test]
fn a_sweep_whose_first_five_jobs_fail_pauses_and_stops_renting() {
    let mut world = World::new();
    world.set_quota(&[("acme", "nvidia-a10", 1)]);
    let batch = world.submit(JobSpec { need: gpu_job(secs(0)).need, ..failing_job(1) }, 12);
    world.wait(mins(10));
    world.crash(secs(5));
    world.wait(mins(10));
    assert_eq!((world.counts(batch).failed, world.counts(batch).queued), (5, 7));
    assert_has(world.waiting(batch), "its first 5 jobs all failed");
    assert!(world.acme.is_clear() && world.acme.rented().len() == 1);

    let other = world.submit(cpu_job(secs(1)), 1);
    world.until_job(other, JobState::Succeeded);
    world.request(Request::Update(batch, Update { resume: true, ..Update::default() })).unwrap();
    world.finish();
    assert_eq!(world.counts(batch).failed, 12);
}

#[test]
fn a_queue_timeout_gives_up_only_while_nothing_runs_and_keeps_the_reason() {
    let mut world = World::new();
    world.set_quota(&[("acme", "nvidia-a10", 1)]);
    let impatient = |duration| JobSpec { queue_timeout: Some(mins(5)), ..acme_job(duration) };
    let served = world.submit(impatient(mins(10)), 2);
    world.until_running(served);
    let starved = world.submit(impatient(mins(1)), 3);
    world.wait(mins(4));
    world.sleep(mins(3));
    world.wait(mins(7));
    assert_eq!(world.counts(starved).queued, 3, "the coordinator's sleep does not count");
    world.wait(mins(2));
    assert_eq!(world.counts(starved).cancelled, 3);
    assert_eq!(
        world.job(starved).reason.as_deref(),
        Some("nothing took it within --queue-timeout")
    );
    assert_has(world.waiting(starved), "no nvidia-a10 quota is left");
    world.finish();
    assert_eq!(world.counts(served).succeeded, 2);
}

#[test]
fn a_failed_jobs_machine_is_kept_for_as_long_as_asked_but_not_past_its_budget() {
    let cases = [(0, None, 0..1), (1, None, 60..61), (1, Some(Money::cents(36)), 25..30)];
    for (failures, budget, minutes) in cases {
        let mut world = World::new();
        let spec = JobSpec {
            need: gpu_job(secs(0)).need,
            keep_on_failure: Some(mins(60)),
            release_when_idle: true,
            ..failing_job(failures)
        };
        let batch =
            world.submit_with_limits(spec, 1, BatchLimits { budget, ..BatchLimits::default() });
        world.until(|world| world.job(batch).state.is_final());
        world.crash(secs(5));
        let kept = world.time_until_machine(1, Phase::Releasing).as_secs() / 60;
        assert!(minutes.contains(&kept), "{kept}");
        world.finish();
    }
}
