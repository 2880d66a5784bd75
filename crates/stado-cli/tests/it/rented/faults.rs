//! What breaks around a running job costs neither the job nor a second machine.

use std::time::Duration;

use stado_sim::{Fault, Operation};

use super::rig::{COUNTING_JOB, HELD_JOB, Rig, let_go};
use crate::support::{assert_contains, wait_until};

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn a_launch_whose_answer_is_lost_rents_one_machine() {
    let Some(rig) = Rig::booting() else { return };
    rig.vendor.inject(Operation::Launch, [Fault::LoseAnswer]);
    // Long enough for a second launch, which a refusal delays by four ticks.
    rig.vendor.set_read_lag(Duration::from_secs(3));
    rig.vendor.set_boot_delay(Duration::from_secs(3));
    let run = rig.stado.spawn(&["run", "--vram", "24", "--rm", "--", "echo ran"]).finish();
    assert_eq!(run.success().stdout, "ran\n");
    assert_eq!((rig.vendor.call_count(Operation::Launch), rig.billed()), (1, vec![]));
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn killing_the_coordinator_neither_loses_nor_repeats_a_job() {
    let Some(rig) = Rig::booting() else { return };
    let run = rig.start(&format!("echo once >>/var/tmp/runs; {HELD_JOB}; touch /var/tmp/ended"));
    let machine = rig.machine(0);
    rig.kill_coordinator();
    wait_until("`run` starts another", || rig.stado.coordinator_pid().is_some());

    // This time nothing starts another until the job has ended.
    drop(run);
    rig.kill_coordinator();
    let_go(&machine);
    wait_until("the job ends", || machine.read("/var/tmp/ended").is_ok());
    assert_contains(&rig.stado.run(&["status"]).stderr, "nobody is watching");
    rig.stado.spawn(&["wait", "b1"]).finish().success();
    assert_eq!(rig.stado.run(&["logs", "b1"]).stdout, "started\nended\n");
    assert_eq!(machine.read("/var/tmp/runs").unwrap(), "once\n");
    assert_eq!((rig.job("b1")["attempts"].as_u64(), rig.vendor.history().len()), (Some(1), 1));
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn a_cut_link_loses_and_repeats_no_line() {
    let Some(rig) = Rig::booting() else { return };
    let run = rig.start(COUNTING_JOB);
    let machine = rig.machine(0);
    wait_until("lines arrive", || run.stdout().contains("\n200\n"));
    machine.cut_link().unwrap();
    // Any sooner, and TCP alone would mend it.
    wait_until("the agent gives up the connection", || {
        machine.read("/var/lib/stado/boot.log").unwrap().contains("no link to the coordinator")
    });
    machine.restore_link().unwrap();
    rig.assert_counted_once(run);
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn the_job_of_a_lost_machine_is_put_back_and_finishes_on_another() {
    let Some(rig) = Rig::booting() else { return };
    rig.vendor.set_ended_shown_for(Duration::from_hours(1));
    let run = rig.start(HELD_JOB);
    rig.vendor.lose(&rig.machine(0).instance().id);
    let second = rig.machine(1);
    let_go(&second);

    let run = run.finish().success();
    assert_eq!(run.stdout, "started\nstarted\nended\n");
    assert_contains(&run.stderr, "attempt 1 was lost: instance gone (lifecycle=");
    assert_eq!(rig.job("b1")["machine"], second.instance().name);
    assert_eq!(rig.billed(), [second.instance().id.clone()]);
}
