//! Jobs that were submitted with a token.

use stado_core::Money;
use stado_engine::{Request, TokenChange};
use stado_model::{JobSpec, JobState, Role};

use super::assert_has;
use crate::world::setup::{acme_job, cpu_job};
use crate::world::{World, mins, secs};

fn of(user: &str, spec: JobSpec) -> stado_model::BatchSpec {
    stado_model::BatchSpec { user: Some(user.to_owned()), ..spec.into() }
}

impl World {
    fn change_token(&mut self, name: &str, order: TokenChange) {
        self.request(Request::Token { name: name.to_owned(), order }).unwrap();
    }
}

#[test]
fn a_daily_budget_spans_a_users_batches_a_crash_and_a_new_token_and_limits_nobody_else() {
    let mut world = World::new();
    let create = |digest: &str| TokenChange::Create {
        role: Role::Submit,
        daily_budget: Some(Money::cents(150)),
        token_digest: digest.to_owned(),
    };
    world.change_token("ana", create("first"));
    let batches = [(); 3].map(|()| world.submit(of("ana", acme_job(mins(600))), 1));
    world.until_running(batches[0]);
    world.change_token("ana", TokenChange::Revoke);
    world.until(|world| world.records.machines.values().all(|machine| !machine.is_unreleased()));
    world.crash(secs(5));
    world.change_token("ana", create("second"));
    world.wait(mins(60));
    let spent = world.bill();
    assert!(Money::cents(130) < spent && spent <= Money::cents(150), "{spent}");
    assert_has(world.waiting(batches[2]), "the daily budget of ana ($1.50)");

    let others = world.submit(of("bo", acme_job(mins(200))), 1);
    world.until_job(others, JobState::Succeeded);
    assert_eq!(batches.map(|batch| world.counts(batch).queued), [1; 3]);
    world.change_token("ana", TokenChange::Budget(None));
    world.until_running(batches[0]);
    for batch in batches {
        world.request(Request::Cancel(stado_model::Target::Batch(batch))).unwrap();
    }
    world.finish();
}

#[test]
fn a_warm_machine_serves_only_the_user_that_it_was_rented_for() {
    let mut world = World::new();
    world.set_quota(&[("acme", "nvidia-a10", 3)]);
    world.change_policy(|policy| policy.limits.idle_timeout = mins(30));
    let job = || acme_job(mins(1));
    for (spec, machines) in
        [(of("ana", job()), 1), (of("ana", job()), 1), (of("bo", job()), 2), (job().into(), 3)]
    {
        let batch = world.submit(spec, 1);
        world.until_job(batch, JobState::Succeeded);
        assert_eq!(world.acme.rented().len(), machines);
    }
    assert_eq!([1, 2, 3].map(|it| world.machine(it).user()), [Some("ana"), Some("bo"), None]);
    world.finish();
}

#[test]
fn a_users_job_is_rented_for_although_this_host_is_free() {
    let mut world = World::new();
    let submission = world.submission(of("ana", cpu_job(secs(1))), 1);
    assert_has(
        &world.request(submission).unwrap_err().to_string(),
        "could read the coordinator's vault",
    );

    let mut cpu = stado_core::Offer::cpu("cpu");
    cpu.cpus = Some(8);
    world.change_vendor("acme", |acme| acme.offers.push(cpu));
    world.set_quota(&[("acme", "cpu", 1)]);
    let batch = world.submit(of("ana", cpu_job(secs(1))), 1);
    world.until_job(batch, JobState::Succeeded);
    assert_eq!(world.acme.rented_types(), ["cpu"]);
    world.finish();
}
