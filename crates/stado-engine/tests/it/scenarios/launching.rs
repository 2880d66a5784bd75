//! A machine is recorded before it is launched, and an unknown outcome is not a failure.

use std::cell::Cell;
use std::rc::Rc;

use stado_core::gpu_cloud::{Launch, Machine, MachineRef, MachineState};
use stado_core::{ErrorKind, Money};
use stado_engine::{Answer, Call, Request};
use stado_model::{JobSpec, JobState, LaunchProgress, MachineId, Phase, ReleaseRequest, Target};
use stado_sim::{Fault, Operation};

use super::{assert_has, is_launch};
use crate::world::setup::{ACCOUNT, ACME, acme_job, gpu_job};
use crate::world::{World, mins, secs};

#[test]
fn a_launch_whose_answer_is_lost_rents_exactly_one_machine() {
    for fault in [Fault::LoseAnswer, Fault::FailAfterEffect, Fault::GarbleAnswer] {
        let mut world = World::new();
        world.acme.sim.inject(Operation::Launch, [fault]);
        world.acme.sim.set_read_lag(mins(3));
        world.acme.sim.set_boot_delay(mins(4));
        let batch = world.submit(gpu_job(mins(1)), 1);
        world.until(|world| world.phase(1).is_some() && !world.status_note(1).is_empty());
        assert_has(world.status_note(1), "looking for it by name");
        world.until_job(batch, JobState::Succeeded);
        world.finish();
        assert_eq!((world.acme.rented().len(), world.bolt.rented().len()), (1, 0));
        assert_eq!(world.losses(batch), [None]);
    }
}

#[test]
fn after_a_crash_between_intent_and_call_the_name_is_looked_for_before_renting_again() {
    let mut world = World::new();
    world.crash_before = Some(is_launch);
    let batch = world.submit(gpu_job(mins(1)), 1);
    world.until_machine(1, Phase::Intended);
    assert!(world.time_until_machine(2, Phase::Intended) >= world.policy.limits.launch_grace);
    assert_has(world.release_reason(1), "never answered, and it did not appear");
    world.finish();
    assert_eq!(world.acme.sim.call_count(Operation::Launch), 1);
    assert_eq!(world.losses(batch), [None]);
}

#[test]
fn after_a_crash_between_call_and_answer_the_machine_is_adopted() {
    let mut world = World::new();
    world.acme.answer_delay = 2..=2;
    world.acme.sim.set_read_lag(secs(40));
    let batch = world.submit(gpu_job(mins(1)), 1);
    world.until(|world| !world.acme.rented().is_empty());
    assert_eq!(world.machine(1).reference, None);
    world.crash(secs(10));
    world.finish();
    assert_eq!((world.acme.rented().len(), world.records.machines.len()), (1, 1));
    assert_eq!(world.losses(batch), [None]);
}

#[test]
fn an_unanswered_launch_is_not_given_up_while_the_vendor_cannot_be_read() {
    let mut world = World::new();
    world.acme.sim.inject(Operation::Launch, [Fault::LoseAnswer]);
    world.acme.sim.set_boot_delay(mins(120));
    world.submit(gpu_job(mins(1)), 1);
    world.until_machine(1, Phase::Intended);
    world.acme.sim.inject_until_lifted(&[Operation::List], Fault::Unreachable);
    world.wait(mins(60));
    assert_eq!(world.phase(1), Some(Phase::Releasing));
    world.finish();
}

#[test]
fn a_twin_is_released_and_the_job_runs_once() {
    let mut world = World::new();
    world.acme.sim.inject(Operation::Launch, [Fault::Twin]);
    let batch = world.submit(gpu_job(mins(5)), 1);
    world.until_machine(2, Phase::Released);
    assert_eq!(world.release_reason(2), "a twin of another machine");
    assert_eq!(world.acme.billing().len(), 1);
    world.finish();
    assert_eq!(world.losses(batch), [None]);
}

#[test]
fn a_twin_is_released_even_if_no_list_showed_it_before_the_original_was_released() {
    let mut world = World::new();
    world.acme.sim.inject(Operation::Launch, [Fault::Twin]);
    let batch = world.submit(JobSpec { release_when_idle: true, ..gpu_job(mins(1)) }, 1);
    world.until_machine(1, Phase::Intended);
    world.acme.sim.inject_until_lifted(&[Operation::List], Fault::Unreachable);
    world.request(Request::Cancel(Target::Batch(batch))).unwrap();
    world.until_machine(1, Phase::Released);
    world.wait(mins(1));
    assert!(!world.is_idle());
    world.acme.sim.lift_faults();
    assert!(world.time_until_machine(2, Phase::Releasing) <= secs(20));
    world.finish();
}

#[test]
fn a_twin_in_an_unknown_state_is_released() {
    let (mut world, _, _) = super::mid_job(mins(10));
    let twin = world.acme.sim.plant(ACCOUNT, &world.machine(1).name, &ACME.offers[0]);
    world.acme.sim.set_word(&twin, Some("migrating"));
    assert!(world.time_until_machine(2, Phase::Releasing) <= secs(20));
    assert_eq!(world.machine(2).vendor_id(), Some(&*twin));
    world.finish();
}

#[test]
fn a_name_stays_watched_until_a_list_shows_that_no_machine_was_created() {
    let mut world = World::new();
    world.acme.sim.inject(Operation::Launch, [Fault::Refuse(ErrorKind::Unexpected)]);
    let batch = world.submit(gpu_job(mins(1)), 1);
    world.until_machine(1, Phase::Intended);
    world.request(Request::Cancel(Target::Batch(batch))).unwrap();
    world.until_machine(1, Phase::Released);

    world.acme.sim.inject_until_lifted(&[Operation::List], Fault::Unreachable);
    world.acme.sim.plant(ACCOUNT, &world.machine(1).name, &ACME.offers[0]);
    world.wait(mins(30));
    assert!(!world.is_idle());
    world.finish();
}

#[test]
fn a_job_cancelled_during_its_launch_never_starts_and_the_machine_serves_the_next() {
    let mut world = World::new();
    world.acme.answer_delay = 2..=2;
    let cancelled = world.submit(gpu_job(mins(1)), 1);
    world.until_machine(1, Phase::Intended);
    world.request(Request::Cancel(Target::Batch(cancelled))).unwrap();
    assert_eq!(world.machine(1).launch, LaunchProgress::Sent);
    let next = world.submit(gpu_job(mins(1)), 1);
    world.finish();
    assert_eq!(
        (world.job(cancelled).state, world.job(cancelled).attempts),
        (JobState::Cancelled, 0)
    );
    assert_eq!(world.job(next).state, JobState::Succeeded);
    assert_eq!(world.acme.rented().len(), 1);
}

#[test]
fn a_release_ordered_at_any_moment_of_a_launch_is_completed() {
    let faults = [vec![], vec![Fault::Phantom], vec![Fault::LoseAnswer], vec![Fault::Twin]];
    for (fault, moment) in faults.iter().flat_map(|fault| (0..6).map(move |at| (fault, at))) {
        let mut world = World::new();
        world.acme.sim.set_separate_disks(Money::cents(2));
        world.acme.sim.set_read_lag(secs(30));
        world.acme.sim.inject(Operation::Launch, fault.clone());
        let batch = world.submit(JobSpec { release_when_idle: true, ..gpu_job(mins(1)) }, 1);
        world.until_machine(1, Phase::Intended);
        world.wait(secs(moment));
        world.request(Request::Cancel(Target::Batch(batch))).unwrap();
        assert_eq!(world.phase(1), Some(Phase::Releasing));
        world.until_machine(1, Phase::Released);
        world.finish();
        assert!(world.agents.begun.is_empty());
    }
}

#[test]
fn a_release_ordered_during_a_first_step_that_leaves_nothing_is_confirmed() {
    let mut world = World::new();
    world.acme.sim.inject(Operation::Launch, [Fault::Phantom]);
    world.tamper = Some(Box::new(|_, answer| match answer {
        Answer::Launched(id, Ok(Launch::Accepted(machine))) => {
            Answer::Launched(id, Ok(Launch::Pending(machine.reference)))
        }
        other => other,
    }));
    let batch = world.submit(JobSpec { release_when_idle: true, ..gpu_job(mins(1)) }, 1);
    world.until_machine(1, Phase::Intended);
    world.request(Request::Cancel(Target::Batch(batch))).unwrap();
    world.until_machine(1, Phase::Released);
    world.finish();
}

#[test]
fn a_release_knows_what_the_last_step_of_the_launch_made() {
    let mut world = World::new();
    world.acme.sim.set_separate_disks(Money::cents(2));
    let knew = Rc::new(Cell::new(false));
    let release_knew = knew.clone();
    world.tamper = Some(Box::new(move |call, mut answer| {
        if let Answer::Launched(_, Ok(Launch::Accepted(machine))) = &mut answer {
            machine.reference.notes.insert("server".to_owned(), "s-1".to_owned());
        }
        if let Call::Release(MachineId(1), reference) = call {
            release_knew.set(reference.notes.contains_key("server"));
        }
        answer
    }));
    world.submit(gpu_job(mins(1)), 1);
    world.until(|world| world.trace.count("resume: Some") == 1);
    let order =
        ReleaseRequest { recorded: vec![MachineId(1)], requeue: true, ..ReleaseRequest::default() };
    world.request(Request::Release(order)).unwrap();
    world.until_machine(1, Phase::Released);
    assert!(knew.get());
    world.finish();
}

#[test]
fn a_launch_and_a_release_of_several_steps_continue_after_a_restart() {
    let mut world = World::new();
    world.acme.sim.set_separate_disks(Money::cents(2));
    let batch = world.submit(acme_job(mins(1)), 1);
    world.until_machine(1, Phase::Intended);
    world.until(|world| world.machine(1).launch == LaunchProgress::Pending);
    world.crash(mins(1));
    world.until(|world| world.acme.sim.call_count(Operation::Release) == 1);
    world.crash(mins(1));
    assert!(world.acme.billing()[0].has_disk);
    world.finish();
    assert_eq!(world.acme.rented().len(), 1);
    assert_eq!(world.losses(batch), [None]);
}

#[test]
fn a_disk_made_for_a_machine_that_is_then_out_of_stock_is_deleted() {
    let mut world = World::new();
    world.acme.sim.set_separate_disks(Money::cents(2));
    world.acme.sim.inject(Operation::Resume, [Fault::Refuse(ErrorKind::NoCapacity)]);
    let batch = world.submit(acme_job(mins(1)), 1);
    world.until_job(batch, JobState::Succeeded);
    world.finish();
    assert_eq!(world.acme.rented_types(), ["a10", "a100"]);
    assert_eq!(world.losses(batch), [None]);
}

#[test]
fn a_late_stock_out_moves_up_the_ladder_and_is_neither_an_attempt_nor_a_failed_boot() {
    let mut world = World::new();
    world.acme.sim.inject(Operation::Launch, [Fault::LateStockOut]);
    let batch = world.submit(gpu_job(mins(1)), 1);
    world.until_machine(1, Phase::Releasing);
    assert_eq!(world.release_reason(1), "acme: out of stock, as it said after launch");
    assert!(world.provider("acme").failed_boots.is_empty());
    world.finish();
    assert_eq!(world.acme.rented_types(), ["a10", "a100"]);
    assert_eq!(world.losses(batch), [None]);
}

#[test]
fn an_id_that_never_exists_is_given_up_after_the_grace_and_the_next_offer_is_tried() {
    let mut world = World::new();
    world.acme.sim.inject(Operation::Launch, [Fault::Phantom]);
    let batch = world.submit(gpu_job(mins(1)), 1);
    assert!(world.time_until_machine(1, Phase::Releasing) >= world.policy.limits.launch_grace);
    world.until_machine(1, Phase::Released);
    assert!(world.machine(1).watch_until > Some(world.now() + mins(4)));
    world.finish();
    assert_eq!(world.acme.rented_types(), ["a100"]);
    assert_eq!(world.losses(batch), [None]);
}

#[test]
fn a_part_that_is_listed_before_its_machine_is_not_mistaken_for_the_end_of_the_launch() {
    let mut world = World::new();
    world.acme.sim.inject(Operation::Launch, [Fault::LoseAnswer]);
    world.acme.sim.set_read_lag(mins(3));
    world.acme.sim.set_boot_delay(mins(4));
    let vendor = world.acme.sim.clone();
    world.tamper = Some(Box::new(move |_, mut answer| {
        if let (Answer::Listed(Ok(listed)), Some(made)) = (&mut answer, vendor.machines().first())
            && listed.is_empty()
        {
            listed.push(Machine::new(
                MachineRef::new("script"),
                &made.name,
                MachineState::Ended,
                "",
            ));
        }
        answer
    }));
    let batch = world.submit(acme_job(mins(1)), 1);
    world.until_job(batch, JobState::Succeeded);
    world.tamper = None;
    world.finish();
    assert_eq!((world.acme.rented().len(), world.losses(batch)), (1, vec![None]));
}
