//! A machine that stopped itself is started again to collect what it holds.

use std::time::Duration;

use stado_core::gpu_cloud::{Failure, MachineState};
use stado_core::{ErrorKind, Money};
use stado_engine::{Answer, Request};
use stado_model::{BatchId, JobState, MachineId, Phase, ReleaseRequest, Target};
use stado_sim::{Fault, Operation};

use super::{FIRST_AGENT, assert_has};
use crate::world::agents::Boot;
use crate::world::setup::{ACME, acme_job, gpu_job};
use crate::world::{World, mins, secs};

fn running_job(duration: Duration, prepare: impl FnOnce(&mut World)) -> (World, BatchId) {
    let mut world = World::new();
    world.enable_acme_restarts();
    world.use_tunnels();
    prepare(&mut world);
    let batch = world.submit(acme_job(duration), 1);
    world.until_running(batch);
    (world, batch)
}

/// The job ends and its machine stops while the coordinator is away, which is about to be back.
fn halted(leave: fn(&mut World, Duration), prepare: impl FnOnce(&mut World)) -> (World, BatchId) {
    let (mut world, batch) = running_job(mins(10), prepare);
    leave(&mut world, mins(72));
    world.wait(mins(71));
    world.halt(FIRST_AGENT);
    (world, batch)
}

#[track_caller]
fn assert_collected(world: &mut World, batch: BatchId) {
    world.finish();
    assert_eq!((world.job(batch).state, world.losses(batch)), (JobState::Succeeded, vec![None]));
    assert_eq!(
        (world.acme.rented().len(), world.release_reason(1)),
        (1, "its results were collected")
    );
}

#[test]
fn a_stopped_machines_result_is_collected_after_a_sleep_or_a_restart_at_its_new_address() {
    for leave in [World::sleep, World::crash] {
        let (mut world, batch) = halted(leave, |_| {});
        assert!(world.time_until_machine(1, Phase::Released) < mins(3));
        assert_eq!(world.machine(1).ssh.as_ref().unwrap().host, "192.0.2.2");
        assert_collected(&mut world, batch);
    }
}

#[test]
fn a_start_whose_answer_is_lost_with_the_coordinator_is_completed() {
    let (mut world, batch) = halted(World::crash, |_| {});
    world.until(|world| world.acme.sim.call_count(Operation::Start) == 1);
    world.crash(secs(30));
    assert_collected(&mut world, batch);
}

/// A budget and a lifetime that each end within the first hour.
const LIMITS: [fn(&mut World); 2] = [
    |world| world.policy.budgets.daily = Some(Money::cents(60)),
    |world| {
        world.policy.limits.max_lifetime = mins(60);
        world.policy.limits.max_lifetime_is_set = true;
    },
];

#[test]
fn a_spent_budget_or_lifetime_deletes_no_result_while_the_provider_is_fenced() {
    for limit in LIMITS {
        for has_stopped_itself in [true, false] {
            let (mut world, batch) = running_job(mins(10), limit);
            world.wait(secs(5));
            world.set_dials_failing(true);
            world.fence("acme");
            world.wait(mins(30));
            if has_stopped_itself {
                world.halt(FIRST_AGENT);
            }
            world.wait(mins(180));
            assert_eq!(world.phase(1), Some(Phase::Ready));
            world.lift_fence("acme");
            world.until(|world| world.machine(1).recovery.is_some());
            assert_collected(&mut world, batch);
        }
    }
}

#[test]
fn a_limit_requeues_the_job_of_a_fenced_machine_that_cannot_be_restarted() {
    let mut world = World::new();
    LIMITS[1](&mut world);
    let batch = world.submit(gpu_job(mins(10)), 1);
    world.until_running(batch);
    world.wait(secs(5));
    world.cut_link(FIRST_AGENT, mins(600));
    world.fence("acme");
    assert!(world.time_until_machine(1, Phase::Releasing) < mins(61));
    world.until_job(batch, JobState::Succeeded);
    world.lift_fence("acme");
    world.finish();
}

/// One launch creates two machines. The one whose agent connects first runs the job, and stops
/// itself with the result before any list has shown both.
#[test]
fn the_result_on_a_stopped_twin_is_collected_whatever_became_of_the_other_machine() {
    let fates: [fn(&World, &str); 3] =
        [|_, _| {}, |world, id| world.acme.sim.halt(id), |world, id| world.acme.sim.lose(id)];
    for (fate, is_recorded_first) in fates.into_iter().flat_map(|it| [(it, true), (it, false)]) {
        let mut world = World::new();
        world.enable_acme_restarts();
        world.acme.sim.inject(Operation::Launch, [Fault::Twin]);
        let batch = world.submit(acme_job(mins(10)), 1);
        world.until_machine(1, Phase::Intended);
        world.acme.sim.inject_until_lifted(&[Operation::List], Fault::Unreachable);
        world.until(|world| world.agents.all.len() == 3);
        let agents = [FIRST_AGENT, FIRST_AGENT + 1];
        let [first, other] = if is_recorded_first { agents } else { [agents[1], agents[0]] };
        world.cut_link(other, mins(1));
        world.until_running(batch);
        world.wait(secs(5));
        world.crash(mins(72));
        world.wait(mins(71));
        world.halt(first);
        let (_, other_machine) = world.agents.all[other].location.clone().unwrap();
        fate(&world, &other_machine);
        world.finish();
        assert_eq!(
            (world.job(batch).state, world.losses(batch)),
            (JobState::Succeeded, vec![None])
        );
    }
}

#[test]
fn a_spent_budget_or_lifetime_deletes_no_result_even_while_the_vendor_cannot_be_read() {
    for limit in LIMITS {
        let (mut world, batch) = halted(World::crash, limit);
        world.acme.sim.inject_until_lifted(&[Operation::List], Fault::Unreachable);
        world.wait(mins(20));
        assert_collected(&mut world, batch);
    }
}

#[test]
fn a_machine_that_is_cut_off_stops_at_its_budget_before_it_is_deleted() {
    let daily = |world: &mut World| world.policy.budgets.daily = Some(Money::cents(30));
    let (mut world, batch) = running_job(mins(10), daily);
    world.wait(secs(5));
    world.set_dials_failing(true);
    let (told_at, budget_deadline) = world.agents.all[FIRST_AGENT].budget_deadline.unwrap();
    world.wait(budget_deadline.end_in - world.since(told_at) + secs(60));
    world.halt(FIRST_AGENT);
    assert_collected(&mut world, batch);
}

#[test]
fn without_stock_the_disk_is_kept_and_billed_and_the_job_runs_nowhere_else() {
    let (mut world, batch) = halted(World::crash, |_| {});
    world.acme.sim.set_stock("a10", 0);
    world.wait(mins(2));
    let before = world.ledger(Some(batch)).total();
    let billed = world.bill();
    world.wait(mins(300));
    assert!(world.machine(1).is_stopped());
    assert_has(world.status_note(1), "a10 is out of stock");
    assert_has(world.status_note(1), "`stado instances release ");
    assert!((world.ledger(Some(batch)).total() - before - 0.05).abs() < 1e-4);
    assert_eq!(world.bill().saturating_sub(billed), Money::cents(5));
    assert!(world.acme.sim.call_count(Operation::Start) < 90);
    assert_collected(&mut world, batch);
    assert!(world.ledger(None).total() >= world.bill().as_dollars());
}

#[test]
fn a_start_that_is_accepted_and_not_carried_out_is_repeated_and_not_billed() {
    let (mut world, batch) = halted(World::crash, |_| {});
    world.acme.sim.set_stock("a10", 0);
    world.tamper = Some(Box::new(|_, answer| match answer {
        Answer::Started(id, _) => Answer::Started(id, Ok(())),
        other => other,
    }));
    world.wait(mins(2));
    let before = world.ledger(None).total();
    world.wait(mins(30));
    assert_has(world.status_note(1), "did not carry it out");
    assert!(world.ledger(None).total() - before < 0.01);
    assert_collected(&mut world, batch);
}

#[test]
fn a_stopped_machine_keeps_its_share_of_the_hourly_budget() {
    let hourly = |world: &mut World| world.policy.budgets.hourly = Some(Money::cents(100));
    let (mut world, _) = halted(World::crash, hourly);
    world.acme.sim.inject_until_lifted(&[Operation::Start], Fault::Unreachable);
    let second = world.submit(acme_job(mins(1)), 1);
    world.wait(mins(10));
    assert_has(world.waiting(second), "budget.hourly");
    world.finish();
}

#[test]
fn an_operator_or_a_cancel_gives_up_a_machine_that_cannot_be_started() {
    let order =
        ReleaseRequest { recorded: vec![MachineId(1)], requeue: true, ..Default::default() };
    for request in [Request::Release(order), Request::Cancel(Target::Batch(BatchId(1)))] {
        let (mut world, _) = halted(World::crash, |_| {});
        world.acme.sim.set_stock("a10", 0);
        world.wait(mins(10));
        world.request(request).unwrap();
        assert!(world.time_until_machine(1, Phase::Released) < mins(1));
        world.finish();
    }
}

#[test]
fn a_start_that_brings_no_agent_costs_one_boot() {
    let (mut world, batch) = halted(World::crash, |_| {});
    world.agents.halted_results.clear();
    world.agents.boot = Boot::WithoutAgent;
    assert!(world.time_until_machine(1, Phase::Releasing) < ACME.boot_timeout + mins(5));
    assert_has(world.release_reason(1), "it was started again, and did not deliver");
    world.finish();
    assert_eq!(world.job(batch).state, JobState::Succeeded);
}

#[test]
fn a_machine_that_cannot_be_reached_is_stopped_tried_three_times_and_collected_after_a_sleep() {
    let (mut world, batch) = running_job(mins(10), |_| {});
    world.wait(secs(5));
    world.set_dials_failing(true);
    world.wait(mins(24 * 60));
    let machine = world.acme.rented().remove(0);
    assert_eq!((machine.is_halted, machine.restarts), (true, 3));
    assert_has(world.status_note(1), "only when the coordinator next starts or wakes");
    // The vendor's periods of disk begin a few seconds before ours.
    assert!(world.ledger(None).total() + 0.001 >= world.bill().as_dollars());
    world.set_dials_failing(false);
    world.sleep(mins(10));
    assert_collected(&mut world, batch);
}

#[test]
fn a_machine_that_fails_to_stop_itself_at_its_budget_is_stopped_for_it() {
    let daily = |world: &mut World| world.policy.budgets.daily = Some(Money::cents(30));
    let (mut world, batch) = running_job(mins(10), daily);
    world.wait(secs(5));
    world.set_dials_failing(true);
    world.until(|world| world.acme.sim.call_count(Operation::Stop) == 1);
    assert_collected(&mut world, batch);
}

#[test]
fn a_machine_that_the_vendor_will_not_stop_is_released() {
    let (mut world, _) = running_job(mins(10), |_| {});
    world.wait(secs(5));
    world.set_dials_failing(true);
    world.acme.sim.inject_until_lifted(&[Operation::Stop], Fault::Unreachable);
    assert!(world.time_until_machine(1, Phase::Releasing) < mins(75));
    assert_eq!(world.release_reason(1), "its agent went silent");
    world.finish();
}

/// The machine cannot be reached, and for half an hour each stop is answered with "not found".
fn stop_not_found() -> (World, BatchId) {
    let (mut world, batch) = running_job(mins(10), |_| {});
    world.wait(secs(5));
    world.set_dials_failing(true);
    world.acme.sim.inject_until_lifted(&[Operation::Stop], Fault::Refuse(ErrorKind::NotFound));
    world.until(|world| world.acme.sim.call_count(Operation::Stop) == 1);
    world.wait(mins(30));
    assert_eq!(world.phase(1), Some(Phase::Ready));
    assert_eq!(world.acme.sim.call_count(Operation::Release), 0);
    (world, batch)
}

#[test]
fn a_stop_answered_with_not_found_is_repeated_and_does_not_cost_the_result() {
    let (mut world, batch) = stop_not_found();
    world.acme.sim.lift_faults();
    world.until(|world| world.machine(1).is_stopped());
    assert_collected(&mut world, batch);
}

#[test]
fn a_machine_whose_stop_is_not_found_is_released_once_the_reaper_finds_it_gone() {
    let (mut world, batch) = stop_not_found();
    world.acme.sim.lose(world.machine(1).vendor_id().unwrap());
    assert!(world.time_until_machine(1, Phase::Releasing) < mins(2));
    assert_has(world.release_reason(1), "instance gone");
    world.finish();
    assert_eq!(world.job(batch).state, JobState::Succeeded);
}

#[test]
fn a_machine_that_reads_as_failed_just_after_its_start_keeps_its_disk() {
    let (mut world, batch) = halted(World::crash, |_| {});
    world.until(|world| world.acme.sim.call_count(Operation::Start) == 1);
    world.tamper = Some(Box::new(|_, mut answer| {
        if let Answer::Listed(Ok(machines)) = &mut answer {
            machines[0].state = MachineState::Failed(Failure::Other("exited".into()));
        }
        answer
    }));
    world.wait(mins(5));
    world.tamper = None;
    assert_collected(&mut world, batch);
}

#[test]
fn a_machine_that_is_stopped_while_we_are_in_touch_or_holds_nothing_is_not_started() {
    let (mut stopped, _) = running_job(mins(30), |_| {});
    stopped.wait(mins(10));
    stopped.acme.sim.stop(stopped.machine(1).vendor_id().unwrap());

    let (mut idle, batch) = running_job(mins(1), |_| {});
    idle.until_job(batch, JobState::Succeeded);
    idle.crash(mins(62));
    idle.wait(mins(61));
    idle.halt(FIRST_AGENT);

    for (mut world, reason) in [(stopped, "instance gone (lifecycle=stopped)"), (idle, "idle")] {
        assert!(world.time_until_machine(1, Phase::Releasing) < mins(2));
        assert_eq!(world.release_reason(1), reason);
        world.finish();
    }
}

#[test]
fn a_spot_machine_counts_as_preempted_unless_its_agent_could_have_stopped_it() {
    for (away, reason) in [(mins(20), "Spot preempted"), (mins(80), "its results were collected")] {
        let mut world = World::new();
        world.change_vendor("bolt", |bolt| bolt.restarts = true);
        let mut spec = gpu_job(mins(10));
        spec.need.spot = true;
        let batch = world.submit(spec, 1);
        world.until_running(batch);
        world.crash(away);
        world.wait(away - mins(1));
        world.bolt.sim.halt(world.machine(1).vendor_id().unwrap());
        world.finish();
        assert_eq!(world.release_reason(1), reason);
    }
}
