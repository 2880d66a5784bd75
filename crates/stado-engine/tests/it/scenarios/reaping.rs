//! What a vendor's list does and does not prove.

use stado_core::Money;
use stado_core::gpu_cloud::{Machine, MachineRef};
use stado_engine::Answer;
use stado_model::{JobState, Phase};
use stado_sim::{Fault, Operation, Vendor};

use super::{FIRST_AGENT, assert_has, mid_job};
use crate::world::setup::{ACCOUNT, ACME, acme_job, gpu_job};
use crate::world::{World, mins, secs};

const OLD_ORPHAN: &str = "wisent-agent-a10-1700000000-9-k7x2";

#[test]
fn an_unreadable_list_requeues_nothing_while_idle_releases_continue() {
    let (mut world, long, id) = mid_job(mins(30));
    world.submit(acme_job(mins(1)), 1);
    world.until_machine(2, Phase::Ready);
    world.acme.sim.inject_until_lifted(&[Operation::List], Fault::Unreachable);
    world.acme.sim.lose(&id);
    world.wait(mins(60));
    assert_eq!(world.losses(long), [None]);
    assert_eq!((world.phase(1), world.phase(2)), (Some(Phase::Ready), Some(Phase::Released)));
    assert_eq!(world.provider("acme").error.unwrap(), "Acme: list: the connection was refused");
    world.finish();
    assert_eq!(world.losses(long), [Some("instance gone (lifecycle=not-found)"), None]);
    assert_eq!(world.provider("acme").error, None);
}

#[test]
fn a_live_agent_outranks_a_lagging_list() {
    let mut world = World::new();
    world.acme.sim.set_read_lag(mins(20));
    let batch = world.submit(acme_job(mins(30)), 1);
    world.wait(mins(10));
    world.cut_link(FIRST_AGENT, secs(20));
    world.finish();
    assert_eq!(world.losses(batch), [None]);
    assert_eq!(world.acme.rented().len(), 1);
}

#[test]
fn a_machine_that_a_list_leaves_out_is_read_by_its_id_before_it_is_called_gone() {
    let (mut world, batch, _) = mid_job(mins(20));
    world.tamper = Some(Box::new(|_, answer| match answer {
        Answer::Listed(_) => Answer::Listed(Ok(Vec::new())),
        other => other,
    }));
    world.wait(mins(10));
    world.cut_link(FIRST_AGENT, mins(3));
    world.until_job(batch, JobState::Succeeded);
    assert!(world.acme.sim.call_count(Operation::Get) > 0);
    assert_eq!(world.losses(batch), [None]);
    world.finish();
}

#[test]
fn a_job_on_a_machine_that_is_gone_is_requeued_with_the_vendors_state_name() {
    for (blow, word) in [Vendor::stop, Vendor::lose].into_iter().zip(["stopped", "ended"]) {
        let (mut world, batch, id) = mid_job(mins(10));
        world.acme.sim.set_ended_shown_for(mins(60));
        blow(&world.acme.sim, &id);
        world.finish();
        let reason = format!("instance gone (lifecycle={word})");
        assert_eq!(world.losses(batch), [Some(&*reason), None]);
        assert_eq!(world.records.machines.len(), 2);
    }
}

#[test]
fn a_preemptible_job_is_requeued_as_spot_preempted() {
    let mut world = World::new();
    let mut spec = gpu_job(mins(10));
    spec.need.spot = true;
    let batch = world.submit(spec, 1);
    world.until_running(batch);
    world.bolt.sim.preempt(world.machine(1).vendor_id().unwrap());
    world.finish();
    assert_eq!(world.losses(batch), [Some("Spot preempted"), None]);
    assert!(world.acme.rented().is_empty() && world.bolt.rented().iter().all(|m| m.spot));
}

#[test]
fn an_unknown_state_stops_the_reaper_on_that_machine_alone() {
    let (mut world, undecided, id) = mid_job(mins(90));
    let other = world.submit(acme_job(mins(10)), 1);
    world.until_running(other);
    world.acme.sim.set_word(&id, Some("migrating"));
    world.cut_link(FIRST_AGENT, mins(60));
    world.acme.sim.stop(world.machine(2).vendor_id().unwrap());
    world.wait(mins(50));

    let message =
        format!("Acme instance {id} returned unknown state migrating; existence cannot be decided");
    assert_eq!(world.status_note(1), message);
    assert_eq!(world.provider("acme").error, Some(message));
    assert_eq!(world.losses(other), [Some("instance gone (lifecycle=stopped)"), None]);
    world.until_job(undecided, JobState::Succeeded);
    assert_eq!(world.losses(undecided), [None]);
    // Our own evidence still counts.
    world.until_machine(1, Phase::Released);
    world.finish();
}

#[test]
fn an_old_orphan_is_released_at_once_and_a_young_one_after_the_grace() {
    let mut world = World::new();
    let young = format!("wisent-agent-a10-{}-8-k7x2", world.now().as_second());
    for name in [OLD_ORPHAN, &young] {
        world.acme.sim.plant(ACCOUNT, name, &ACME.offers[0]);
    }
    assert!(world.time_until_machine(1, Phase::Releasing) < world.policy.tick);
    assert_eq!((&*world.machine(1).name, world.release_reason(1)), (OLD_ORPHAN, "an orphan"));
    assert!(world.time_until_machine(2, Phase::Releasing) >= mins(5));
    world.finish();
    assert_eq!(world.records.machines.len(), 2);
}

#[test]
fn an_orphan_without_a_mark_is_ours_and_one_in_an_unknown_state_is_left() {
    let mut world = World::new();
    world.acme.sim.plant(ACCOUNT, "wisent-agent-a10-1700000000-1", &ACME.offers[0]);
    let odd = world.acme.sim.plant(ACCOUNT, OLD_ORPHAN, &ACME.offers[0]);
    world.acme.sim.set_word(&odd, Some("migrating"));
    world.wait(mins(30));
    assert_eq!(Vec::from_iter(world.acme.billing().into_iter().map(|m| m.id)), [odd]);
    assert_has(&world.provider("acme").error.unwrap(), "unknown state migrating");
    world.finish();
}

#[test]
fn the_disk_of_an_orphan_that_has_ended_is_released_once() {
    let mut world = World::new();
    world.acme.sim.set_separate_disks(Money::cents(2));
    world.acme.sim.set_ended_shown_for(mins(60));
    let id = world.acme.sim.plant(ACCOUNT, OLD_ORPHAN, &ACME.offers[0]);
    world.acme.sim.lose(&id);
    world.wait(mins(5));
    assert!(world.acme.is_clear());
    world.crash(secs(5));
    world.wait(mins(5));
    assert_eq!((world.records.machines.len(), world.machine(1).price), (1, None));
    world.finish();
}

#[test]
fn a_list_from_before_a_release_does_not_make_an_orphan_of_the_machine() {
    let (mut world, ..) = mid_job(mins(10));
    world.until(|world| world.machine(1).idle_since.is_some());
    world.wait(secs(100));
    world.acme.answer_delay = 60..=60;
    let lists = world.acme.sim.call_count(Operation::List);
    world.until(|world| world.acme.sim.call_count(Operation::List) > lists + 1);
    world.acme.answer_delay = 1..=1;
    world.wait(mins(5));
    world.finish();
    assert_eq!(world.records.machines.len(), 1);
}

#[test]
fn a_part_that_is_listed_only_after_its_machines_release_is_released_too() {
    let (mut world, _, id) = mid_job(mins(1));
    world.until_machine(1, Phase::Released);
    let leftover = Machine::leftover(MachineRef::new(id), &world.machine(1).name, "disk");
    world.tamper = Some(Box::new(move |_, mut answer| {
        if let Answer::Listed(Ok(listed)) = &mut answer {
            listed.push(leftover.clone());
        }
        answer
    }));
    world.change_policy(|policy| policy.vendors.truncate(1));
    let releases = world.acme.sim.call_count(Operation::Release);
    world.wait(mins(10));
    assert!(world.acme.sim.call_count(Operation::Release) > releases);
}

#[test]
fn a_machine_that_no_list_shows_and_no_read_confirms_does_not_keep_its_job_for_days() {
    let (mut world, batch, id) = mid_job(mins(30));
    world.acme.sim.inject_until_lifted(&[Operation::Get], Fault::GarbleAnswer);
    world.acme.sim.lose(&id);
    world.wait(mins(55));
    assert_eq!(world.phase(1), Some(Phase::Ready));
    assert!(world.time_until_machine(1, Phase::Releasing) < mins(15));
    world.until_job(batch, JobState::Succeeded);
    world.finish();
}
