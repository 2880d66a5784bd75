//! Agents of an earlier release.

use stado_model::JobState;

use super::{FIRST_AGENT, assert_has, mid_job};
use crate::world::agents::{Boot, THIS_HOST};
use crate::world::setup::{acme_job, cpu_job};
use crate::world::{World, mins, secs};

#[test]
fn an_outdated_agent_delivers_its_job_and_its_machine_is_then_released() {
    let (mut world, batch, _) = mid_job(mins(10));
    world.set_quota(&[("acme", "nvidia-a10", 1)]);
    world.outdate_agent(FIRST_AGENT);
    let later = world.submit(acme_job(secs(5)), 1);
    world.until_job(batch, JobState::Succeeded);
    assert_has(world.release_reason(1), "an earlier release");
    world.finish();
    assert_eq!((world.job(batch).attempts, world.job(later).attempts), (1, 1));
    assert_eq!(world.acme.rented().len(), 2);
}

#[test]
fn a_hosts_outdated_agent_is_shut_down_only_once_it_has_delivered() {
    let mut world = World::new();
    let batch = world.submit(cpu_job(mins(10)), 1);
    world.until_running(batch);
    world.outdate_agent(THIS_HOST);
    let later = world.submit(cpu_job(secs(5)), 1);
    assert_has(world.waiting(later), "it is replaced once its jobs have ended");
    world.until(|world| !world.agents.all[THIS_HOST].alive);
    assert_eq!((world.job(batch).state, world.job(later).attempts), (JobState::Succeeded, 0));
}

#[test]
fn machines_that_boot_an_outdated_agent_pause_their_vendor() {
    let mut world = World::new();
    world.agents.boot = Boot::WithOutdatedAgent;
    let batch = world.submit(acme_job(secs(5)), 1);
    world.wait(mins(12));
    assert_has(world.waiting(batch), "set agent.binary to a build of this release");
    assert_eq!((world.acme.rented().len(), world.job(batch).attempts), (3, 0));
    world.finish();
}
