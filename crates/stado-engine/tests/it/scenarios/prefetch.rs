//! Very short jobs are sent to a host before it has a free core for them.

use stado_engine::{AttemptEvent, Event, Request};
use stado_model::{BatchId, BatchLimits, Target};

use super::{FIRST_AGENT, mid_job};
use crate::world::agents::THIS_HOST;
use crate::world::setup::{cpu_job, slowing_job};
use crate::world::{World, mins, secs};

const QUICK: u32 = 20;

/// This host's link has no delay, and its agent waits a minute before it hands a job back.
fn fast_host() -> World {
    let mut world = World::new();
    world.agents.latency = 0..=0;
    world.agents.prefetch_timeout = 60..=60;
    world
}

/// Two long jobs run on this host's two cores, and more wait there.
fn with_prefetched_jobs() -> (World, BatchId) {
    let mut world = fast_host();
    let batch = world.submit(slowing_job(QUICK, mins(10)), 50);
    world.wait(secs(1));
    assert!(world.agents.all[THIS_HOST].prefetched.len() >= 8);
    assert_eq!(world.agents.all[THIS_HOST].running().count(), 2);
    (world, batch)
}

#[test]
fn a_sweep_of_small_jobs_is_prefetched_and_never_runs_more_at_once_than_fit() {
    let mut world = fast_host();
    let batch = world.submit(slowing_job(QUICK, secs(1)), 60);
    world.until(|world| {
        assert!(world.agents.all[THIS_HOST].running().count() <= 2);
        world.counts(batch).succeeded == 60
    });
    assert!(world.trace.count("prefetches") >= 8 && world.trace.count("HandedBack") == 0);
    // The time that a prefetched job waited does not count as its run time.
    let attempts = world.records.jobs.values().map(|(_, attempts)| &attempts[0]);
    let times = attempts.map(|it| it.ended_at.unwrap().duration_since(it.started_at).as_secs());
    assert_eq!(times.max(), Some(1));
    world.finish();
}

#[test]
fn jobs_that_wait_behind_long_ones_are_queued_again_as_if_never_sent() {
    let (mut world, batch) = with_prefetched_jobs();
    world.wait(mins(2));
    assert_eq!((world.counts(batch).running, world.counts(batch).queued), (2, 28));
    world.finish();
    assert!(world.records.jobs.values().all(|(job, all)| (job.attempts, all.len()) == (1, 1)));
}

#[test]
fn prefetched_jobs_survive_a_crash_and_none_starts_after_a_cancel() {
    let (mut world, batch) = with_prefetched_jobs();
    let line = world.agents.all[THIS_HOST].prefetched.len();
    world.crash(secs(10));
    world.wait(secs(30));
    assert_eq!(world.agents.all[THIS_HOST].prefetched.len(), line);
    world.request(Request::Cancel(Target::Batch(batch))).unwrap();
    world.finish();
    assert_eq!((world.counts(batch).cancelled, world.agents.begun.len()), (30, QUICK as usize + 2));
}

#[test]
fn nothing_is_prefetched_for_long_jobs_or_under_a_limit_that_needs_each_result() {
    let [parallel, max_failures] = [Some(50); 2];
    let cases = [
        (secs(1), BatchLimits::default()),
        (secs(0), BatchLimits { parallel, ..BatchLimits::default() }),
        (secs(0), BatchLimits { max_failures, ..BatchLimits::default() }),
    ];
    for (duration, limits) in cases {
        let mut world = fast_host();
        world.submit_with_limits(cpu_job(duration), 40, limits);
        world.finish();
        assert_eq!(world.trace.count("prefetches"), 0, "{limits:?}");
    }
}

#[test]
fn a_rented_machine_cannot_hand_a_job_back() {
    let (mut world, batch, _) = mid_job(mins(10));
    let agent = &world.agents.all[FIRST_AGENT];
    let link = agent.link.unwrap();
    let attempt = agent.running().next().unwrap();
    world.deliver(Event::Attempt(link, attempt, AttemptEvent::HandedBack));
    world.finish();
    assert_eq!((world.counts(batch).succeeded, world.trace.count(" starts b1.0.1")), (1, 1));
}
