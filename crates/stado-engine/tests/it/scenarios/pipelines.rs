//! Stages that are submitted together, and share a budget.

use stado_core::{Metering, Money, Need, Size};
use stado_engine::{Rejection, Reply, Request};
use stado_model::{BatchId, Change, JobSpec, JobState, Phase, Target, Update};

use super::assert_has;
use crate::world::pipelines::Stage;
use crate::world::setup::{acme_job, cpu_job};
use crate::world::{World, mins, secs};

fn without_keeping(spec: JobSpec) -> JobSpec {
    JobSpec { release_when_idle: true, ..spec }
}

#[test]
fn stages_run_in_the_order_of_their_graph_across_restarts() {
    let mut world = World::new();
    let stage = || Stage::new(cpu_job(mins(1)), 2);
    let stages = [stage(), stage().reading(0), stage().after(0), stage().reading(1).after(2)];
    let [start, left, right, end] = world.submit_pipeline(stages, None);
    let expected = "it starts when b2 (s1) has succeeded; it starts when b3 (s2) has succeeded";
    assert_eq!(world.waiting(end), expected);
    let sources = Vec::from_iter(world.records.batches[&end].spec.result_sources());
    assert_eq!(sources, [Target::Batch(left)]);
    for stage in [start, right, left] {
        world.until(|world| world.counts(stage).succeeded == 2);
        world.crash(secs(30));
    }
    world.finish();
    assert_eq!((world.counts(end).succeeded, world.agents.begun.len()), (2, 8));
}

#[test]
fn a_pipeline_is_queued_whole_and_once_or_not_at_all() {
    let mut world = World::new();
    let huge = JobSpec { need: Need::vram(Size::gib(9000)), ..cpu_job(secs(5)) };
    let stages = vec![Stage::new(cpu_job(secs(5)), 1), Stage::new(huge, 1).after(0)];
    let refused = world.pipeline(stages, None);
    assert!(world.request(refused).unwrap_err().to_string().starts_with("stage s1: "));
    assert!(world.records.batches.is_empty());

    let stages = vec![Stage::new(cpu_job(secs(5)), 1), Stage::new(cpu_job(mins(5)), 1).after(0)];
    let request = world.pipeline(stages, None);
    for _ in 0..3 {
        assert_eq!(world.request(request.clone()), Ok(Reply::Submitted(BatchId(1))));
        world.wait(mins(1));
    }
    world.finish();
    assert_eq!(world.records.batches.len(), 2);
}

#[test]
fn what_an_ended_stage_spent_counts_and_any_stage_can_raise_the_budget() {
    let mut world = World::new();
    let stage = || Stage::new(without_keeping(acme_job(mins(50))), 1);
    let stages = [stage(), Stage::new(cpu_job(mins(10)), 1).after(0), stage().after(1)];
    let budget = Money::cents(100);
    let [first, _, last] = world.submit_pipeline(stages, Some(budget));
    world.until_machine(1, Phase::Released);
    world.crash(secs(5));
    world.until_machine(2, Phase::Released);
    assert!(Money::cents(90) < world.bill() && world.bill() <= budget, "{}", world.bill());
    assert_eq!(world.job(last).state, JobState::Queued);
    world.wait(mins(1));
    assert_has(world.waiting(last), "the budget of the pipeline b1 to b3 ($1.00)");
    assert_has(world.waiting(last), "`stado update b1 --budget DOLLARS`");

    let priority = Update { priority: Some(1), ..Update::default() };
    assert_eq!(world.request(Request::Update(first, priority)), Err(Rejection::BatchEnded(first)));
    let raise = Update { budget: Change::Set(Money::cents(200)), ..Update::default() };
    world.request(Request::Update(first, raise.clone())).unwrap();
    world.finish();
    assert_eq!(world.job(last).state, JobState::Succeeded);
    assert_eq!(world.request(Request::Update(first, raise)), Err(Rejection::BatchEnded(first)));
}

#[test]
fn stages_that_start_together_do_not_each_spend_the_whole_budget() {
    let mut world = World::new();
    world.change_vendor("acme", |vendor| vendor.metering = Metering::by(mins(60)));
    let stages = [(); 2].map(|()| Stage::new(acme_job(mins(10)), 1));
    let budget = Money::cents(100);
    let stages = world.submit_pipeline(stages, Some(budget));
    world.finish();
    assert_eq!(stages.map(|stage| world.job(stage).state), [JobState::Succeeded; 2]);
    assert_eq!((world.acme.rented().len(), world.bill()), (1, Money::cents(72)));
}

#[test]
fn the_machine_of_an_ended_pipeline_is_not_kept_past_its_budget() {
    let mut world = World::new();
    world.policy.limits.idle_timeout = mins(600);
    let stages = [Stage::new(acme_job(mins(5)), 1), Stage::new(cpu_job(mins(5)), 1).after(0)];
    let stages = stages.map(|mut stage| {
        stage.spec.provider.get_or_insert("local".to_owned());
        stage
    });
    let budget = Money::cents(50);
    world.submit_pipeline(stages, Some(budget));
    world.finish();
    assert!(Money::cents(40) < world.bill() && world.bill() <= budget, "{}", world.bill());
}

#[test]
fn the_next_stage_takes_the_machine_of_the_last_even_under_rm() {
    let mut world = World::new();
    let stage = || Stage::new(without_keeping(acme_job(mins(1))), 1);
    let stages = [stage(), stage().after(0), stage().reading(1)];
    let [.., last] = world.submit_pipeline(stages, Some(Money::cents(100)));
    world.until_job(last, JobState::Succeeded);
    assert_eq!((world.acme.rented().len(), world.phase(1)), (1, Some(Phase::Releasing)));
    world.finish();
}

#[test]
fn a_machine_is_not_kept_for_a_lookup_that_fails_or_outlasts_the_idle_timeout() {
    for (sources_are_down, idle_timeout, kept_for) in [(true, mins(2), 10), (false, secs(4), 4)] {
        let mut world = World::new();
        world.policy.limits.idle_timeout = idle_timeout;
        world.faults.sources_are_down = sources_are_down;
        let stage = || Stage::new(without_keeping(acme_job(mins(1))), 1);
        let [first, _] = world.submit_pipeline([stage(), stage().reading(0)], None);
        world.until_job(first, JobState::Succeeded);
        assert_eq!(world.time_until_machine(1, Phase::Releasing), secs(kept_for));
        world.finish();
    }
}
