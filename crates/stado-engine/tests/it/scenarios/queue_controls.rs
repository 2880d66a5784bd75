//! Pausing and draining the queue, and the capacity records that operators read.

use stado_engine::Request;
use stado_model::{JobState, Phase, QueueState};

use super::{FIRST_AGENT, assert_has, mid_job};
use crate::world::setup::acme_job;
use crate::world::{mins, secs};

#[test]
fn a_pause_rents_nothing_and_a_drain_releases_without_the_idle_wait() {
    for (state, warm_for) in [(QueueState::Paused, 120..130), (QueueState::Draining, 0..1)] {
        let (mut world, running, _) = mid_job(mins(10));
        world.request(Request::Queue(state)).unwrap();
        world.crash(secs(5));
        let queued = world.submit(acme_job(secs(1)), 3);
        world.until_job(running, JobState::Succeeded);
        assert!(warm_for.contains(&world.time_until_machine(1, Phase::Releasing).as_secs()));
        world.wait(mins(30));
        assert_eq!((world.acme.rented().len(), world.job(queued).attempts), (1, 0));
        assert_has(world.waiting(queued), "the queue is paused");
        world.request(Request::Queue(QueueState::Open)).unwrap();
        world.finish();
    }
}

#[test]
fn a_capacity_record_is_renewed_while_its_agent_is_heard_and_expires_with_its_link() {
    let (mut world, _, _) = mid_job(mins(30));
    let has_expired = |world: &crate::world::World| {
        world.machine(1).reported.as_ref().unwrap().expires_at <= world.now()
    };
    for _ in 0..40 {
        world.wait(secs(15));
        assert!(!has_expired(&world));
    }
    world.cut_link(FIRST_AGENT, mins(2));
    world.wait(secs(40));
    assert!(has_expired(&world));
    world.until(|world| !has_expired(world));
    world.finish();
}
