//! A machine that needs a tunnel is dialled soon after its vendor lists its address.

use stado_core::ErrorKind;
use stado_model::Phase;
use stado_sim::{Fault, Operation};

use crate::world::setup::acme_job;
use crate::world::{World, mins, secs};

/// This many machines are booting, and have no address for five minutes.
fn booting(machines: u32) -> World {
    let mut world = World::new();
    world.use_tunnels();
    world.set_quota(&[("acme", "nvidia-a10", machines)]);
    world.acme.call_delay = 0..=0;
    world.acme.answer_delay = 0..=0;
    world.acme.sim.set_boot_delay(mins(5));
    world.submit(acme_job(secs(1)), machines);
    world.until_machine(machines, Phase::Booting);
    world
}

fn lists_in_a_minute(world: &mut World) -> usize {
    let before = world.acme.sim.call_count(Operation::List);
    world.wait(mins(1));
    world.acme.sim.call_count(Operation::List) - before
}

#[test]
fn each_address_of_a_hundred_is_noticed_within_six_seconds_at_twelve_calls_a_minute() {
    let mut world = booting(100);
    let launched = world.acme.sim.calls().len();
    for (index, machine) in world.acme.rented().iter().enumerate().take(20) {
        world.acme.sim.set_address(&machine.id, [192, 0, 2, 1].into());
        let listed_at = world.now();
        world.until(|world| world.tunnels.open.len() > index);
        assert!(world.since(listed_at) < secs(6));
        world.wait(secs(index as u64 % 5));
    }
    let calls = &world.acme.sim.calls()[launched..];
    assert!(calls.len() > 13 && calls.windows(13).all(|it| it[12].at > it[0].at + mins(1)));
}

#[test]
fn a_vendor_is_listed_once_a_tick_when_no_address_is_awaited_or_it_asks_for_fewer_calls() {
    let mut world = booting(1);
    assert!(lists_in_a_minute(&mut world) >= 11);
    world.acme.sim.inject_until_lifted(&[Operation::List], Fault::Refuse(ErrorKind::RateLimited));
    assert!(lists_in_a_minute(&mut world) <= 5);
    world.acme.clear_faults();
    world.acme.sim.set_address(&world.acme.rented()[0].id, [192, 0, 2, 1].into());
    assert!(lists_in_a_minute(&mut world) <= 5);
    world.finish();
}
