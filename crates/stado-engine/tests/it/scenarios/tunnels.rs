//! Machines that the coordinator dials, and registered hosts.

use stado_core::gpu_cloud::SshAddress;
use stado_engine::{Rejection, Reply, Request};
use stado_model::{BatchId, FleetRequest, HostId, JobState, Phase};

use super::{FIRST_AGENT, assert_has};
use crate::world::setup::{acme_job, gpu_job};
use crate::world::{World, mins, secs};

fn mid_tunnelled_job(minutes: u64) -> (World, BatchId) {
    let mut world = World::new();
    world.use_tunnels();
    let batch = world.submit(acme_job(mins(minutes)), 1);
    world.until_running(batch);
    (world, batch)
}

#[test]
fn a_tunnel_is_restored_after_a_crash_and_closed_with_its_machine() {
    let (mut world, batch) = mid_tunnelled_job(10);
    world.crash(mins(20));
    world.finish();
    assert_eq!(world.losses(batch), [None]);
    assert!(world.tunnels.open.is_empty());
}

#[test]
fn a_dial_that_fails_is_tolerated_for_longer_than_a_silent_agent() {
    let (mut world, batch) = mid_tunnelled_job(10);
    world.set_dials_failing(true);
    world.wait(mins(50));
    assert_has(world.status_note(1), "no SSH connection");
    world.finish();
    assert_eq!(world.losses(batch), [None]);

    let (mut world, _) = mid_tunnelled_job(10);
    world.set_dials_failing(true);
    assert!((mins(60)..mins(62)).contains(&world.time_until_machine(1, Phase::Releasing)));
    world.finish();

    let (mut world, _) = mid_tunnelled_job(10);
    world.cut_link(FIRST_AGENT, mins(30));
    assert!(world.time_until_machine(1, Phase::Releasing) < mins(7));
    world.finish();
}

#[test]
fn a_boot_that_fails_without_a_tunnel_says_so() {
    let mut world = World::new();
    world.use_tunnels();
    world.set_dials_failing(true);
    world.submit(acme_job(mins(1)), 1);
    world.until_machine(1, Phase::Releasing);
    assert_has(world.release_reason(1), "no agent connected within 15m; no SSH connection");
    world.finish();
}

#[test]
fn a_tunnel_that_comes_and_goes_does_not_keep_a_machine_without_an_agent() {
    let flap_for = |world: &mut World, minutes: u64| {
        for turn in 0..minutes * 6 {
            world.set_dials_failing(turn % 2 == 0);
            world.wait(secs(10));
        }
    };
    let (mut world, _) = mid_tunnelled_job(10);
    world.cut_link(FIRST_AGENT, mins(300));
    flap_for(&mut world, 67);
    assert_eq!(world.release_reason(1), "its agent went silent");
    world.finish();

    let mut world = World::new();
    world.use_tunnels();
    world.submit(acme_job(mins(1)), 1);
    world.until(|world| world.agents.all.len() > FIRST_AGENT);
    world.cut_link(FIRST_AGENT, mins(300));
    flap_for(&mut world, 16);
    assert_has(world.release_reason(1), "no agent connected");
    world.finish();
}

impl World {
    fn fleet(&mut self, order: FleetRequest) -> Result<Reply, Rejection> {
        self.request(Request::Fleet { host: "rack".to_owned(), order })
    }

    fn with_host() -> Self {
        let mut world = Self::new();
        let address = SshAddress::new("rack.example", 22, "me");
        world.fleet(FleetRequest::Add { address, owner_only: false }).unwrap();
        world.start_host(HostId(1));
        world
    }
}

#[test]
fn nothing_is_rented_for_a_job_that_a_host_is_about_to_take_even_after_a_restart() {
    let mut world = World::with_host();
    for _ in 0..2 {
        let batch = world.submit(gpu_job(mins(1)), 1);
        world.until_job(batch, JobState::Succeeded);
        world.crash(secs(5));
    }
    world.finish();
    assert!(world.records.machines.is_empty());
}

#[test]
fn a_host_that_drains_or_cannot_be_dialled_is_skipped() {
    let mut world = World::with_host();
    let first = world.submit(gpu_job(mins(5)), 1);
    world.until_running(first);
    world.fleet(FleetRequest::Drain { draining: true }).unwrap();
    world.until_job(first, JobState::Succeeded);
    let second = world.submit(gpu_job(mins(1)), 1);
    world.until_job(second, JobState::Succeeded);
    world.until_machine(1, Phase::Released);

    world.fleet(FleetRequest::Drain { draining: false }).unwrap();
    world.set_dials_failing(true);
    world.wait(mins(1));
    world.submit(gpu_job(mins(1)), 1);
    assert!(world.time_until_machine(2, Phase::Booting) < mins(1));
    world.finish();
}

#[test]
fn a_busy_host_is_removed_only_if_its_jobs_are_to_be_requeued() {
    let mut world = World::with_host();
    let batch = world.submit(gpu_job(mins(5)), 1);
    world.until_running(batch);
    let refused = world.fleet(FleetRequest::Remove { force: false });
    assert!(matches!(refused, Err(Rejection::HostBusy(_))));
    assert_has(&refused.unwrap_err().to_string(), "--force");
    world.fleet(FleetRequest::Remove { force: true }).unwrap();
    world.finish();
    assert_eq!(world.losses(batch), [Some("its host was removed from the fleet"), None]);
    assert!(world.fleet(FleetRequest::Drain { draining: true }).is_err());
}

#[test]
fn a_hosts_job_outlasts_a_night_off_its_network_but_not_a_dead_host() {
    for (hours, losses) in [(12, &[None][..]), (25, &[Some("its host's agent went silent"), None])]
    {
        let mut world = World::with_host();
        world.change_policy(|policy| policy.tick = mins(10));
        let batch = world.submit(gpu_job(mins(90)), 1);
        world.until_running(batch);
        world.set_dials_failing(true);
        world.wait(mins(hours * 60));
        world.finish();
        assert_eq!(world.losses(batch), losses);
    }
}
