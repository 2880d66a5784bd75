//! `stado queue`.

use super::{gate, job, local, open_gate, wait_for_log};
use crate::support::{assert_contains, wait_until};

#[test]
fn a_paused_queue_takes_jobs_and_starts_none_until_it_is_resumed() {
    let stado = local();
    assert_eq!(stado.json(&["queue", "pause"])["queue"], "paused");
    stado.run(&["coordinator", "stop"]).success();
    assert_contains(&stado.run(&["status"]).stdout, "the queue is paused");
    stado.json(&["submit", "--", "true"]);
    assert_eq!(job(&stado, "b1")["waiting"], "the queue is paused; run `stado queue resume`");
    stado.json(&["queue", "resume"]);
    stado.run(&["wait", "b1"]).success();
}

#[test]
fn a_drain_waits_for_the_running_job_and_leaves_the_queued_one() {
    let stado = local();
    stado.json(&["submit", "--", &format!("echo started; {}", gate(&stado))]);
    wait_for_log(&stado, "b1", "started");
    let drain = stado.spawn(&["queue", "drain"]);
    wait_until("it waits", || drain.stderr().contains("waiting for 1 running job"));
    stado.json(&["submit", "--", "true"]);
    open_gate(&stado);
    let said = drain.finish().success().stdout;
    assert_eq!(said, "The queue is draining: 1 queued, 0 running, 0 machines rented.\n");
    assert_eq!(job(&stado, "b1")["state"], "succeeded");
}
