//! A machine type that cannot be launched is skipped, and its vendor is still rented from.

use stado_core::ErrorKind;
use stado_model::{JobState, Phase};
use stado_sim::{Fault, Operation};

use super::assert_has;
use crate::world::setup::acme_job;
use crate::world::{World, mins};

#[test]
fn the_next_type_is_rented_once_a_launch_is_known_to_have_made_nothing() {
    for kind in [ErrorKind::Unexpected, ErrorKind::OfferUnusable] {
        let mut world = World::new();
        world.acme.sim.inject(Operation::Launch, [Fault::Refuse(kind)]);
        let batch = world.submit(acme_job(mins(1)), 1);
        let waited = world.time_until_machine(2, Phase::Intended);
        assert_eq!(waited >= world.policy.limits.launch_grace, kind == ErrorKind::Unexpected);
        assert_eq!(world.provider("acme").error, None);
        world.until_job(batch, JobState::Succeeded);
        assert_eq!(world.acme.rented_types(), ["a100"]);
        world.finish();
    }
}

#[test]
fn a_type_that_keeps_failing_is_skipped_ever_longer_and_never_pauses_its_vendor() {
    let mut world = World::new();
    world.set_quota(&[("acme", "nvidia-a10", 1)]);
    world.acme.sim.inject_until_lifted(&[Operation::Launch], Fault::Refuse(ErrorKind::Unexpected));
    let batch = world.submit(acme_job(mins(1)), 1);
    for (machine, minutes) in [(1, 5), (2, 10), (3, 20), (4, 40)] {
        world.until_machine(machine, Phase::Released);
        let released_at = world.now();
        world.wait(mins(1));
        assert_has(world.waiting(batch), "acme: a10 is skipped until ");
        assert_has(world.waiting(batch), "internal error");
        assert_eq!(world.provider("acme").error, None);
        world.until_machine(machine + 1, Phase::Intended);
        assert_eq!(world.since(released_at).as_secs() / 60, minutes);
    }
    world.finish();
}
