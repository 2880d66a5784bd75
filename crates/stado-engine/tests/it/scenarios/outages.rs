//! The secret store and the object store fail.

use stado_model::{JobState, Phase};

use super::{assert_has, mid_job};
use crate::world::faults::{SECRETS_DOWN, STORE_DOWN};
use crate::world::setup::{acme_job, cpu_job, with_secret};
use crate::world::{World, mins, secs};

#[test]
fn while_secrets_cannot_be_read_jobs_wait_and_no_machine_bills() {
    let mut world = World::new();
    world.faults.secrets_are_down = true;
    let batch = world.submit(with_secret(acme_job(secs(30))), 1);
    world.wait(mins(120));
    assert_has(world.waiting(batch), SECRETS_DOWN);
    assert!(world.acme.is_clear() && world.acme.rented().len() == 1);
    let other = world.submit(cpu_job(secs(1)), 1);
    world.until_job(other, JobState::Succeeded);

    world.finish();
    assert_eq!((world.job(batch).state, world.job(batch).attempts), (JobState::Succeeded, 1));
}

#[test]
fn a_store_that_passes_its_probe_and_fails_every_start_pauses_the_batch() {
    let mut world = World::new();
    world.faults.secrets_are_down = true;
    world.faults.probes_pass = true;
    let batch = world.submit(with_secret(acme_job(secs(30))), 1);
    world.wait(mins(30));
    assert_has(world.waiting(batch), "it is paused, since its secrets cannot be read");
    assert!(world.acme.is_clear() && world.acme.rented().len() == 1);
}

#[test]
fn a_result_waits_for_the_object_store_and_nothing_more_is_rented_meanwhile() {
    let (mut world, batch, _) = mid_job(secs(30));
    world.faults.store_is_down = true;
    world.wait(mins(1));
    let later = world.submit(acme_job(secs(30)), 1);
    world.wait(mins(30));
    for waiting in [batch, later] {
        assert_has(world.waiting(waiting), STORE_DOWN);
    }
    assert_eq!((world.phase(1), world.phase(2)), (Some(Phase::Ready), None));

    world.finish();
    assert_eq!((world.job(batch).state, world.job(batch).attempts), (JobState::Succeeded, 1));
    assert_eq!(world.waiting(batch), "");
}
