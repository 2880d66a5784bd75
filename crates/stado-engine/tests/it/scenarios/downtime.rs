//! The coordinator's downtime and clock changes count against no agent or machine.

use stado_model::{JobState, Phase};
use stado_sim::{Fault, Operation};

use super::{FIRST_AGENT, mid_job};
use crate::world::agents::{Boot, THIS_HOST};
use crate::world::setup::{ACME, acme_job, cpu_job};
use crate::world::{World, mins, secs};

#[test]
fn after_a_sleep_or_a_restart_agents_get_a_new_reconnect_allowance() {
    for leave in [World::sleep, World::crash] {
        let (mut world, rented, _) = mid_job(mins(30));
        let local = world.submit(cpu_job(mins(30)), 1);
        world.until_running(local);
        world.cut_link(THIS_HOST, mins(608));
        world.cut_link(FIRST_AGENT, mins(608));
        world.wait(mins(4));
        leave(&mut world, mins(600));
        world.finish();
        assert_eq!([world.losses(rented), world.losses(local)], [[None], [None]]);
    }
}

#[test]
fn a_machine_that_booted_while_the_coordinator_was_away_is_not_a_failed_boot() {
    for leave in [World::sleep, World::crash] {
        let mut world = World::new();
        let batch = world.submit(acme_job(mins(1)), 1);
        world.until_machine(1, Phase::Booting);
        leave(&mut world, mins(120));
        world.finish();
        assert_eq!(world.job(batch).state, JobState::Succeeded);
        assert_eq!(world.acme.rented().len(), 1);
    }
}

#[test]
fn an_agents_silence_counts_only_while_its_vendor_answers() {
    let (mut world, batch, _) = mid_job(mins(90));
    world.cut_link(FIRST_AGENT, mins(63));
    world.acme.sim.inject_until_lifted(Operation::ALL, Fault::Unreachable);
    world.wait(mins(60));
    world.finish();
    assert_eq!(world.losses(batch), [None]);
}

#[test]
fn a_clock_set_back_does_not_keep_an_idle_machine() {
    let (mut world, batch, _) = mid_job(mins(1));
    world.until_job(batch, JobState::Succeeded);
    world.set_clock_back(mins(300));
    assert!(world.time_until_machine(1, Phase::Released) < mins(3));
    world.set_clock_back(mins(300));
    let released = world.now();
    world.finish();
    assert!(world.since(released) < mins(6));
}

#[test]
fn a_clock_set_back_does_not_stop_the_reaper() {
    let (mut world, batch, id) = mid_job(mins(10));
    world.crash(secs(5));
    world.set_clock_back(mins(300));
    world.acme.sim.stop(&id);
    assert!(world.time_until_machine(1, Phase::Releasing) < mins(1));
    world.finish();
    assert_eq!(world.job(batch).state, JobState::Succeeded);
}

#[test]
fn a_clock_set_back_does_not_extend_the_boot_deadline() {
    let mut world = World::new();
    world.agents.boot = Boot::WithoutAgent;
    world.submit(acme_job(mins(1)), 1);
    world.until_machine(1, Phase::Booting);
    world.set_clock_back(mins(300));
    assert!(world.time_until_machine(1, Phase::Releasing) <= ACME.boot_timeout + mins(1));
    world.finish();
}

#[test]
fn a_machine_that_outlived_its_time_while_we_were_away_delivers_its_result_first() {
    for leave in [World::sleep, World::crash] {
        let mut world = World::new();
        world.policy.limits.max_lifetime = mins(120);
        world.policy.limits.max_lifetime_is_set = true;
        let batch = world.submit(acme_job(mins(30)), 1);
        world.until_running(batch);
        world.cut_link(FIRST_AGENT, mins(602));
        leave(&mut world, mins(600));
        world.finish();
        assert_eq!(world.losses(batch), [None]);
    }
}

#[test]
fn a_booting_machine_gets_minutes_to_find_a_coordinator_that_has_woken() {
    let mut world = World::new();
    world.use_tunnels();
    world.set_dials_failing(true);
    world.submit(acme_job(mins(1)), 1);
    world.until_machine(1, Phase::Booting);
    world.sleep(mins(120));
    world.wait(mins(123));
    world.finish();
    assert_eq!(world.acme.rented().len(), 1);
}

#[test]
fn bursts_of_timeouts_and_short_cuts_do_not_add_up_to_a_lost_machine() {
    let (mut world, batch, _) = mid_job(mins(120));
    for _ in 0..6 {
        world.acme.sim.inject_until_lifted(Operation::ALL, Fault::Unreachable);
        world.wait(mins(8));
        world.acme.sim.lift_faults();
        world.cut_link(FIRST_AGENT, mins(4));
        world.wait(mins(6));
    }
    world.finish();
    assert_eq!((world.losses(batch), world.acme.rented().len()), (vec![None], 1));
}

#[test]
fn a_clock_set_forward_does_not_cut_short_the_wait_for_a_lagging_read() {
    for is_restarted in [false, true] {
        let mut world = World::new();
        world.acme.sim.set_read_lag(mins(4));
        world.acme.sim.set_boot_delay(mins(3));
        let batch = world.submit(acme_job(mins(1)), 1);
        world.until_machine(1, Phase::Booting);
        if is_restarted {
            world.crash(secs(5));
        }
        world.set_clock_forward(mins(10));
        world.finish();
        assert_eq!((world.counts(batch).succeeded, world.acme.rented().len()), (1, 1));
    }
}
