//! An operator's release stops the bill, and an operator's login keeps a machine.

use stado_core::Money;
use stado_engine::{Reply, Request};
use stado_model::{BatchId, JobId, JobState, MachineId, Outcome, Phase, ReleaseRequest};

use super::{FIRST_AGENT, assert_has, mid_job};
use crate::world::setup::{acme_job, cpu_job};
use crate::world::{World, mins, secs};

fn release(world: &mut World, order: ReleaseRequest) -> Vec<BatchId> {
    match world.request(Request::Release(order)) {
        Ok(Reply::Releasing { paused, .. }) => paused,
        other => panic!("the release was answered with {other:?}"),
    }
}

fn first_machine() -> ReleaseRequest {
    ReleaseRequest { recorded: vec![MachineId(1)], ..ReleaseRequest::default() }
}

#[test]
fn a_release_checkpoints_and_pauses_the_batches_that_run_there_or_wait_for_it() {
    for order in [first_machine(), ReleaseRequest { all: true, ..ReleaseRequest::default() }] {
        let (mut world, running, _) = mid_job(mins(30));
        world.set_quota(&[("acme", "nvidia-a10", 1)]);
        let queued = world.submit(acme_job(mins(1)), 2);
        let local = world.submit(cpu_job(mins(5)), 6);
        assert_eq!(release(&mut world, order), [running, queued]);
        assert!(world.time_until_machine(1, Phase::Released) < secs(30));

        let (job, attempts) = &world.records.jobs[&JobId { batch: running, index: 0 }];
        assert_eq!(attempts[0].report.as_ref().unwrap().outcome, Outcome::Cancelled);
        assert_eq!((job.state, job.failure_counts.losses), (JobState::Queued, 0));
        world.crash(secs(5));
        world.wait(mins(60));
        assert_eq!((world.acme.rented().len(), world.counts(local).succeeded), (1, 6));
        assert_has(world.waiting(queued), &format!("`stado update {queued} --resume`"));
        world.resume(running);
        world.resume(queued);
        world.finish();
    }
}

#[test]
fn a_release_of_all_pauses_a_batch_that_waits_for_stock() {
    let mut world = World::new();
    world.set_quota(&[("acme", "nvidia-a10", 1)]);
    world.acme.sim.set_stock("a10", 0);
    let batch = world.submit(acme_job(mins(1)), 1);
    world.wait(mins(1));
    world.release_all();
    world.acme.clear_faults();
    world.wait(mins(30));
    assert!(world.acme.rented().is_empty());
    world.resume(batch);
    world.finish();
}

#[test]
fn a_release_waits_for_no_agent_beyond_the_wind_down() {
    let (mut world, batch, _) = mid_job(mins(30));
    world.agents.all[FIRST_AGENT].ignores_stops = true;
    release(&mut world, first_machine());
    assert_eq!(world.time_until_machine(1, Phase::Releasing), world.policy.budgets.wind_down);
    world.resume(batch);
    world.finish();
}

#[test]
fn a_release_that_requeues_lets_the_job_continue_elsewhere() {
    let (mut world, batch, _) = mid_job(mins(30));
    assert_eq!(release(&mut world, ReleaseRequest { requeue: true, ..first_machine() }), []);
    world.finish();
    assert_eq!((world.job(batch).state, world.acme.rented().len()), (JobState::Succeeded, 2));
}

/// Reports a login for `minutes`, or until the machine is ordered released.
fn log_in(world: &mut World, minutes: u64) {
    let start = world.now();
    while world.since(start) < mins(minutes) && world.phase(1) == Some(Phase::Ready) {
        world.send(Request::ReportLogin(MachineId(1)));
        world.wait(secs(8));
    }
}

#[test]
fn a_login_keeps_an_idle_machine_and_the_idle_wait_starts_after_it() {
    let (mut world, _, _) = mid_job(secs(10));
    log_in(&mut world, 10);
    assert!((secs(120)..secs(131)).contains(&world.time_until_machine(1, Phase::Releasing)));
    world.finish();
}

#[test]
fn a_login_keeps_no_machine_past_a_budget() {
    let (mut world, _, _) = mid_job(secs(10));
    let budget = Money::cents(12);
    world.change_policy(|policy| policy.budgets.daily = Some(budget));
    log_in(&mut world, 30);
    assert_has(world.release_reason(1), "budget.daily ($0.12) is spent");
    world.finish();
    assert!(world.bill() <= budget);
}
