//! Each job has one accepted result, and whatever is acknowledged is durable.

use stado_engine::{AttemptEvent, Effect, Event, Order, Reply, Request};
use stado_model::{AttemptId, Batch, JobId, JobState, Outcome, Phase, Target};
use stado_sim::{Fault, Operation};

use super::{FIRST_AGENT, mid_job};
use crate::world::agents::{THIS_HOST, report};
use crate::world::setup::{acme_job, cpu_job};
use crate::world::{World, mins, secs};

#[test]
fn a_job_that_this_host_can_run_rents_nothing() {
    let mut world = World::new();
    let batch = world.submit(cpu_job(secs(10)), 5);
    assert_eq!(world.records.batches[&batch].counts.running, 2);
    assert_eq!(world.waiting(batch), "local: no CPU is free");
    world.finish();
    world.wait(secs(1));
    assert_eq!(world.records.batches[&batch].counts.succeeded, 5);
    assert!(world.records.machines.is_empty());
    let agent = &world.agents.all[THIS_HOST];
    assert!(agent.held.is_empty() && agent.batches.is_empty());
}

#[test]
fn a_result_of_an_older_attempt_is_refused() {
    let mut world = World::new();
    let batch = world.submit(cpu_job(mins(2)), 1);
    world.until_running(batch);
    world.cut_link(THIS_HOST, mins(10));
    world.until(|world| world.agents.begun.len() == 2);

    let link = world.agents.all[THIS_HOST].link.unwrap();
    let attempt = world.agents.begun[0];
    world.deliver(Event::Attempt(
        link,
        attempt,
        AttemptEvent::Finished(report(attempt, Outcome::Exited(3))),
    ));
    world.finish();
    assert_eq!(world.losses(batch), [Some("its host's agent went silent"), None]);
    assert_eq!(world.job(batch).exit_code, Some(0));
}

#[test]
fn an_agent_cannot_finish_anothers_job() {
    let (mut world, batch, _) = mid_job(mins(5));
    let link = world.agents.all[THIS_HOST].link.unwrap();
    let attempt = AttemptId { job: JobId { batch, index: 0 }, number: 1 };
    world.deliver(Event::Attempt(
        link,
        attempt,
        AttemptEvent::Finished(report(attempt, Outcome::Exited(3))),
    ));
    world.finish();
    assert_eq!(world.job(batch).exit_code, Some(0));
}

#[test]
fn a_silent_machine_is_ordered_released_before_its_job_runs_elsewhere() {
    let (mut world, batch, _) = mid_job(mins(20));
    world.acme.sim.inject_until_lifted(&[Operation::Release], Fault::Unreachable);
    world.cut_link(FIRST_AGENT, mins(21));
    assert!(world.time_until_machine(1, Phase::Releasing) >= world.policy.limits.agent_timeout);
    world.until(|world| !world.agents.all[FIRST_AGENT].alive);
    assert_eq!(world.job(batch).state, JobState::Running);
    world.finish();
    assert_eq!(world.losses(batch), [Some("its agent went silent"), None]);
}

#[test]
fn a_crash_in_mid_job_neither_loses_nor_repeats_it() {
    for down in [secs(5), mins(300)] {
        let (mut world, rented, _) = mid_job(mins(3));
        let local = world.submit(cpu_job(mins(3)), 1);
        world.until_running(local);
        world.crash(down);
        world.finish();
        assert_eq!(world.agents.begun.len(), 2);
        assert_eq!([rented, local].map(|batch| world.job(batch).state), [JobState::Succeeded; 2]);
    }
}

#[test]
fn a_start_that_is_lost_in_a_crash_is_sent_again_as_the_same_attempt() {
    let mut world = World::new();
    world.crash_before = Some(|effect| matches!(effect, Effect::Send(_, Order::Start { .. })));
    let batch = world.submit(acme_job(mins(1)), 1);
    world.until_job(batch, JobState::Succeeded);
    assert_eq!(world.trace.count("starts b1.0.1"), 2);
    assert_eq!(world.losses(batch), [None]);
    world.finish();
}

#[test]
fn an_acknowledged_submit_cancel_and_result_survive_a_crash() {
    let mut world = World::new();
    let batch = world.submit(cpu_job(mins(1)), 4);
    world.crash(secs(5));
    for index in [0, 3] {
        world.request(Request::Cancel(Target::Job(JobId { batch, index }))).unwrap();
        world.crash(secs(5));
    }
    world.crash_before = Some(|effect| matches!(effect, Effect::Send(_, Order::AckResult(_))));
    world.until(|world| world.crash_before.is_none());
    world.finish();
    let jobs = world.records.jobs.values().map(|(job, _)| (job.state.as_str(), job.attempts));
    let expected = [("cancelled", 1), ("succeeded", 1), ("succeeded", 1), ("cancelled", 0)];
    assert_eq!(Vec::from_iter(jobs), expected);
}

#[test]
fn a_submit_that_is_sent_again_before_its_answer_queues_one_batch() {
    let mut world = World::new();
    world.until(World::is_up);
    let submission = world.submission(cpu_job(mins(1)), 1);
    let sent = [world.send(submission.clone()), world.send(submission)];
    let [first, second] = sent.map(|request| world.reply_to(request));
    assert!(matches!(first, Ok(Reply::Submitted(_))) && first == second, "{first:?} {second:?}");
    world.finish();
    assert_eq!(world.agents.begun.len(), 1);
}

#[test]
fn a_job_cancelled_while_its_agent_is_away_does_not_hold_the_machine() {
    let (mut world, batch, _) = mid_job(mins(600));
    world.acme.sim.inject_until_lifted(&[Operation::List], Fault::Unreachable);
    world.cut_link(FIRST_AGENT, mins(600));
    world.request(Request::Cancel(Target::Batch(batch))).unwrap();
    assert!(world.time_until_machine(1, Phase::Released) < mins(4));
    assert_eq!(world.job(batch).state, JobState::Cancelled);
    world.finish();
}

#[test]
fn a_job_that_keeps_losing_its_machine_fails_in_the_end() {
    let mut world = World::new();
    let batch = world.submit(acme_job(mins(10)), 1);
    for attempt in 1..=5 {
        world.until(|world| world.agents.begun.len() == attempt);
        world.acme.sim.stop(&world.acme.rented().pop().unwrap().id);
    }
    world.finish();
    let reason = "lost its machine 5 times; last: instance gone (lifecycle=stopped)";
    assert_eq!(world.job(batch).reason.as_deref(), Some(reason));
    assert_eq!((world.job(batch).state, world.acme.rented().len()), (JobState::Failed, 5));
}

#[test]
fn a_job_that_died_with_its_agent_runs_again_on_the_same_machine() {
    let (mut world, batch, _) = mid_job(mins(10));
    world.restart_agent(FIRST_AGENT);
    world.finish();
    assert_eq!(world.losses(batch), [Some("its agent restarted"), None]);
    assert_eq!(world.acme.rented().len(), 1);
}

#[test]
fn a_million_jobs_are_submitted_and_cancelled_with_rows_only_for_those_that_began() {
    let mut world = World::new();
    let batch = world.submit(cpu_job(mins(10)), 1_000_000);
    world.until_running(batch);
    world.request(Request::Cancel(Target::Batch(batch))).unwrap();
    world.finish();
    assert_eq!(world.records.batches[&batch].counts.cancelled, 1_000_000);

    // Read as part of a batch that is not cancelled, a job without a row shows as queued.
    let batch = Batch { cancelled: false, ..world.records.batches[&batch].clone() };
    let jobs = world.runtime.block_on(world.store.jobs(&batch, batch.range.indexes())).unwrap();
    assert_eq!(jobs.iter().filter(|(job, _)| job.state != JobState::Queued).count(), 2);
}

#[test]
fn an_agent_that_ignores_a_cancel_does_not_keep_its_machine_by_reconnecting() {
    let (mut world, batch, _) = mid_job(mins(6000));
    world.agents.all[FIRST_AGENT].ignores_stops = true;
    world.request(Request::Cancel(Target::Batch(batch))).unwrap();
    world.after(mins(40), |world| world.cut_link(FIRST_AGENT, secs(1)));
    let waited = world.time_until_machine(1, Phase::Releasing);
    assert_eq!((waited, world.job(batch).state), (mins(60), JobState::Cancelled));
    world.finish();
}

#[test]
fn an_agent_that_claims_more_gpus_than_were_rented_is_given_no_more_jobs() {
    let (mut world, _, _) = mid_job(mins(20));
    let gpus = &mut world.agents.all[FIRST_AGENT].capacity.gpus;
    *gpus = Vec::from_iter((0..8).map(|index| stado_model::Device { index, ..gpus[0].clone() }));
    world.cut_link(FIRST_AGENT, secs(1));
    world.wait(mins(1));
    let others = world.submit(acme_job(mins(5)), 4);
    world.until_running(others);
    assert_eq!(world.agents.all[FIRST_AGENT].held.len(), 1);
    world.finish();
}
