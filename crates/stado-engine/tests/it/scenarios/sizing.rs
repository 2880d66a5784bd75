//! Machines whose GPUs or disk are not yet, or not at all, what was ordered.

use stado_core::Size;
use stado_engine::Request;
use stado_model::{Capacity, JobState, Phase, Target};

use super::{FIRST_AGENT, assert_has};
use crate::world::setup::acme_job;
use crate::world::{World, mins, secs};

/// Changes what the agent of the next machine will report, before it connects.
fn next_machine_reports(world: &mut World, change: impl FnOnce(&mut Capacity)) {
    let agent = world.agents.all.len();
    world.until(|world| world.agents.all.len() > agent);
    change(&mut world.agents.all[agent].capacity);
}

fn disk(gib: u64, used_gib: u64) -> impl FnOnce(&mut Capacity) {
    move |capacity| {
        capacity.disk = Size::gib(gib);
        capacity.disk_free = Size::gib(gib - used_gib);
    }
}

fn types_rented(world: &World) -> Vec<String> {
    world.acme.rented().into_iter().map(|machine| machine.offer.instance_type).collect()
}

#[test]
fn an_image_that_is_larger_than_expected_gets_a_larger_disk_on_the_same_type() {
    let mut world = World::new();
    let mut spec = acme_job(mins(1));
    spec.need.disk = Size::gib(28);
    spec.need.data = Size::gib(20);
    let batch = world.submit(spec, 1);
    next_machine_reports(&mut world, disk(101, 80));
    world.until_job(batch, JobState::Succeeded);
    assert_eq!(types_rented(&world), ["a10", "a10"]);
    assert_eq!(
        ["104 GiB", "144 GiB"].map(|disk| world.trace.count(&format!("disk: {disk}"))),
        [1, 1]
    );
    world.finish();
}

#[test]
fn a_disk_that_was_not_grown_moves_the_job_to_no_more_expensive_type() {
    let mut world = World::new();
    let mut spec = acme_job(mins(1));
    spec.need.disk = Size::gib(48);
    let batch = world.submit(spec, 1);
    next_machine_reports(&mut world, disk(45, 30));
    world.wait(mins(120));
    assert_eq!(types_rented(&world), ["a10"]);
    assert_has(world.waiting(batch), "15 GB of 45 GB of disk free");
    world.request(Request::Cancel(Target::Batch(batch))).unwrap();
    world.finish();
}

fn lacks_its_driver(capacity: &mut Capacity) {
    capacity.waiting_for = Some("the NVIDIA driver".to_owned());
}

#[test]
fn a_machine_that_waits_for_its_driver_says_so_and_then_runs_the_job() {
    let mut world = World::new();
    let batch = world.submit(acme_job(mins(1)), 1);
    let mut gpus = Vec::new();
    next_machine_reports(&mut world, |capacity| {
        gpus = std::mem::take(&mut capacity.gpus);
        lacks_its_driver(capacity);
    });
    world.wait(mins(5) + secs(7));
    assert_eq!(world.machine(1).phase, Phase::Booting);
    assert_eq!(world.status_note(1), "its agent is waiting for the NVIDIA driver");
    let capacity = &mut world.agents.all[FIRST_AGENT].capacity;
    capacity.gpus = gpus;
    capacity.waiting_for = None;
    world.until_job(batch, JobState::Succeeded);
    assert_eq!((types_rented(&world).len(), world.status_note(1)), (1, ""));
    world.finish();
}

#[test]
fn the_wait_for_a_driver_ends_at_the_boot_deadline() {
    let mut world = World::new();
    world.submit(acme_job(mins(1)), 1);
    next_machine_reports(&mut world, lacks_its_driver);
    assert!(world.time_until_machine(1, Phase::Released) < mins(16));
    assert_has(world.release_reason(1), "waiting for the NVIDIA driver");
    world.finish();
}
