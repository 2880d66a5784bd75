//! `machines.max_lifetime`, as a default and as a setting.

use std::time::Duration;

use stado_model::{JobId, JobSpec, JobState, Outcome, Phase};

use super::{FIRST_AGENT, assert_has};
use crate::world::setup::{CHECKPOINTS, acme_job, with_variable};
use crate::world::{World, mins};

fn with_an_hour(is_set: bool) -> World {
    let mut world = World::new();
    world.policy.limits.max_lifetime = mins(60);
    world.policy.limits.max_lifetime_is_set = is_set;
    world
}

#[test]
fn the_default_leaves_a_job_without_a_checkpoint_to_finish_and_then_releases_its_machine() {
    let mut world = with_an_hour(false);
    let batch = world.submit(acme_job(mins(300)), 1);
    world.until_job(batch, JobState::Succeeded);
    assert_eq!(world.job(batch).attempts, 1);
    assert_has(world.release_reason(1), "machines.max_lifetime");
    world.finish();
}

#[test]
fn a_job_with_a_checkpoint_is_stopped_in_time_to_save_and_that_is_no_loss() {
    for is_set in [false, true] {
        let mut world = with_an_hour(is_set);
        let batch = world.submit(with_variable(CHECKPOINTS, "", acme_job(mins(300))), 1);
        world.until_machine(7, Phase::Releasing);
        assert!(world.since(world.machine(7).intended_at) < mins(60));
        let (job, attempts) = &world.records.jobs[&JobId { batch, index: 0 }];
        assert_eq!((job.state, job.failure_counts.losses), (JobState::Queued, 0));
        assert!(
            attempts.iter().all(|it| it.report.as_ref().unwrap().outcome == Outcome::Cancelled)
        );
    }
}

#[test]
fn a_lifetime_that_is_set_holds_and_a_job_that_never_fits_in_it_fails() {
    let mut world = with_an_hour(true);
    let batch = world.submit(acme_job(mins(300)), 1);
    world.until_running(batch);
    world.agents.all[FIRST_AGENT].ignores_stops = true;
    world.until_machine(1, Phase::Releasing);
    assert_eq!(world.since(world.machine(1).intended_at), mins(60));
    world.finish();
    assert_eq!((world.job(batch).state, world.acme.rented().len()), (JobState::Failed, 5));
    assert_has(world.job(batch).reason.as_deref().unwrap(), "machines.max_lifetime");
}

#[test]
fn a_host_that_ignores_a_timeout_does_not_outlast_the_default_for_long() {
    let mut world = with_an_hour(false);
    world.submit(JobSpec { timeout: Some(mins(10)), ..acme_job(mins(9000)) }, 1);
    assert!(world.time_until_machine(1, Phase::Releasing) < mins(90));
}

#[test]
fn a_vendors_own_deadline_is_the_setting_or_else_a_month_away() {
    for (is_set, expected) in [(true, mins(60)), (false, Duration::from_hours(30 * 24))] {
        let mut world = with_an_hour(is_set);
        world.change_vendor("acme", |vendor| vendor.enforces_lifetime = true);
        let batch = world.submit(acme_job(Duration::from_hours(9000)), 1);
        world.until_running(batch);
        assert_eq!(world.trace.count(&format!("for Some({expected:?})")), 1);
        world.change_policy(|policy| policy.tick = expected / 100);
        world.wait(expected - mins(30));
        world.until_machine(1, Phase::Releasing);
        let age = world.since(world.machine(1).intended_at);
        assert!(expected - mins(3) < age && age < expected, "{age:?}");
    }
}
