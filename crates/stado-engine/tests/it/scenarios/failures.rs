//! Setups that fail and machines that break.

use stado_engine::Request;
use stado_model::{BatchId, BatchLimits, JobId, JobSpec, JobState, Update};

use super::assert_has;
use crate::world::agents::THIS_HOST;
use crate::world::faults::{Condition, DISK_FULL};
use crate::world::setup::{
    CHECKPOINTS, FILLS_DISK, WRONG_SETUP, acme_job, cpu_job, with_setup, with_variable,
};
use crate::world::{World, mins, secs};

fn with_quota(machines: u32) -> World {
    let mut world = World::new();
    world.set_quota(&[("acme", "nvidia-a10", machines)]);
    world
}

fn until_paused(world: &mut World, batch: BatchId) {
    world.until(|world| world.records.batches[&batch].state.is_paused);
}

#[test]
fn a_setup_that_fails_once_on_the_only_machine_fails_no_job() {
    let mut world = World::new();
    world.agents.all[THIS_HOST].capacity.cpus = 32;
    world.agents.all[THIS_HOST].condition = Condition::FailsOneSetup;
    let batch = world.submit(with_setup("install", cpu_job(secs(5))), 60);
    world.until(|world| world.counts(batch).unfinished() == 0);
    assert_eq!((world.counts(batch).succeeded, world.faults.setups_run), (60, 2));
    world.finish();
}

#[test]
fn a_bad_machine_is_released_at_once_and_replaced_within_the_quota() {
    for (condition, quota) in [
        (Condition::FailsEverySetup, 1),
        (Condition::FailsEverySetup, 2),
        (Condition::BreaksEveryJob, 1),
        (Condition::BreaksEveryJob, 2),
    ] {
        let mut world = with_quota(quota);
        world.faults.next_machines.push(condition);
        let batch = world.submit(with_setup("install", acme_job(secs(30))), 20);
        world.until(|world| world.counts(batch).unfinished() == 0);
        assert_eq!(world.counts(batch).succeeded, 20);
        assert_eq!(world.acme.rented().len(), quota as usize + 1);
        let mut machines = world.records.machines.values();
        let bad = machines.find(|it| it.release_reason.is_some()).unwrap();
        assert_eq!(bad.releasing_since, bad.idle_since);
        world.finish();
    }
}

#[test]
fn a_job_waits_for_a_busy_healthy_machine_however_many_others_are_bad() {
    let mut world = with_quota(1);
    let long = world.submit(acme_job(mins(120)), 1);
    world.until_running(long);
    world.set_quota(&[("acme", "nvidia-a10", 2)]);
    world.faults.next_machines = vec![Condition::BreaksEveryJob; 9];
    let batch = world.submit(acme_job(secs(30)), 1);
    world.wait(mins(60));
    assert_has(world.waiting(batch), "no more machines are rented, since 2 have failed it");
    world.crash(secs(5));
    world.until_job(batch, JobState::Succeeded);
    assert_eq!(world.acme.rented().len(), 3);
    world.finish();
}

#[test]
fn a_wrong_setup_fails_a_job_after_two_tries_on_each_of_two_machines_at_most() {
    for (spec, setups, machines) in [(cpu_job(secs(5)), 2, 0), (acme_job(secs(5)), 4, 2)] {
        let mut world = World::new();
        let spec = JobSpec { keep_on_failure: Some(mins(30)), ..with_setup(WRONG_SETUP, spec) };
        let batch = world.submit(spec, 1);
        world.until_job(batch, JobState::Failed);
        let job = world.job(batch);
        assert_eq!(job.exit_code, Some(7));
        assert_eq!(job.reason.as_deref(), Some("setup failed: exit code 7"));
        world.wait(mins(20));
        assert_eq!(world.acme.billing().len(), machines / 2, "only the last is kept");
        world.finish();
        assert_eq!((world.faults.setups_run, world.acme.rented().len()), (setups, machines));
    }
}

#[test]
fn retries_add_tries_of_a_setup_that_has_failed_everywhere() {
    let mut world = World::new();
    let batch =
        world.submit(JobSpec { retries: 3, ..with_setup(WRONG_SETUP, cpu_job(secs(5))) }, 1);
    world.until_job(batch, JobState::Failed);
    assert_eq!(world.faults.setups_run, 5);
}

#[test]
fn a_setup_that_fails_everywhere_pauses_a_sweep_with_no_job_failed_and_no_machine_held() {
    let mut world = with_quota(2);
    world.faults.next_machines = vec![Condition::FailsEverySetup; 9];
    let batch = world.submit(with_setup("install", acme_job(secs(5))), 60);
    until_paused(&mut world, batch);
    world.crash(secs(5));
    world.wait(mins(30));
    assert_has(world.waiting(batch), "no machine can run its jobs: setup failed: exit code 7");
    assert_eq!(world.counts(batch).queued, 60);
    assert!(world.acme.is_clear() && world.acme.rented().len() <= 3);

    world.stop_faults();
    world.request(Request::Update(batch, Update { resume: true, ..Update::default() })).unwrap();
    world.finish();
    assert_eq!(world.counts(batch).succeeded, 60);
}

#[test]
fn a_wrong_setup_ends_a_sweep_that_has_max_failures() {
    let mut world = World::new();
    let limits = BatchLimits { max_failures: Some(3), ..BatchLimits::default() };
    let batch = world.submit_with_limits(with_setup(WRONG_SETUP, cpu_job(secs(5))), 60, limits);
    world.finish();
    assert_eq!((world.counts(batch).failed, world.counts(batch).cancelled), (3, 57));
}

#[test]
fn a_job_that_breaks_every_machine_fails_alone() {
    for (spec, jobs) in [(cpu_job(secs(9)), 30), (acme_job(secs(9)), 30), (acme_job(secs(9)), 1)] {
        let mut world = with_quota(1);
        let batch = world.submit(with_variable(FILLS_DISK, "0", spec), jobs);
        world.finish();
        assert_eq!(world.counts(batch).succeeded, u64::from(jobs) - 1);
        let (job, attempts) = &world.records.jobs[&JobId { batch, index: 0 }];
        assert_has(job.reason.as_deref().unwrap(), DISK_FULL);
        assert!(attempts.len() <= 6 && world.acme.rented().len() <= 2, "{attempts:?}");
    }
}

#[test]
fn only_losses_without_progress_count_and_a_job_that_never_ends_is_still_given_up() {
    let mut world = World::new();
    let batch = world.submit(with_variable(CHECKPOINTS, "", cpu_job(mins(60))), 1);
    for _ in 0..100 {
        world.until_running(batch);
        world.wait(secs(15));
        assert_eq!(world.job(batch).failure_counts.losses, 0);
        world.crash(secs(1));
        world.restart_agent(THIS_HOST);
    }
    world.until_job(batch, JobState::Failed);
    assert_has(world.job(batch).reason.as_deref().unwrap(), "has not ended in 100 attempts");
}
