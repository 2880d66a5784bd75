//! Machines that an operator releases or uses, and machines that shut down or stop themselves.

use conformance::isolation::{Machine, Network};
use serde_json::{Value, json};
use stado_sim::{Operation, Status};

use super::fixture::{BLOCKED_JOB, Fixture, unblock_job};
use crate::support::{assert_contains, wait_until};

/// What a service manager would start at a boot.
const START_AGENT: &str = "/var/lib/cloud/user-data";
/// Saves a checkpoint when it is told to stop, and ends at once if it finds one.
const SAVING_JOB: &str = r#"cat "$STADO_CHECKPOINT_DIR/state" 2>/dev/null && exit
    trap 'echo saved >"$STADO_CHECKPOINT_DIR/state"; exit 1' TERM
    echo started; while :; do sleep 0.1; done"#;

fn first_machine(fixture: &Fixture) -> Value {
    fixture.stado.json(&["status"])["machines"][0].take()
}

fn shut_agent_down(machine: &Machine) {
    let line = "pid=$(cat /var/lib/stado/agent.lock) && kill -TERM $pid &&
        while kill -0 $pid 2>/dev/null; do sleep 0.05; done";
    machine.run(line).unwrap();
}

/// Waits until the coordinator has listed the vendor's machines this many more times.
fn wait_for_lists(fixture: &Fixture, count: usize) {
    let target = fixture.vendor.call_count(Operation::List) + count;
    wait_until("more ticks pass", || fixture.vendor.call_count(Operation::List) >= target);
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn a_release_of_all_saves_checkpoints_and_rents_nothing_until_the_batches_are_resumed() {
    let Some(fixture) = Fixture::booting() else { return };
    fixture.stado.json(&["quota", "set", "lambda", fixture.accelerator(), "--total", "1"]);
    fixture.submit(SAVING_JOB);
    wait_until("the job starts", || fixture.stado.run(&["logs", "b1"]).stdout == "started\n");
    fixture.submit("true");

    let released = fixture.stado.run(&["instances", "release", "--all", "--yes"]).success().stdout;
    assert_eq!(
        released,
        "Released 1 machine.\nb1 is paused; `stado update b1 --resume` continues it.\n\
         b2 is paused; `stado update b2 --resume` continues it.\n"
    );
    wait_for_lists(&fixture, 4);
    assert_eq!((fixture.billed(), fixture.vendor.history().len()), (vec![], 1));

    fixture.stado.json(&["update", "b1", "--resume"]);
    fixture.stado.spawn(&["wait", "b1"]).finish().success();
    assert_contains(&fixture.stado.run(&["logs", "b1"]).stdout, "saved\n");
    assert_eq!(fixture.job("b2")["state"], "queued");
}

#[test]
#[ignore = "needs root, unshare, ip, curl and sshd"]
fn an_ssh_session_keeps_an_idle_machine_and_is_told_why_it_was_released() {
    let Some(fixture) = Fixture::booting() else { return };
    let run = fixture.start(BLOCKED_JOB);
    let name = fixture.machine(0).instance().name.clone();
    wait_until("its address is listed", || {
        fixture.stado.run(&["ssh", &name, "--", "true"]).code == Some(0)
    });
    let session = fixture.stado.spawn(&["ssh", &name, "--", "echo in; sleep 600"]);
    wait_until("it is logged in", || session.stdout() == "in\n");
    fixture.set("machines.idle_timeout", "0");
    unblock_job(&fixture.machine(0));
    run.finish().success();
    // Wait longer than a single report of the session keeps the machine.
    wait_for_lists(&fixture, 50);
    assert_eq!(first_machine(&fixture)["state"], "ready");

    fixture.set("budget.hourly", "0.01");
    assert_contains(&session.finish().stderr, &format!("{name} was released: at $"));
}

#[test]
#[ignore = "needs root, unshare, ip, curl, ssh and sshd"]
fn a_direct_login_keeps_an_idle_machine_but_its_leftover_processes_do_not() {
    let Some(fixture) = Fixture::booting().map(Fixture::behind_nat) else { return };
    let run = fixture.start(BLOCKED_JOB);
    let machine = fixture.machine(0);
    let login = "cd /root; ssh-keygen -q -t ed25519 -N '' -f key; install -D key.pub .ssh/authorized_keys
        setsid --fork ssh -i key -o StrictHostKeyChecking=no 127.0.0.1 \
          'setsid --fork sleep 600 &>/dev/null; touch in; until [ -e out ]; do sleep 0.1; done' &>ssh.log
        timeout 60 sh -c 'until [ -e in ]; do sleep 0.1; done'";
    machine.run(login).unwrap();
    fixture.set("machines.idle_timeout", "8s");
    unblock_job(&machine);
    run.finish().success();
    wait_for_lists(&fixture, 50);
    assert_eq!(first_machine(&fixture)["state"], "ready");
    machine.run("touch /root/out").unwrap();
    fixture.wait_until_nothing_is_billed();
}

#[test]
#[ignore = "needs root, unshare, ip, curl and sshd"]
fn a_reboot_rents_no_second_machine_and_a_power_off_is_released() {
    let Some(fixture) = Fixture::booting().map(Fixture::behind_nat) else { return };
    let run = fixture.start(BLOCKED_JOB);
    let machine = fixture.machine(0);
    shut_agent_down(&machine);
    machine.reboot().unwrap();
    wait_for_lists(&fixture, 4);
    assert_contains(&fixture.stado.run(&["status"]).stdout, "silent for ");
    machine.run(START_AGENT).unwrap();
    wait_until("the job starts again", || run.stdout() == "started\nstarted\n");
    assert_eq!(
        (fixture.vendor.history().len(), &first_machine(&fixture)["silent_since"]),
        (1, &Value::Null)
    );

    shut_agent_down(&machine);
    machine.run("kill $(cat /run/sshd.pid)").unwrap();
    machine.cut_link().unwrap();
    fixture.set("machines.agent_timeout", "2s");
    let name = &machine.instance().name;
    wait_until("it is released", || !fixture.billed().contains(&machine.instance().id));
    let shown = fixture.stado.json(&["instances", "show", name]);
    assert_eq!(shown["record"]["release_reason"], "it shut down and did not come back");
}

#[test]
#[ignore = "needs root, unshare, ip, curl and sshd"]
fn a_machine_that_stopped_itself_is_started_again_for_its_result() {
    let Some(network) = Network::enter().unwrap() else { return };
    let fixture = Fixture::of(&conformance::gcp::DIALECT, Some(&network)).behind_nat();
    fixture.set("machines.abandon_after", "3s");
    fixture.submit(BLOCKED_JOB);
    wait_until("the job starts", || fixture.stado.run(&["logs", "b1"]).stdout == "started\n");
    let machine = fixture.machine(0);
    let instance = machine.instance();
    fixture.kill_coordinator();
    unblock_job(&machine);
    wait_until("it powers off", || {
        let calls = machine.stub_calls().unwrap();
        calls.contains("poweroff") || calls.contains("shutdown")
    });
    fixture.vendor.halt(&instance.id);
    fixture.vendor.set_stock(&instance.offer.instance_type, 0);
    wait_until("it is off", || !machine.is_on());

    let waiting = fixture.stado.spawn(&["wait", "b1"]);
    wait_until("its start is refused", || {
        first_machine(&fixture)["trouble"].to_string().contains("cannot be started")
    });
    let stopped = first_machine(&fixture);
    assert_eq!(stopped["stopped"], true);
    assert!((0.001..0.1).contains(&stopped["usd_per_hour"].as_f64().unwrap()), "{stopped}");
    assert_contains(&fixture.stado.run(&["status"]).stdout, " stopped ");
    assert_contains(&fixture.stado.run(&["status", "b1"]).stdout, "it has stopped");

    fixture.vendor.set_stock(&instance.offer.instance_type, 1);
    wait_until("it runs again", || {
        fixture
            .vendor
            .machines()
            .iter()
            .any(|it| it.status == Status::Running && it.address.is_some())
    });
    machine.run(START_AGENT).unwrap();
    waiting.finish().success();
    assert_eq!(fixture.stado.run(&["logs", "b1"]).stdout, "started\nended\n");
    fixture.wait_until_all_released();
    assert_eq!((&fixture.job("b1")["attempts"], fixture.vendor.history().len()), (&json!(1), 1));
}
