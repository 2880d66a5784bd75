//! A machine counts as released only once its vendor has confirmed that.

use stado_core::gpu_cloud::MachineRef;
use stado_engine::{Rejection, Reply, Request};
use stado_model::{JobSpec, JobState, MachineId, Phase, ReleaseRequest, StrayMachine, Target};
use stado_sim::{Fault, Operation};

use super::{assert_has, mid_job};
use crate::world::setup::{ACCOUNT, KEY, QUOTA, acme_job, gpu_job};
use crate::world::{World, mins, secs};

fn release_first_machine(same_account: bool) -> Request {
    let recorded = vec![MachineId(1)];
    Request::Release(ReleaseRequest {
        recorded,
        same_account,
        requeue: true,
        ..ReleaseRequest::default()
    })
}

#[test]
fn a_warm_machine_takes_the_next_job_and_is_released_once_idle() {
    let (mut world, first, _) = mid_job(mins(1));
    world.until_job(first, JobState::Succeeded);
    world.wait(mins(1));
    let second = world.submit(gpu_job(mins(5)), 1);
    world.until_job(second, JobState::Succeeded);
    assert_eq!(world.time_until_machine(1, Phase::Releasing), world.policy.limits.idle_timeout);
    assert_eq!(world.release_reason(1), "idle");
    world.finish();
    assert_eq!(world.acme.rented().len(), 1);
}

#[test]
fn release_when_idle_keeps_a_machine_for_its_batch_and_no_longer() {
    let mut world = World::new();
    world.acme.sim.set_stock("a10", 1);
    world.acme.sim.set_stock("a100", 0);
    world.acme.sim.set_stock("h200x8", 0);
    let batch = world.submit(JobSpec { release_when_idle: true, ..acme_job(secs(20)) }, 3);
    world.until(|world| world.records.batches[&batch].counts.succeeded == 3);
    assert_eq!(world.phase(1), Some(Phase::Releasing));
    world.finish();
    assert_eq!(world.acme.rented().len(), 1);
}

#[test]
fn a_release_that_is_refused_for_hours_stays_counted_and_is_tried_every_tick() {
    let mut world = World::new();
    world.policy.tick = mins(1);
    let mut spec = acme_job(mins(1));
    spec.need.gpu.as_mut().unwrap().name = Some("a10".parse().unwrap());
    world.acme.sim.inject_until_lifted(&[Operation::Release], Fault::Unreachable);
    world.submit(spec.clone(), QUOTA);
    for machine in 1..=QUOTA {
        world.until_machine(machine, Phase::Releasing);
    }
    let next = world.submit(spec, 1);
    world.wait(mins(120));

    let calls = world.acme.sim.call_count(Operation::Release);
    world.wait(world.policy.tick + secs(5));
    assert!(world.acme.sim.call_count(Operation::Release) > calls);
    assert_eq!(world.phase(1), Some(Phase::Releasing));
    assert_eq!(world.status_note(1), "Acme: release: the connection was refused");
    assert_eq!(world.waiting(next), "acme: no nvidia-a10 quota is left");
    world.finish();
    assert_eq!(world.job(next).state, JobState::Succeeded);
}

#[test]
fn a_release_that_the_vendor_has_accepted_is_not_yet_done() {
    let (mut world, ..) = mid_job(mins(1));
    world.acme.sim.set_release_delay(mins(10));
    world.until_machine(1, Phase::Releasing);
    assert!(world.time_until_machine(1, Phase::Released) >= mins(10));
    world.finish();
}

#[test]
fn not_found_confirms_nothing_while_reads_may_lag_the_launch() {
    let mut world = World::new();
    world.acme.sim.set_read_lag(mins(4));
    let batch = world.submit(JobSpec { release_when_idle: true, ..gpu_job(mins(1)) }, 1);
    world.until_machine(1, Phase::Booting);
    world.request(Request::Cancel(Target::Batch(batch))).unwrap();
    world.wait(mins(3));
    assert_eq!(world.phase(1), Some(Phase::Releasing));
    assert_has(world.status_note(1), "may be lagging");
    world.finish();
}

#[test]
fn a_lagging_not_found_confirms_nothing_however_late_it_arrives() {
    // The answer arrives after a list has shown the machine, or else after the grace.
    for lists_fail in [false, true] {
        let mut world = World::new();
        world.acme.sim.set_read_lag(mins(1));
        let batch = world.submit(JobSpec { release_when_idle: true, ..gpu_job(mins(1)) }, 1);
        world.until_machine(1, Phase::Booting);
        if lists_fail {
            world.acme.sim.inject_until_lifted(&[Operation::List], Fault::Unreachable);
        }
        world.acme.answer_delay = 360..=360;
        world.request(Request::Cancel(Target::Batch(batch))).unwrap();
        world.acme.answer_delay = 1..=1;
        world.until_machine(1, Phase::Released);
        assert!(world.acme.is_clear());
        world.finish();
    }
}

#[test]
fn another_accounts_key_confirms_nothing() {
    let (mut world, batch, _) = mid_job(mins(10));
    world.use_acme_key("a-strangers-key", "theirs");
    world.wait(mins(60));
    assert_eq!(world.losses(batch), [None]);
    assert_eq!(world.phase(1), Some(Phase::Releasing));
    assert_has(world.status_note(1), "--same-account");
    world.use_acme_key(KEY, ACCOUNT);
    world.finish();
}

#[test]
fn a_new_key_that_sees_none_of_our_machines_needs_the_operators_confirmation() {
    let (mut world, batch, id) = mid_job(mins(10));
    world.request(Request::Cancel(Target::Batch(batch))).unwrap();
    world.acme.sim.lose(&id);
    world.use_acme_key("second-key", ACCOUNT);
    world.request(release_first_machine(false)).unwrap();
    world.wait(mins(60));
    assert_eq!(world.phase(1), Some(Phase::Releasing));
    assert_eq!(
        world.request(release_first_machine(true)),
        Ok(Reply::Releasing { machines: vec![MachineId(1)], paused: Vec::new() })
    );
    world.finish();
}

#[test]
fn a_new_key_that_sees_one_of_our_machines_is_trusted_for_the_others() {
    let mut world = World::new();
    let batch = world.submit(acme_job(mins(10)), 2);
    world.until(|world| world.agents.begun.len() == 2);
    world.acme.sim.lose(world.machine(1).vendor_id().unwrap());
    world.acme.sim.revoke_key(KEY);
    world.use_acme_key("second-key", ACCOUNT);
    world.finish();
    assert_eq!(world.records.batches[&batch].counts.succeeded, 2);
}

#[test]
fn a_late_answer_to_the_old_key_does_not_undo_the_operators_confirmation() {
    let (mut world, batch, id) = mid_job(mins(10));
    world.acme.answer_delay = 10..=10;
    let lists = world.acme.sim.call_count(Operation::List);
    world.until(|world| world.acme.sim.call_count(Operation::List) > lists + 1);
    world.acme.sim.lose(&id);
    world.use_acme_key("second-key", ACCOUNT);
    world.request(Request::Cancel(Target::Batch(batch))).unwrap();
    world.request(release_first_machine(true)).unwrap();
    world.finish();
}

#[test]
fn the_fence_blocks_every_call_and_the_machine_stays_on_record() {
    let (mut world, batch, _) = mid_job(mins(5));
    world.fence("acme");
    let calls = world.acme.sim.calls().len();
    let Err(Rejection::Unavailable(reason)) = world.request(release_first_machine(false)) else {
        panic!("a release passed the fence");
    };
    assert!(reason.to_string().starts_with("PROVIDER_DISABLED"), "{reason}");

    let elsewhere = world.submit(gpu_job(mins(10)), 2);
    world.wait(mins(60));
    assert_eq!(world.acme.sim.calls().len(), calls);
    assert_eq!(world.job(batch).state, JobState::Succeeded);
    assert!(
        world
            .records
            .jobs
            .values()
            .filter(|(job, _)| job.id.batch == elsewhere)
            .all(|(job, attempts)| job.state == JobState::Succeeded
                && attempts[0].provider == "bolt")
    );
    assert_eq!(world.phase(1), Some(Phase::Releasing));
    assert_has(world.status_note(1), "PROVIDER_DISABLED");
    world.lift_fence("acme");
    world.finish();
}

#[test]
fn a_watched_name_at_a_fenced_provider_does_not_keep_the_coordinator() {
    let (mut world, ..) = mid_job(mins(1));
    world.until_machine(1, Phase::Released);
    world.fence("acme");
    world.finish();
}

#[test]
fn an_operator_can_release_another_deployments_machine() {
    let mut world = World::new();
    let id = world.acme.foreign.remove(0);
    let provider = "acme".to_owned();
    let name = "theirs".to_owned();
    let strays = vec![StrayMachine { provider, name, reference: MachineRef::new(id) }];
    let order = Request::Release(ReleaseRequest { strays, ..ReleaseRequest::default() });
    assert_eq!(world.request(order.clone()), world.request(order));
    world.finish();
    assert_eq!(world.release_reason(1), "released by an operator");
}

#[test]
fn a_machine_is_released_at_max_lifetime_and_given_no_job_that_it_cannot_finish() {
    let mut world = World::new();
    world.policy.limits.max_lifetime = mins(60);
    world.policy.limits.max_lifetime_is_set = true;
    world.agents.latency = 0..=0;
    let first = world.submit(acme_job(mins(35)), 1);
    world.until_job(first, JobState::Succeeded);
    let fits = world.submit(JobSpec { timeout: Some(mins(20)), ..acme_job(mins(500)) }, 1);
    world.until_running(fits);
    assert_eq!(world.phase(2), None);
    world.until_machine(1, Phase::Releasing);
    assert_eq!(world.since(world.machine(1).intended_at), mins(58));
    assert_eq!(
        world.job(fits).reason.as_deref(),
        Some("the machine reached machines.max_lifetime")
    );
    world.request(Request::Cancel(Target::Batch(fits))).unwrap();
    world.finish();

    let long = world.submit(acme_job(mins(35)), 1);
    world.until_job(long, JobState::Succeeded);
    let machines = world.records.machines.len();
    world.submit(acme_job(mins(1)), 1);
    world.finish();
    assert_eq!(world.records.machines.len(), machines + 1);
}
