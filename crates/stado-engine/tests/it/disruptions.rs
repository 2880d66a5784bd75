//! The disruptions that a seeded run chooses from.

use std::time::Duration;

use stado_core::{ErrorKind, Money};
use stado_engine::{Effect, Request};
use stado_model::{JobId, JobSpec, Target};
use stado_sim::{Fault, Operation, Vendor};

use crate::world::faults::Condition;
use crate::world::setup::{
    ACCOUNT, KEY, WRONG_SETUP, acme_job, cpu_job, slowing_job, with_secret, with_setup,
};
use crate::world::{Crash, World, mins, secs};

pub const OTHER_ACCOUNTS_KEY: &str = "strangers-key";

pub struct Disruption {
    /// Text that is in the trace only if the disruption took effect.
    pub evidence: &'static str,
    pub cause: fn(&mut World),
}

pub const DISRUPTIONS: &[Disruption] = &[
    Disruption { evidence: "is cancelled", cause: cancel },
    Disruption { evidence: "the type is out of stock", cause: |w| launch(w, NO_STOCK) },
    Disruption { evidence: "as it said after launch", cause: |w| launch(w, Fault::LateStockOut) },
    Disruption {
        evidence: "launch: the connection dropped",
        cause: |w| launch(w, Fault::LoseAnswer),
    },
    Disruption { evidence: "launch: internal error", cause: |w| launch(w, Fault::FailAfterEffect) },
    Disruption { evidence: "it did not appear", cause: |w| launch(w, SERVER_ERROR) },
    Disruption { evidence: "a twin of another machine", cause: |w| launch(w, Fault::Twin) },
    Disruption {
        evidence: "boot: instance gone (lifecycle=not-found)",
        cause: |w| launch(w, Fault::Phantom),
    },
    Disruption { evidence: "list leaves out a machine", cause: lag_reads },
    Disruption {
        evidence: "list: the connection was refused",
        cause: |w| outage(w, Operation::ALL),
    },
    Disruption { evidence: "release: the connection was refused", cause: |w| outage(w, RELEASES) },
    Disruption { evidence: "is queued instance gone", cause: |w| hit_a_machine(w, Vendor::lose) },
    Disruption { evidence: "(lifecycle=stopped)", cause: |w| hit_a_machine(w, Vendor::stop) },
    Disruption { evidence: "preempted", cause: |w| hit_a_machine(w, Vendor::preempt) },
    Disruption {
        evidence: " migrating",
        cause: |w| hit_a_machine(w, |v, id| v.set_word(id, Some("migrating"))),
    },
    Disruption { evidence: "is releasing an orphan", cause: plant_orphan },
    Disruption { evidence: "is cut off in mid-job", cause: cut_link },
    Disruption { evidence: "is queued its agent went silent", cause: cut_off_for_long },
    Disruption { evidence: "its agent restarted", cause: restart_agent },
    Disruption { evidence: "no SSH connection", cause: fail_dials },
    Disruption { evidence: "is fenced", cause: fence },
    Disruption { evidence: "the coordinator crashes", cause: crash },
    Disruption { evidence: "the effects of that commit are lost", cause: crash_after_a_commit },
    Disruption { evidence: "host sleeps", cause: sleep },
    Disruption { evidence: "the events of that step are lost", cause: crash_before_a_commit },
    Disruption { evidence: "the answer to that call is lost", cause: crash_after_a_call },
    Disruption { evidence: "too many requests", cause: rate_limit },
    Disruption { evidence: "release: the key", cause: refuse_releases },
    Disruption { evidence: "release: the connection dropped", cause: lose_releases_answer },
    Disruption { evidence: "list is partial", cause: list_partly },
    Disruption { evidence: "with another account's key", cause: swap_key },
    Disruption { evidence: "is spent", cause: tighten_budget },
    Disruption { evidence: "clock is set forward", cause: |w| w.set_clock_forward(mins(10)) },
    Disruption { evidence: "clock is set back", cause: |w| w.set_clock_back(mins(10)) },
    Disruption { evidence: "HandedBack", cause: slow_down_a_sweep },
    Disruption {
        evidence: "is queued setup failed",
        cause: |w| break_agents(w, Condition::FailsOneSetup),
    },
    Disruption {
        evidence: "kept failing on it",
        cause: |w| break_agents(w, Condition::FailsEverySetup),
    },
    Disruption {
        evidence: "is queued disk full",
        cause: |w| break_agents(w, Condition::BreaksEveryJob),
    },
    Disruption {
        evidence: "is failed setup failed",
        cause: |w| submit(w, |it| with_setup(WRONG_SETUP, it)),
    },
    Disruption { evidence: "SecretStore is probed", cause: take_secrets_down },
    Disruption { evidence: "read-only file system", cause: take_store_down },
    Disruption { evidence: "its results were collected", cause: stay_away_until_machines_halt },
    Disruption { evidence: "is releasing released by an operator", cause: release_everything },
    Disruption { evidence: "the profile no longer loads", cause: |w| overwrite_profile(w, "") },
    Disruption { evidence: "`{}`, and retains [\"", cause: |w| overwrite_profile(w, "{}") },
    Disruption {
        evidence: "]}`, and retains [\"acme\"]",
        cause: |w| overwrite_profile(w, r#"{"providers": ["local", "bolt"]}"#),
    },
    Disruption { evidence: "halts machine", cause: block_ssh_past_the_limit },
    Disruption { evidence: "its agent was shut down", cause: reboot },
];

const NO_STOCK: Fault = Fault::Refuse(ErrorKind::NoCapacity);
const SERVER_ERROR: Fault = Fault::Refuse(ErrorKind::Unexpected);
const RELEASES: &[Operation] = &[Operation::Release];

fn cancel(world: &mut World) {
    let Some(&JobId { batch, index }) = world.rng.choice(world.records.jobs.keys()) else { return };
    let target =
        if world.rng.bool() { Target::Batch(batch) } else { Target::Job(JobId { batch, index }) };
    world.send(Request::Cancel(target));
}

fn slow_down_a_sweep(world: &mut World) {
    let submission = world.submission(slowing_job(10, secs(20)), 20);
    world.send(submission);
}

fn submit(world: &mut World, change: fn(JobSpec) -> JobSpec) {
    let spec = if world.rng.u32(0..3) == 0 { cpu_job(secs(20)) } else { acme_job(secs(40)) };
    let jobs = world.rng.choice([1, 3, 8]).unwrap();
    let submission = world.submission(change(spec), jobs);
    world.send(submission);
}

/// Gives `condition` to a running agent for a while, and to some of the next machines to boot.
fn break_agents(world: &mut World, condition: Condition) {
    let agent = random_agent(world);
    let time = random_time(world);
    world.agents.all[agent].condition = condition;
    world.after(time, move |world| world.agents.all[agent].condition = Condition::Healthy);
    let mut next = [condition, condition, condition, Condition::Healthy];
    world.rng.shuffle(&mut next);
    world.faults.next_machines = next.into();
    submit(world, |spec| with_setup("install", spec));
}

fn take_secrets_down(world: &mut World) {
    let time = random_time(world) * 2;
    world.faults.secrets_are_down = true;
    world.after(time, |world| world.faults.secrets_are_down = false);
    submit(world, with_secret);
}

fn take_store_down(world: &mut World) {
    let time = random_time(world);
    world.faults.store_is_down = true;
    world.after(time, |world| world.faults.store_is_down = false);
}

fn random_provider(world: &mut World) -> &'static str {
    world.rng.choice(["acme", "bolt"]).unwrap()
}

fn random_vendor(world: &mut World) -> Vendor {
    let provider = random_provider(world);
    world.vendor(provider).sim.clone()
}

fn random_time(world: &mut World) -> Duration {
    secs(world.rng.u64(1..=240))
}

fn random_agent(world: &mut World) -> usize {
    let alive = (0..world.agents.all.len()).filter(|agent| world.agents.all[*agent].alive);
    world.rng.choice(Vec::from_iter(alive)).unwrap()
}

fn launch(world: &mut World, fault: Fault) {
    random_vendor(world).inject(Operation::Launch, [fault]);
}

/// The lag is less than the launch grace period, which is the longest that the engine allows for.
fn lag_reads(world: &mut World) {
    random_vendor(world).set_read_lag(secs(world.rng.u64(30..=150)));
}

fn outage(world: &mut World, operations: &[Operation]) {
    fail_for_a_while(world, operations, Fault::Unreachable);
}

fn rate_limit(world: &mut World) {
    fail_for_a_while(world, Operation::ALL, Fault::Refuse(ErrorKind::RateLimited));
}

fn refuse_releases(world: &mut World) {
    fail_for_a_while(world, RELEASES, Fault::Refuse(ErrorKind::CredentialRefused));
}

fn lose_releases_answer(world: &mut World) {
    random_vendor(world).inject(Operation::Release, [Fault::LoseAnswer]);
}

fn list_partly(world: &mut World) {
    let time = random_time(world);
    world.lists_are_partial = true;
    world.after(time, |world| world.lists_are_partial = false);
}

fn swap_key(world: &mut World) {
    world.trace.note("acme is called with another account's key");
    world.use_acme_key(OTHER_ACCOUNTS_KEY, "a stranger's");
    let time = random_time(world) * 3;
    world.after(time, |world| world.use_acme_key(KEY, ACCOUNT));
}

fn tighten_budget(world: &mut World) {
    let limit = world.bill().saturating_add(Money::cents(world.rng.u64(0..=300)));
    world.change_policy(|policy| policy.budgets.daily = Some(limit));
    let time = random_time(world) * 3;
    world.after(time, |world| world.change_policy(|policy| policy.budgets.daily = None));
}

fn fail_for_a_while(world: &mut World, operations: &[Operation], fault: Fault) {
    let vendor = random_vendor(world);
    let time = random_time(world);
    vendor.inject_until_lifted(operations, fault);
    world.after(time, move |_| vendor.lift_faults());
}

fn hit_a_machine(world: &mut World, action: fn(&Vendor, &str)) {
    let machines = world.vendors().into_iter().flat_map(|vendor| {
        vendor.billing().into_iter().map(|machine| (vendor.sim.clone(), machine.id))
    });
    let machines = Vec::from_iter(machines);
    if let Some((vendor, id)) = world.rng.choice(machines) {
        action(&vendor, &id);
    }
}

fn plant_orphan(world: &mut World) {
    let provider = random_provider(world);
    let vendor = world.vendor(provider);
    vendor.sim.plant(ACCOUNT, "wisent-agent-a10-1700000000-9-k7x2", &vendor.descriptor.offers[0]);
}

fn cut_link(world: &mut World) {
    let agent = random_agent(world);
    let time = random_time(world);
    world.cut_link(agent, time);
}

fn cut_off_for_long(world: &mut World) {
    let agent = random_agent(world);
    world.cut_link(agent, world.policy.limits.agent_timeout * 2);
}

fn fail_dials(world: &mut World) {
    let time = random_time(world);
    world.set_dials_failing(true);
    world.after(time, |world| world.set_dials_failing(false));
}

/// Blocks SSH once a job should be running, so that its result stays on a machine that cannot be
/// reached.
fn block_ssh_past_the_limit(world: &mut World) {
    world.change_policy(|policy| policy.limits.abandon_after = mins(8));
    let submission = world.submission(acme_job(mins(4)), 1);
    world.send(submission);
    world.after(mins(3), |world| world.set_dials_failing(true));
    world.after(mins(14), |world| world.set_dials_failing(false));
    world.wait(mins(12));
}

fn restart_agent(world: &mut World) {
    let agent = random_agent(world);
    world.restart_agent(agent);
}

/// Releases everything once a job should be running that would outlast the release.
fn release_everything(world: &mut World) {
    let submission = world.submission(acme_job(mins(8)), 1);
    world.send(submission);
    let delay = secs(world.rng.u64(100..=200));
    world.after(delay, |world| _ = world.release_all());
}

fn reboot(world: &mut World) {
    let agent = random_agent(world);
    let time = random_time(world);
    if world.agents.all[agent].machine.is_some() {
        world.shut_down_agent(agent, Some(time));
    }
}

/// Each machine at Acme stops itself, and there may be no stock at first to start it again.
fn stay_away_until_machines_halt(world: &mut World) {
    if !world.is_up() {
        return;
    }
    world.crash(mins(7));
    world.after(mins(6), |world| {
        for index in 0..world.agents.all.len() {
            let agent = &world.agents.all[index];
            if agent.alive
                && agent.location.as_ref().is_some_and(|(provider, _)| *provider == "acme")
            {
                world.halt(index);
            }
        }
        for _ in 0..world.rng.u32(0..3) {
            world.acme.sim.inject(Operation::Start, [NO_STOCK]);
        }
    });
    world.wait(mins(6));
}

fn overwrite_profile(world: &mut World, text: &str) {
    let time = random_time(world) * 3;
    world.overwrite_profile(text);
    world.after(time, World::restore_profile);
}

fn fence(world: &mut World) {
    let provider = random_provider(world);
    let time = random_time(world);
    world.fence(provider);
    world.after(time, move |world| world.lift_fence(provider));
}

fn crash(world: &mut World) {
    let down = random_time(world);
    world.crash(down);
}

fn crash_after_a_commit(world: &mut World) {
    let kinds: [fn(&Effect) -> bool; 4] = [
        |effect| matches!(effect, Effect::Call(_, stado_engine::Call::Launch { .. })),
        |effect| matches!(effect, Effect::Call(_, stado_engine::Call::Release(..))),
        |effect| matches!(effect, Effect::Send(..)),
        |effect| matches!(effect, Effect::Reply(..)),
    ];
    world.crash_before = world.rng.choice(kinds);
}

fn crash_before_a_commit(world: &mut World) {
    world.crash_at = Some((Crash::BeforeCommit, world.rng.u32(0..8)));
}

fn crash_after_a_call(world: &mut World) {
    world.crash_at = Some((Crash::AfterCall, world.rng.u32(0..8)));
}

fn sleep(world: &mut World) {
    let time = random_time(world) * 10;
    world.sleep(time);
}
