//! Which vendor and offer a job gets, and which jobs are refused.

use std::sync::Arc;

use stado_core::{Arch, ErrorKind, GpuNeed, Need, Size};
use stado_engine::{ConfigError, Policy, Rejection, Reply, Request};
use stado_model::{JobSpec, JobState, Phase};
use stado_sim::{Fault, Operation};

use super::{assert_has, mid_job};
use crate::world::setup::{ACCOUNT, KEY, acme_job, cpu_job, gpu_job};
use crate::world::{World, mins, secs};

#[test]
fn a_stock_out_moves_up_the_ladder_whether_the_catalogue_or_the_launch_reports_it() {
    let mut world = World::new();
    world.acme.sim.set_stock("a10", 0);
    world.acme.sim.inject(Operation::Launch, [Fault::Refuse(ErrorKind::NoCapacity)]);
    let batch = world.submit(gpu_job(mins(1)), 1);
    world.until_job(batch, JobState::Succeeded);
    world.finish();
    assert_eq!(world.acme.rented_types(), ["h200x8"]);
    assert_eq!(world.acme.sim.call_count(Operation::Launch), 2);
    assert_eq!(world.losses(batch), [None]);
}

#[test]
fn a_bad_key_or_no_credit_skips_the_vendor_without_climbing_its_rungs() {
    for kind in [ErrorKind::CredentialRefused, ErrorKind::NoCredit, ErrorKind::InvalidConfig] {
        let mut world = World::new();
        world.acme.sim.inject_until_lifted(&[Operation::Launch], Fault::Refuse(kind));
        let batch = world.submit(gpu_job(mins(1)), 1);
        world.until_job(batch, JobState::Succeeded);
        assert_eq!(world.acme.sim.call_count(Operation::Launch), 1);
        assert_eq!(world.bolt.rented_types(), ["l4"]);
        world.finish();
    }
}

#[test]
fn a_job_waits_for_a_key_that_works_and_says_so() {
    let mut world = World::new();
    world.acme.sim.revoke_key(KEY);
    let batch = world.submit(acme_job(mins(1)), 1);
    world.wait(mins(10));
    assert_eq!(world.waiting(batch), "Acme: list: the key [redacted] is not valid");
    assert_eq!(world.acme.sim.call_count(Operation::Launch), 0);
    world.use_acme_key("second-key", ACCOUNT);
    assert!(world.time_until_machine(1, Phase::Intended) < secs(5));
    world.finish();
}

#[test]
fn a_preferred_vendor_that_hangs_delays_the_next_by_seconds() {
    let mut world = World::new();
    world.acme.call_delay = 600..=600;
    let batch = world.submit(gpu_job(mins(1)), 1);
    assert!(world.time_until_machine(1, Phase::Intended) <= secs(3));
    world.until_job(batch, JobState::Succeeded);
    world.finish();
    assert_eq!((world.acme.rented().len(), world.bolt.rented().len()), (0, 1));
}

#[test]
fn launches_are_paced_and_the_jobs_that_wait_for_a_slot_go_nowhere_else() {
    let mut world = World::new();
    world.policy.vendors[0].launch_interval = secs(12);
    world.submit(gpu_job(mins(10)), 4);
    world.finish();
    let launched = Vec::from_iter(world.acme.rented().iter().map(|m| m.launched_at.as_second()));
    assert_eq!(Vec::from_iter(launched.windows(2).map(|pair| pair[1] - pair[0])), [12, 12, 12]);
    assert!(world.bolt.rented().is_empty());
}

#[test]
fn a_rate_limited_launch_is_tried_again_on_the_same_rung() {
    let mut world = World::new();
    world.acme.sim.inject(Operation::Launch, [Fault::Refuse(ErrorKind::RateLimited)]);
    let batch = world.submit(gpu_job(mins(1)), 1);
    world.until_job(batch, JobState::Succeeded);
    world.finish();
    assert_eq!(world.acme.sim.call_count(Operation::Launch), 2);
    assert_eq!(world.acme.rented_types(), ["a10"]);
}

#[test]
fn an_overlay_that_no_longer_loads_stops_launches_and_not_releases() {
    let (mut world, _, _) = mid_job(mins(1));
    let overlay = world.policy.overlay.clone();
    let spec = JobSpec { need: Need::vram(Size::gib(80)), ..acme_job(mins(1)) };
    let batch = world.submit(spec, 1);
    world.change_policy(|policy| policy.overlay = Err(ConfigError::new("quotas.json is damaged")));
    world.wait(mins(30));
    assert_eq!(world.waiting(batch), "quotas.json is damaged");
    assert_eq!((world.phase(1), world.phase(2)), (Some(Phase::Released), None));
    world.change_policy(|policy| policy.overlay = overlay);
    world.finish();
}

#[track_caller]
fn refusal(change: fn(&mut Policy), spec: JobSpec) -> Rejection {
    let mut world = World::new();
    change(&mut world.policy);
    let checked = world.request(Request::Check(Arc::new(spec.clone().into())));
    let submission = world.submission(spec, 1);
    assert_eq!(world.request(submission), checked);
    world.finish();
    assert!(world.records.batches.is_empty());
    checked.unwrap_err()
}

#[test]
fn a_job_that_no_enabled_provider_could_run_is_refused_with_the_reason() {
    let reason = |change, spec| {
        let rejection = refusal(change, spec);
        assert!(!rejection.is_misconfiguration(), "{rejection:?}");
        rejection.to_string()
    };
    let needing = |change: fn(&mut Need)| {
        let mut spec = acme_job(mins(1));
        change(&mut spec.need);
        reason(|_| {}, spec)
    };
    assert_eq!(
        reason(|_| {}, JobSpec { need: Need::vram(Size::gib(200)), ..gpu_job(mins(1)) }),
        "no enabled provider can run this job (1 GPU with 200 GB of VRAM, 1 CPU): local: this \
         host has no GPU, 2 CPUs, 64 GB of memory and 500 GB of 500 GB of disk free; acme: its \
         largest GPU has 141 GB; bolt: its largest GPU has 48 GB"
    );
    assert_has(&needing(|need| need.gpu = None), "acme: rents only GPU machines");
    assert_has(&needing(|need| need.spot = true), "acme: rents on demand only");
    assert_has(&needing(|need| need.cpus = 100), "acme: none of its machines has all of that");
    let h100 = |need: &mut Need| need.gpu = Some(GpuNeed::new("h100".parse().ok(), Size::ZERO, 1));
    assert_has(&needing(h100), "acme: offers no h100");

    let week = JobSpec { timeout: Some(mins(7 * 24 * 60)), ..acme_job(mins(1)) };
    assert_has(&reason(|_| {}, week), "lower --timeout or raise machines.max_lifetime");
    let arm = |policy: &mut Policy| policy.route.as_mut().unwrap().agent_arch = Arch::Aarch64;
    assert_has(&reason(arm, acme_job(mins(1))), "the agent is built for aarch64");
    let amd = |policy: &mut Policy| {
        for accelerator in policy.vendors[0].offers.iter_mut().flat_map(|o| &mut o.accelerator) {
            accelerator.id = "amd-mi300x-192gb".to_owned();
        }
    };
    assert_has(&reason(amd, acme_job(mins(1))), "only AMD GPUs fit");
    assert_has(&reason(|policy| policy.this_host = false, cpu_job(mins(1))), "local.this_host");
    let fence = |policy: &mut Policy| {
        policy.selection.disabled.push("acme");
        policy.vendors.remove(0);
    };
    assert!(reason(fence, acme_job(mins(1))).starts_with("PROVIDER_DISABLED: acme"));
}

#[test]
fn a_job_that_needs_a_missing_setting_is_refused_as_misconfigured() {
    let no_route =
        |policy: &mut Policy| policy.route = Err(ConfigError::new("set coordinator.public_url"));
    let rejection = refusal(no_route, gpu_job(mins(1)));
    assert!(rejection.is_misconfiguration(), "{rejection:?}");
    let reason = rejection.to_string();
    assert_eq!(reason.matches("set coordinator.public_url").count(), 1, "{reason}");
}

#[test]
fn a_job_without_quota_is_admitted_and_waits_with_the_command_that_declares_some() {
    let mut world = World::new();
    let overlay = std::mem::replace(&mut world.policy.overlay, Ok(Default::default()));
    assert_eq!(world.request(Request::Check(Arc::new(acme_job(mins(1)).into()))), Ok(Reply::Done));
    let batch = world.submit(acme_job(mins(1)), 1);
    assert_has(world.waiting(batch), "declares no acme section");
    assert_has(world.waiting(batch), "stado quota set acme");
    world.change_policy(|policy| policy.overlay = overlay);
    world.finish();
}
