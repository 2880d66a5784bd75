//! Checkpoints, reruns and large results on rented machines.

use conformance::isolation::Network;

use super::fixture::{Fixture, unblock_job};
use crate::support::{assert_contains, wait_until};

fn read(fixture: &Fixture, name: &str) -> String {
    std::fs::read_to_string(fixture.stado.working_folder().join(name)).unwrap()
}

fn wait_for_checkpoint(fixture: &Fixture) {
    wait_until("a checkpoint is saved", || fixture.job("b1")["checkpoint"].is_object());
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn the_checkpoint_of_a_job_whose_machine_was_lost_is_fetched_and_resumed() {
    let Some(fixture) = Fixture::booting() else { return };
    fixture.vendor.set_ended_shown_for(std::time::Duration::from_hours(1));
    fixture.submit(
        r#"cd "$STADO_CHECKPOINT_DIR"; [ -e step ] && exec cat step; echo 30 >step; sleep 600"#,
    );
    wait_for_checkpoint(&fixture);
    fixture.stado.json(&["queue", "pause"]);
    fixture.vendor.lose(&fixture.machine(0).instance().id);
    wait_until("it is requeued", || fixture.job("b1")["state"] == "queued");
    assert_contains(&fixture.stado.run(&["status", "b1"]).stdout, " ago, ");
    fixture.stado.json(&["results", "b1", "waiting", "--checkpoint"]);
    assert_eq!(read(&fixture, "waiting/checkpoint/step"), "30\n");

    fixture.stado.json(&["cancel", "b1"]);
    fixture.stado.json(&["results", "b1"]);
    assert_eq!(read(&fixture, "stado-results/b1/checkpoint/step"), "30\n");
    fixture.stado.json(&["queue", "resume"]);
    fixture.stado.json(&["rerun", "b1", "--resume", "--timeout", "4h"]);
    assert_eq!(fixture.stado.spawn(&["logs", "b2", "--follow"]).finish().success().stdout, "30\n");
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn files_written_before_a_budget_stop_are_returned_with_the_rest() {
    let Some(network) = Network::enter().unwrap() else { return };
    let fixture = Fixture::of(&conformance::nebius::DIALECT, Some(&network));
    fixture.set("budget.wind_down", "10s");
    fixture.set("machines.launch_grace", "10s");
    let line = r#"cd "$STADO_OUTPUT_DIR"; echo $STADO_ATTEMPT >last
        [ -e "$STADO_CHECKPOINT_DIR/step" ] && exit
        echo best >epoch-1; echo 1 >"$STADO_CHECKPOINT_DIR/step"; echo started; sleep 600"#;
    let run = fixture.stado.spawn(&["run", "--vram", "24", "--budget", "50", "--", line]);
    wait_until("the job starts", || run.stdout() == "started\n");
    wait_for_checkpoint(&fixture);
    fixture.stado.json(&["update", "b1", "--budget", "0.001"]);
    fixture.waiting_for("b1", "budget");
    fixture.stado.json(&["update", "b1", "--budget", "50"]);
    run.finish().success();
    assert_eq!(read(&fixture, "stado-results/b1/epoch-1"), "best\n");
    assert_eq!(read(&fixture, "stado-results/b1/last"), "2\n");
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn a_rerun_with_a_size_flag_rents_for_that_size() {
    let Some(fixture) = Fixture::booting() else { return };
    fixture.stado.json(&["queue", "pause"]);
    fixture.submit("true");
    fixture.stado.json(&["cancel", "b1"]);
    let larger =
        fixture.rungs().into_iter().find(|it| it.quota_key() != fixture.accelerator()).unwrap();
    fixture.allow(larger);
    fixture.stado.json(&["queue", "resume"]);
    fixture.stado.json(&["rerun", "b1", "--gpu", larger.quota_key()]);
    assert_eq!(fixture.launched(0).offer.instance_type, larger.instance_type);
}

#[test]
#[ignore = "needs root, unshare, ip, tc and curl"]
fn a_large_transfer_shows_its_folders_time_and_cost_and_can_be_cut_short() {
    let Some(fixture) = Fixture::booting() else { return };
    let run = fixture.start(
        "mkdir downloads; head -c 200M /dev/urandom >downloads/base; echo 0.9 >metric
         echo started; until [ -e /var/tmp/go ]; do sleep 0.1; done",
    );
    let machine = fixture.machine(0);
    // At this rate the whole transfer would take three minutes.
    machine.run("tc qdisc add dev eth0 root tbf rate 10mbit burst 128k latency 200ms").unwrap();
    unblock_job(&machine);
    wait_until("run gives the time and the cost of the rest", || {
        run.stderr().contains(" more, for $")
    });
    let wait = fixture.stado.spawn(&["wait", "b1"]);
    wait_until("wait shows it", || wait.stderr().contains("which is not returned"));
    for text in [run.stderr(), wait.stderr(), fixture.stado.run(&["status", "b1"]).stdout] {
        assert_contains(&text, "b1.0 is returning large results while its machine bills $");
        assert_contains(&text, "an hour: downloads/");
        assert_contains(&text, "`stado update b1 --discard PATTERN`");
        assert_contains(&text, "$STADO_CACHE_DIR");
    }

    fixture.stado.json(&["update", "b1", "--discard", "downloads/"]);
    let run = run.finish().success();
    assert_contains(&run.stderr, "b1.0: the transfer ended after ");
    assert_contains(&run.stderr, "b1.0 left behind downloads/");
    assert_eq!(read(&fixture, "stado-results/b1/metric"), "0.9\n");
    assert!(!fixture.stado.working_folder().join("stado-results/b1/downloads").exists());
    println!("{}", run.stderr);
}
