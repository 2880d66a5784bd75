//! A machine whose agent shuts down or falls silent.

use stado_model::{JobState, Phase};

use super::{FIRST_AGENT, mid_job};
use crate::world::setup::acme_job;
use crate::world::{World, mins, secs};

#[test]
fn a_restart_or_a_reboot_rents_no_second_machine() {
    for (down, coordinator_restarts) in [(secs(4), false), (mins(4), false), (mins(4), true)] {
        let (mut world, batch, _) = mid_job(mins(10));
        world.shut_down_agent(FIRST_AGENT, Some(down));
        if coordinator_restarts {
            world.wait(mins(1));
            world.crash(secs(5));
        }
        world.finish();
        let job = world.job(batch);
        assert_eq!(
            (job.state, job.attempts, world.acme.rented().len()),
            (JobState::Succeeded, 2, 1)
        );
    }
}

#[test]
fn a_guest_that_powers_off_gets_the_time_of_a_reboot() {
    let mut world = World::new();
    world.use_tunnels();
    let batch = world.submit(acme_job(mins(10)), 1);
    world.until_running(batch);
    world.shut_down_agent(FIRST_AGENT, None);
    world.wait(secs(5));
    world.set_dials_failing(true);
    assert!((mins(5)..mins(6)).contains(&world.time_until_machine(1, Phase::Releasing)));
    assert_eq!(world.release_reason(1), "it shut down and did not come back");
    world.finish();
    assert_eq!(world.job(batch).state, JobState::Succeeded);
}

#[test]
fn a_machine_that_is_being_preempted_is_replaced_at_once() {
    let (mut world, _, _) = mid_job(mins(10));
    world.agents.all[FIRST_AGENT].capacity.is_preempted = true;
    world.shut_down_agent(FIRST_AGENT, None);
    assert!(world.time_until_machine(2, Phase::Intended) < secs(10));
    world.finish();
}

#[test]
fn a_silence_is_recorded_from_its_start_and_until_the_agent_is_back() {
    for coordinator_restarts in [false, true] {
        let (mut world, _, _) = mid_job(mins(30));
        world.wait(mins(5));
        assert_eq!(world.machine(1).silent_since, None);
        let cut_at = world.now();
        world.cut_link(FIRST_AGENT, mins(2));
        if coordinator_restarts {
            world.crash(secs(1));
        }
        world.wait(secs(50));
        assert!(world.machine(1).silent_since.is_some_and(|since| since <= cut_at));
        world.wait(secs(80));
        assert_eq!(world.machine(1).silent_since, None);
        world.finish();
    }
}
