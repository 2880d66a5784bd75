//! When a heartbeat causes a new plan.

use std::time::Duration;

use stado_core::Size;
use stado_core::gpu_cloud::SshAddress;
use stado_core::registry::LOCAL;
use stado_engine::{Event, Request};
use stado_model::{FleetRequest, HostId, JobSpec};

use crate::world::setup::gpu_job;
use crate::world::{World, secs};

#[test]
fn from_a_hundred_links_on_heartbeats_share_a_plan_that_needs_no_further_event() {
    assert_eq!(starts_among(99), [10, 20]);
    assert_eq!(starts_among(100), [30, 30]);
}

/// Two jobs wait for disk, which two hosts report 10 and 20 ms after the submit. Returns the
/// milliseconds at which they start.
fn starts_among(links: u32) -> Vec<i128> {
    let mut world = World::new();
    world.until(World::is_up);
    // This host has a link too.
    for number in 1..links {
        let address = SshAddress::new("rack.example", 22, "me");
        let order = FleetRequest::Add { address, owner_only: false };
        world.send(Request::Fleet { host: format!("rack{number}"), order });
        let agent = world.start_host(HostId(number));
        world.agents.all[agent].capacity.disk_free = Size::ZERO;
    }
    world.wait(secs(10));
    let batch = world.submit(JobSpec { provider: Some(LOCAL.to_owned()), ..gpu_job(secs(1)) }, 2);
    assert_eq!(world.waiting(batch), "local: no disk is free");

    let submitted_at = world.now();
    for agent in [1, 2] {
        world.wait(Duration::from_millis(10));
        let agent = &mut world.agents.all[agent];
        agent.capacity.disk_free = agent.capacity.disk;
        let link = agent.link.unwrap();
        let capacity = agent.capacity.clone();
        world.deliver(Event::Heartbeat(link, capacity));
    }
    world.finish();
    let starts = world.records.jobs.values().map(|(_, attempts)| attempts[0].started_at);
    starts.map(|at| at.duration_since(submitted_at).as_millis()).collect()
}
