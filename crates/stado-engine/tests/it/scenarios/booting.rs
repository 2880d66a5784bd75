//! Failed boots cost a bounded amount, and no secret is stored with their reasons.

use stado_core::gpu_cloud::{Failure, MachineState};
use stado_core::{Error, ErrorKind, Retry};
use stado_engine::{Answer, Call, Event, Request, secrets};
use stado_model::{BatchId, JobState, MachineId, Phase, Target, WorkerId};
use stado_sim::{Fault, Operation};

use super::{FIRST_AGENT, assert_has, mid_job};
use crate::world::agents::Boot;
use crate::world::setup::{ACME, SECRET, acme_job};
use crate::world::{World, mins, secs};

/// Three boots in a row have failed at Acme.
fn paused() -> (World, BatchId) {
    let mut world = World::new();
    world.agents.boot = Boot::WithoutAgent;
    let batch = world.submit(acme_job(mins(1)), 1);
    world.until_machine(3, Phase::Released);
    assert_has(world.waiting(batch), "acme: paused until");
    assert_has(world.waiting(batch), "after 3 failed boots");
    assert_has(world.waiting(batch), "no agent connected within 15m");
    (world, batch)
}

#[test]
fn a_machine_that_misses_its_boot_deadline_is_replaced_and_its_late_agent_gets_no_job() {
    let mut world = World::new();
    world.acme.sim.set_boot_delay(mins(16));
    world.acme.sim.inject_until_lifted(&[Operation::Release], Fault::Unreachable);
    let batch = world.submit(acme_job(mins(1)), 1);
    world.until_machine(1, Phase::Intended);
    assert_eq!(world.time_until_machine(1, Phase::Releasing), ACME.boot_timeout);
    assert_eq!(world.acme.rented().len(), 1);
    world.acme.sim.set_boot_delay(mins(2));
    world.until_job(batch, JobState::Succeeded);
    assert!(!world.agents.all[FIRST_AGENT].alive);
    assert_eq!(world.records.jobs.values().next().unwrap().1[0].machine, world.machine(2).name);
    world.finish();
}

#[test]
fn failed_boots_pause_a_vendor_for_ever_longer_however_many_jobs_wait() {
    let mut world = World::new();
    world.policy.tick = mins(5);
    world.agents.boot = Boot::WithoutAgent;
    let batch = world.submit(acme_job(mins(1)), 500);
    world.wait(mins(20));
    let first_wave = world.acme.rented().len();
    assert_eq!(first_wave, 6);
    world.wait(mins(8 * 60));
    // After pauses of 15, 30, 60 and 120 minutes.
    assert_eq!(world.acme.rented().len() - first_wave, 4);
    world.request(Request::Cancel(Target::Batch(batch))).unwrap();
    world.finish();
}

#[test]
fn a_pause_survives_a_restart_and_ends_with_a_boot_that_works() {
    let (mut world, batch) = paused();
    world.agents.boot = Boot::Normal;
    world.crash(secs(5));
    assert!(world.time_until_machine(4, Phase::Intended) > mins(14));
    world.finish();
    assert_eq!(world.losses(batch), [None]);
    assert_eq!(
        (world.provider("acme").failed_boots.len(), world.provider("acme").error),
        (0, None)
    );
}

#[test]
fn a_change_of_settings_ends_a_pause_at_once() {
    let (mut world, _) = paused();
    world.change_policy(|policy| policy.vendors[0].boot_settings = "mended".to_owned());
    assert!(world.time_until_machine(4, Phase::Intended) < secs(5));
    world.finish();
}

#[test]
fn a_machine_that_cannot_take_its_job_is_a_failed_boot() {
    let mut world = World::new();
    world.agents.boot = Boot::WithoutGpus;
    let batch = world.submit(acme_job(mins(1)), 1);
    world.wait(mins(10));
    assert_has(world.release_reason(1), "failed to boot: it cannot take its job");
    assert_has(world.waiting(batch), "it has no GPU");
    assert_eq!(world.acme.rented().len(), 3);
    world.finish();
    assert_eq!(world.losses(batch), [None]);
}

#[test]
fn an_agent_with_another_key_cannot_displace_one_that_is_connected() {
    let (mut world, batch, _) = mid_job(mins(10));
    world.impersonate(FIRST_AGENT);
    world.until_job(batch, JobState::Succeeded);
    assert!(world.trace.count("HangUp") > 0);
    assert_eq!(world.losses(batch), [None]);
    world.finish();
}

#[test]
fn a_machine_that_returns_with_a_new_key_is_released_and_its_job_requeued() {
    let (mut world, batch, _) = mid_job(mins(10));
    world.agents.all[FIRST_AGENT].key = "made on an empty disk".to_owned();
    world.restart_agent(FIRST_AGENT);
    world.finish();
    assert_eq!(world.losses(batch), [Some("the machine came back without its disk"), None]);
}

#[test]
fn a_boot_log_is_kept_without_the_token() {
    let mut world = World::new();
    world.submit(acme_job(mins(1)), 1);
    world.until_machine(1, Phase::Booting);
    let machine = MachineId(1);
    let log = format!(
        "{}curl -H {}: no route",
        "x".repeat(5000),
        secrets::token(SECRET, WorkerId::Machine(machine))
    );
    world.deliver(Event::BootFailed { worker: WorkerId::Machine(machine), log });
    world.until_machine(1, Phase::Releasing);
    assert!(world.release_reason(1).ends_with("xxcurl -H m1.[redacted]: no route"));
    assert!(world.release_reason(1).len() < 1200);
    world.finish();
}

#[test]
fn a_token_that_a_vendor_quotes_back_is_in_no_stored_reason() {
    type Quote = fn(&Call, Answer, &str) -> Answer;
    fn refusal(call: &Call, words: &str) -> Answer {
        let error = Error::new(&ACME, ErrorKind::Unexpected, words);
        call.failed(error.with_retry(Retry::OutcomeUnknown))
    }
    let quotes: [Quote; 5] = [
        |call, answer, words| match call {
            Call::Launch { .. } => refusal(call, words),
            _ => answer,
        },
        |call, answer, words| match call {
            Call::Release(..) => refusal(call, words),
            _ => answer,
        },
        |call, answer, words| match call {
            Call::List => refusal(call, words),
            _ => answer,
        },
        |call, answer, words| match call {
            Call::List => Answer::Listed(Ok(Vec::new())),
            Call::Get(..) => refusal(call, words),
            _ => answer,
        },
        |_, mut answer, words| {
            if let Answer::Listed(Ok(machines)) = &mut answer {
                let failed = MachineState::Failed(Failure::Other(words.to_owned()));
                for machine in machines.iter_mut() {
                    machine.state = failed.clone();
                }
            }
            answer
        },
    ];
    let token = secrets::token(SECRET, WorkerId::Machine(MachineId(1)));
    for quote in quotes {
        let mut world = World::new();
        world.agents.boot = Boot::WithoutAgent;
        world.submit(acme_job(mins(1)), 1);
        world.until_machine(1, Phase::Intended);
        let words = format!("bad user_data: Bearer {token}");
        world.tamper = Some(Box::new(move |call, answer| quote(call, answer, &words)));
        let stored = |world: &World| format!("{:?}", world.runtime.block_on(world.store.live()));
        world.until(|world| stored(world).contains("bad user_data"));
        assert!(!stored(&world).contains(&token), "{}", stored(&world));
        world.finish();
    }
}

#[test]
fn an_offer_that_proves_too_small_is_not_rented_again_for_that_job_and_pauses_nothing() {
    let mut world = World::new();
    let mut large = acme_job(mins(1));
    large.need.memory = stado_core::Size::gib(128);
    let batch = world.submit(large, 1);
    world.wait(mins(120));
    assert_eq!(world.acme.rented().len(), ACME.offers.len());
    assert_has(world.waiting(batch), "acme: a10 was rented, but it cannot take its job");

    let small = world.submit(acme_job(mins(1)), 1);
    world.until_job(small, JobState::Succeeded);
    assert_eq!(world.acme.rented().last().unwrap().offer.instance_type, "a10");
    world.request(Request::Cancel(Target::Batch(batch))).unwrap();
    world.finish();
}

#[test]
fn stock_outs_that_take_minutes_to_show_still_reach_the_last_rung() {
    let mut world = World::new();
    world.acme.sim.set_boot_delay(mins(10));
    world.acme.sim.inject(Operation::Launch, [Fault::LateStockOut]);
    world.acme.sim.inject(Operation::Launch, [Fault::LateStockOut]);
    let batch = world.submit(acme_job(mins(1)), 1);
    world.until_job(batch, JobState::Succeeded);
    world.finish();
    let rented = world.acme.rented().into_iter().map(|machine| machine.offer.instance_type);
    assert_eq!(Vec::from_iter(rented), ["a10", "a100", "h200x8"]);
}
