//! Batches that wait for other batches and jobs, and for the lookup of their sources.

use stado_engine::{Effect, Rejection, Reply, Request};
use stado_model::{BatchId, BatchSpec, JobId, JobSpec, JobState, Phase, Target, WaitKind};

use super::assert_has;
use crate::world::pipelines::{DATA_SIZE, LOOKUP_TIME, MISSING_VOLUME, SOURCES_DOWN};
use crate::world::setup::{acme_job, cpu_job, failing_job, slowing_job, with_source};
use crate::world::{Crash, World, mins, secs};

fn after(batch: BatchId, spec: JobSpec) -> JobSpec {
    JobSpec { after: vec![Target::Batch(batch)], ..spec }
}

fn after_any(batch: BatchId, spec: JobSpec) -> JobSpec {
    JobSpec { after_any: vec![Target::Batch(batch)], ..spec }
}

fn reading(source: &str, spec: JobSpec) -> BatchSpec {
    BatchSpec { needs_lookup: true, ..with_source(source, spec).into() }
}

impl World {
    fn wait_kinds(&self, batch: BatchId) -> Vec<WaitKind> {
        self.records.batches[&batch].state.waits.iter().map(|wait| wait.kind).collect()
    }
}

#[test]
fn a_waiting_batch_rents_nothing_says_why_and_does_not_time_out() {
    let mut world = World::new();
    let first = world.submit(cpu_job(mins(30)), 1);
    let impatient = JobSpec { queue_timeout: Some(mins(5)), ..acme_job(mins(1)) };
    let second = world.submit(after(first, impatient), 2);
    world.wait(mins(20));
    assert_eq!(world.waiting(second), "it starts when b1 has succeeded");
    assert_eq!(world.wait_kinds(second), [WaitKind::Dependency]);
    assert!(world.records.machines.is_empty());
    world.until_job(first, JobState::Succeeded);
    assert!(!world.waiting(second).contains("b1"), "{}", world.waiting(second));
    world.finish();
    assert_eq!(world.counts(second).succeeded, 2);
}

#[test]
fn a_failure_cancels_the_whole_chain_with_reasons_and_starts_what_waits_for_any_end() {
    let mut world = World::new();
    let failing = world.submit(failing_job(9), 1);
    let second = world.submit(after(failing, acme_job(mins(1))), 3);
    let third = world.submit(after(second, acme_job(mins(1))), 1);
    let cleanup = world.submit(after_any(third, cpu_job(mins(1))), 1);
    world.until_job(failing, JobState::Failed);
    let reason = |batch| world.job(batch).reason.as_deref();
    assert_eq!(reason(second), Some("it needs b1 to succeed, and that failed"));
    assert_eq!(reason(third), Some("it needs b2 to succeed, and that was cancelled"));
    assert_eq!((world.counts(second).cancelled, world.waiting(second)), (3, ""));
    world.finish();
    assert_eq!(world.job(cleanup).state, JobState::Succeeded);
    assert!(world.records.machines.is_empty());
}

#[test]
fn a_batch_can_wait_for_one_job_of_a_sweep() {
    let mut world = World::new();
    let sweep = world.submit(slowing_job(1, mins(30)), 40);
    let job = |index| Target::Job(JobId { batch: sweep, index });
    let [ended, running, queued] = [0, 1, 39]
        .map(|index| world.submit(JobSpec { after: vec![job(index)], ..acme_job(secs(5)) }, 1));
    let whole = world.submit(after(sweep, acme_job(secs(5))), 1);
    world.until_job(ended, JobState::Succeeded);
    assert_eq!(world.waiting(running), "it starts when b1.1 has succeeded");

    world.request(Request::Cancel(job(39))).unwrap();
    assert_eq!(world.job(queued).state, JobState::Cancelled);
    assert_has(world.job(whole).reason.as_deref().unwrap(), "a job of that batch was cancelled");
    world.until_job(running, JobState::Succeeded);
    world.request(Request::Cancel(Target::Batch(sweep))).unwrap();
    world.finish();
}

#[test]
fn a_prerequisite_that_ended_before_the_last_restart_still_counts() {
    let mut world = World::new();
    let good = world.submit(cpu_job(secs(5)), 2);
    let bad = world.submit(failing_job(9), 1);
    world.until(World::is_idle);
    world.crash(mins(60));
    let starts = world.submit(after_any(bad, after(good, cpu_job(secs(5)))), 1);
    assert!(!world.records.batches[&starts].is_held());
    let cancelled = world.submit(after(bad, cpu_job(secs(5))), 1);
    assert_eq!(world.job(cancelled).state, JobState::Cancelled);
    world.finish();
    assert_eq!(world.job(starts).state, JobState::Succeeded);
}

#[test]
fn a_prerequisite_that_ends_in_the_step_of_the_submit_is_not_missed() {
    for is_cancel_first in [true, false] {
        let mut world = World::new();
        let first = world.submit(acme_job(mins(30)), 1);
        let submit = world.submission(after_any(first, cpu_job(secs(5))), 1);
        let mut requests = [submit, Request::Cancel(Target::Batch(first))];
        requests.rotate_left(is_cancel_first.into());
        let [one, other] = requests.map(|request| world.send(request));
        world.until(|world| world.is_answered(one) && world.is_answered(other));
        assert_eq!(world.job(BatchId(2)).state, JobState::Running);
        world.finish();
    }
}

#[test]
fn a_batch_whose_prerequisite_times_out_starts_without_waiting_for_a_tick() {
    let mut world = World::new();
    world.set_quota(&[]);
    let first = world.submit(JobSpec { queue_timeout: Some(secs(61)), ..acme_job(mins(1)) }, 1);
    let second = world.submit(after_any(first, cpu_job(mins(1))), 1);
    world.until_job(first, JobState::Cancelled);
    world.wait(std::time::Duration::from_millis(2));
    assert_eq!(world.job(second).state, JobState::Running);
    world.finish();
}

#[test]
fn a_batch_cannot_wait_for_itself_or_a_later_one() {
    let mut world = World::new();
    let submit = world.submission(after(BatchId(1), cpu_job(secs(5))), 1);
    assert_eq!(world.request(submit), Err(Rejection::UnknownBatch(BatchId(1))));
    assert!(world.records.batches.is_empty());
}

#[test]
fn sources_are_looked_up_once_the_prerequisites_are_met_and_the_disk_is_ordered_for_them() {
    let mut world = World::new();
    let first = world.submit(cpu_job(mins(5)), 1);
    let second = world.submit(reading("results:b1", acme_job(mins(1))), 1);
    world.until_job(first, JobState::Succeeded);
    assert_eq!(world.wait_kinds(second), [WaitKind::Lookup]);
    world.until_machine(1, Phase::Intended);
    assert_eq!(world.machine(1).rental.as_ref().unwrap().need.data, DATA_SIZE);
    world.crash(secs(5));
    world.finish();
    assert_eq!(world.job(second).state, JobState::Succeeded);
    assert_eq!(world.trace.count("<- look up b2"), 1, "a committed lookup is not repeated");
}

#[test]
fn a_lookup_that_was_not_committed_is_repeated_after_a_restart() {
    let mut world = World::new();
    let first = world.submit(cpu_job(mins(1)), 1);
    let second = world.submit(reading("results:b1", cpu_job(mins(1))), 1);
    world.crash_before = Some(|effect| matches!(effect, Effect::LookUp(..)));
    world.until_job(first, JobState::Succeeded);
    world.until(|world| world.trace.count("<- look up b2") == 2);
    world.wait(LOOKUP_TIME - secs(1));
    world.crash_at = Some((Crash::BeforeCommit, 0));
    world.until_job(second, JobState::Succeeded);
    assert_eq!(world.trace.count("<- look up b2"), 3);
    world.finish();
}

#[test]
fn a_lookup_that_may_pass_is_retried_with_its_cause_shown() {
    let mut world = World::new();
    world.faults.sources_are_down = true;
    let batch = world.submit(reading("volume:a", acme_job(mins(1))), 1);
    let impatient = JobSpec { queue_timeout: Some(mins(5)), ..acme_job(mins(1)) };
    let impatient = world.submit(reading("volume:a", impatient), 1);
    world.wait(mins(30));
    assert_has(world.waiting(batch), SOURCES_DOWN);
    assert!((20..40).contains(&world.trace.count("<- look up b1")), "retries must slow down");
    assert!(world.records.batches[&impatient].state.has_given_up);
    assert_has(world.waiting(impatient), SOURCES_DOWN);
    world.finish();
    assert_eq!(world.job(batch).state, JobState::Succeeded);
}

#[test]
fn a_refused_lookup_cancels_the_batch_and_its_dependants_and_rents_nothing() {
    let mut world = World::new();
    let batch = world.submit(reading(MISSING_VOLUME, acme_job(mins(1))), 2);
    let dependant = world.submit(after(batch, acme_job(mins(1))), 1);
    world.finish();
    let reason = world.job(batch).reason.as_deref();
    assert_eq!(reason, Some("its data cannot be used: there is no volume:missing"));
    assert_eq!(world.job(dependant).state, JobState::Cancelled);
    assert!(world.records.machines.is_empty());
}

#[test]
fn a_batch_that_is_cancelled_during_its_lookup_stays_cancelled() {
    let mut world = World::new();
    let batch = world.submit(reading("volume:a", acme_job(mins(1))), 1);
    world.request(Request::Cancel(Target::Batch(batch))).unwrap();
    world.wait(LOOKUP_TIME * 2);
    world.finish();
    assert_eq!(world.job(batch).state, JobState::Cancelled);
    assert!(world.records.machines.is_empty());
}

#[test]
fn releasing_everything_also_pauses_the_batches_that_wait() {
    let mut world = World::new();
    let first = world.submit(JobSpec { provider: Some("local".into()), ..cpu_job(mins(5)) }, 1);
    let second = world.submit(after(first, acme_job(mins(1))), 1);
    let release = world.release_all();
    assert_eq!(
        world.reply_to(release),
        Ok(Reply::Releasing { machines: vec![], paused: vec![second] })
    );
    assert_has(world.waiting(second), "it starts when b1 has succeeded; it is paused");
    world.wait(mins(30));
    assert!(world.records.machines.is_empty());
    world.resume(second);
    world.finish();
}

#[test]
fn of_equal_machines_the_one_that_has_the_data_is_preferred() {
    let mut world = World::new();
    world.policy.limits.idle_timeout = mins(30);
    let cold = world.submit(acme_job(mins(5)), 1);
    world.until_running(cold);
    let warm = world.submit(reading("volume:a", acme_job(mins(5))), 1);
    world.until_job(warm, JobState::Succeeded);
    let machine_of = |world: &World, batch| {
        world.records.jobs[&JobId { batch, index: 0 }].1[0].worker.machine().unwrap().0
    };
    assert_eq!([cold, warm].map(|batch| machine_of(&world, batch)), [1, 2]);

    let readers = [("volume:a", 2), ("results:b2", 2), ("results:b1.0", 1), ("volume:b", 1)];
    for (source, machine) in readers {
        let batch = world.submit(reading(source, acme_job(secs(5))), 1);
        world.until_job(batch, JobState::Succeeded);
        assert_eq!(machine_of(&world, batch), machine, "{source}");
    }
    world.finish();
}
