//! One scenario, run with a crash at each of its points in turn.

use stado_core::Money;
use stado_engine::{Reply, Request};
use stado_model::{JobSpec, Target};

use crate::world::setup::{acme_job, gpu_job};
use crate::world::{Crash, World, secs};

#[test]
fn a_crash_before_or_after_any_commit_or_after_any_call_loses_and_leaks_nothing() {
    for kind in [Crash::BeforeCommit, Crash::AfterCommit, Crash::AfterCall] {
        let points = (0..).take_while(|point| run_with_crash(kind, *point)).count();
        println!("{kind:?}: {points} points");
        assert!(points > 10, "{kind:?} was tried at only {points} points");
    }
}

/// Runs two jobs on a machine that takes one call to launch, and cancels a job on a machine that
/// takes several. Returns whether the crash point was reached.
fn run_with_crash(kind: Crash, point: u32) -> bool {
    let mut world = World::seeded(point.into());
    world.policy.tick = secs(60);
    world.policy.limits.idle_timeout = secs(0);
    world.set_quota(&[("acme", "nvidia-a10", 1), ("bolt", "nvidia-l4", 1)]);
    world.bolt.sim.set_separate_disks(Money::cents(2));
    world.crash_at = Some((kind, point));

    let at_bolt = JobSpec { provider: Some("bolt".to_owned()), ..gpu_job(secs(600)) };
    let [kept, cancelled] = [(acme_job(secs(10)), 2), (at_bolt, 1)].map(|(spec, jobs)| {
        let submission = world.submission(spec, jobs);
        let Reply::Submitted(batch) = request_with_retries(&mut world, &submission) else {
            panic!("no batch")
        };
        batch
    });
    world.until_running(cancelled);
    request_with_retries(&mut world, &Request::Cancel(Target::Batch(cancelled)));
    world.until(World::is_idle);
    let has_crashed = world.crash_at.is_none();
    world.finish();

    assert_eq!((world.counts(kept).succeeded, world.counts(cancelled).cancelled), (2, 1));
    assert_eq!((world.records.batches.len(), world.agents.begun.len()), (2, 3));
    // A launch of several calls that is interrupted leaves a disk, which is released and created
    // again.
    assert_eq!(world.acme.rented().len(), 1);
    assert!(world.bolt.rented().len() <= 2);
    has_crashed
}

/// Repeats the request until it is answered, as a client does.
fn request_with_retries(world: &mut World, request: &Request) -> Reply {
    loop {
        world.until(World::is_up);
        let id = world.send(request.clone());
        world.until(|world| world.is_answered(id) || !world.is_up());
        if world.is_answered(id) {
            return world.reply_to(id).unwrap();
        }
    }
}
