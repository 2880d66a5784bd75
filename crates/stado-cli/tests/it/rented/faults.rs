//! Faults around a running job neither lose the job nor rent a second machine.

use std::time::Duration;

use stado_sim::{Fault, Operation};

use super::fixture::{BLOCKED_JOB, COUNTING_JOB, Fixture, unblock_job};
use crate::support::{assert_contains, wait_until};

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn a_launch_whose_answer_is_lost_rents_one_machine() {
    let Some(fixture) = Fixture::booting() else { return };
    fixture.vendor.inject(Operation::Launch, [Fault::LoseAnswer]);
    // Long enough for a second launch, which a refusal delays by four ticks.
    fixture.vendor.set_read_lag(Duration::from_secs(3));
    fixture.vendor.set_boot_delay(Duration::from_secs(3));
    let run = fixture.stado.spawn(&["run", "--vram", "24", "--rm", "--", "echo ran"]).finish();
    assert_eq!(run.success().stdout, "ran\n");
    assert_eq!((fixture.vendor.call_count(Operation::Launch), fixture.billed()), (1, vec![]));
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn killing_the_coordinator_neither_loses_nor_repeats_a_job() {
    let Some(fixture) = Fixture::booting() else { return };
    let run =
        fixture.start(&format!("echo once >>/var/tmp/runs; {BLOCKED_JOB}; touch /var/tmp/ended"));
    let machine = fixture.machine(0);
    fixture.kill_coordinator();
    wait_until("`run` starts another", || fixture.stado.coordinator_pid().is_some());

    // This time nothing starts another until the job has ended.
    drop(run);
    fixture.kill_coordinator();
    unblock_job(&machine);
    wait_until("the job ends", || machine.read("/var/tmp/ended").is_ok());
    assert_contains(&fixture.stado.run(&["status"]).stderr, "nobody is watching");
    fixture.stado.spawn(&["wait", "b1"]).finish().success();
    assert_eq!(fixture.stado.run(&["logs", "b1"]).stdout, "started\nended\n");
    assert_eq!(machine.read("/var/tmp/runs").unwrap(), "once\n");
    assert_eq!(
        (fixture.job("b1")["attempts"].as_u64(), fixture.vendor.history().len()),
        (Some(1), 1)
    );
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn a_cut_link_loses_and_repeats_no_line() {
    let Some(fixture) = Fixture::booting() else { return };
    let run = fixture.start(COUNTING_JOB);
    let machine = fixture.machine(0);
    wait_until("lines arrive", || run.stdout().contains("\n200\n"));
    machine.cut_link().unwrap();
    // After a shorter cut, TCP alone would recover the connection.
    wait_until("the agent gives up the connection", || {
        machine.read("/var/lib/stado/boot.log").unwrap().contains("no link to the coordinator")
    });
    machine.restore_link().unwrap();
    fixture.assert_counted_once(run);
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn the_job_of_a_lost_machine_is_requeued_and_finishes_on_another() {
    let Some(fixture) = Fixture::booting() else { return };
    fixture.vendor.set_ended_shown_for(Duration::from_hours(1));
    let run = fixture.start(BLOCKED_JOB);
    fixture.vendor.lose(&fixture.machine(0).instance().id);
    let second = fixture.machine(1);
    unblock_job(&second);

    let run = run.finish().success();
    assert_eq!(run.stdout, "started\nstarted\nended\n");
    assert_contains(&run.stderr, "attempt 1 was lost: instance gone (lifecycle=");
    assert_eq!(fixture.job("b1")["machine"], second.instance().name);
    assert_eq!(fixture.billed(), [second.instance().id.clone()]);
}
