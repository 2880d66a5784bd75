//! Machines that an operator releases or uses, and machines that shut down or stop themselves.

use conformance::isolation::{Machine, Network};
use serde_json::{Value, json};
use stado_sim::{Operation, Status};

use super::rig::{HELD_JOB, Rig, let_go};
use crate::support::{assert_contains, wait_until};

/// What a service manager would start at a boot.
const START_AGENT: &str = "/var/lib/cloud/user-data";
/// Saves a checkpoint when it is told to stop, and ends at once if it finds one.
const SAVING_JOB: &str = r#"cat "$STADO_CHECKPOINT_DIR/state" 2>/dev/null && exit
    trap 'echo saved >"$STADO_CHECKPOINT_DIR/state"; exit 1' TERM
    echo started; while :; do sleep 0.1; done"#;

fn first_machine(rig: &Rig) -> Value {
    rig.stado.json(&["status"])["machines"][0].take()
}

fn shut_agent_down(machine: &Machine) {
    let line = "pid=$(cat /var/lib/stado/agent.lock) && kill -TERM $pid &&
        while kill -0 $pid 2>/dev/null; do sleep 0.05; done";
    machine.run(line).unwrap();
}

/// Until the coordinator has listed the vendor's machines so many more times.
fn wait_for_lists(rig: &Rig, count: usize) {
    let target = rig.vendor.call_count(Operation::List) + count;
    wait_until("more ticks pass", || rig.vendor.call_count(Operation::List) >= target);
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn a_release_of_all_saves_checkpoints_and_rents_nothing_until_the_batches_are_resumed() {
    let Some(rig) = Rig::booting() else { return };
    rig.stado.json(&["quota", "set", "lambda", rig.accelerator(), "--total", "1"]);
    rig.submit(SAVING_JOB);
    wait_until("the job starts", || rig.stado.run(&["logs", "b1"]).stdout == "started\n");
    rig.submit("true");

    let released = rig.stado.run(&["instances", "release", "--all", "--yes"]).success().stdout;
    assert_eq!(
        released,
        "Released 1 machine.\nb1 is paused; `stado update b1 --resume` continues it.\n\
         b2 is paused; `stado update b2 --resume` continues it.\n"
    );
    wait_for_lists(&rig, 4);
    assert_eq!((rig.billed(), rig.vendor.history().len()), (vec![], 1));

    rig.stado.json(&["update", "b1", "--resume"]);
    rig.stado.spawn(&["wait", "b1"]).finish().success();
    assert_contains(&rig.stado.run(&["logs", "b1"]).stdout, "saved\n");
    assert_eq!(rig.job("b2")["state"], "queued");
}

#[test]
#[ignore = "needs root, unshare, ip, curl and sshd"]
fn a_session_keeps_an_idle_machine_and_is_told_why_it_was_released() {
    let Some(rig) = Rig::booting() else { return };
    let run = rig.start(HELD_JOB);
    let name = rig.machine(0).instance().name.clone();
    wait_until("its address is listed", || {
        rig.stado.run(&["ssh", &name, "--", "true"]).code == Some(0)
    });
    let session = rig.stado.spawn(&["ssh", &name, "--", "echo in; sleep 600"]);
    wait_until("it is logged in", || session.stdout() == "in\n");
    rig.set("machines.idle_timeout", "0");
    let_go(&rig.machine(0));
    run.finish().success();
    // For longer than one report of the session counts.
    wait_for_lists(&rig, 50);
    assert_eq!(first_machine(&rig)["state"], "ready");

    rig.set("budget.hourly", "0.01");
    assert_contains(&session.finish().stderr, &format!("{name} was released: at $"));
}

#[test]
#[ignore = "needs root, unshare, ip, curl, ssh and sshd"]
fn a_login_with_the_user_s_own_key_keeps_an_idle_machine_and_what_it_leaves_running_does_not() {
    let Some(rig) = Rig::booting().map(Rig::behind_nat) else { return };
    let run = rig.start(HELD_JOB);
    let machine = rig.machine(0);
    let login = "cd /root; ssh-keygen -q -t ed25519 -N '' -f key; install -D key.pub .ssh/authorized_keys
        setsid --fork ssh -i key -o StrictHostKeyChecking=no 127.0.0.1 \
          'setsid --fork sleep 600 &>/dev/null; touch in; until [ -e out ]; do sleep 0.1; done' &>ssh.log
        timeout 60 sh -c 'until [ -e in ]; do sleep 0.1; done'";
    machine.run(login).unwrap();
    rig.set("machines.idle_timeout", "8s");
    let_go(&machine);
    run.finish().success();
    wait_for_lists(&rig, 50);
    assert_eq!(first_machine(&rig)["state"], "ready");
    machine.run("touch /root/out").unwrap();
    rig.wait_until_nothing_is_billed();
}

#[test]
#[ignore = "needs root, unshare, ip, curl and sshd"]
fn a_reboot_rents_no_second_machine_and_a_power_off_is_released() {
    let Some(rig) = Rig::booting().map(Rig::behind_nat) else { return };
    let run = rig.start(HELD_JOB);
    let machine = rig.machine(0);
    shut_agent_down(&machine);
    machine.reboot().unwrap();
    wait_for_lists(&rig, 4);
    assert_contains(&rig.stado.run(&["status"]).stdout, "silent for ");
    machine.run(START_AGENT).unwrap();
    wait_until("the job starts again", || run.stdout() == "started\nstarted\n");
    assert_eq!(
        (rig.vendor.history().len(), &first_machine(&rig)["silent_since"]),
        (1, &Value::Null)
    );

    shut_agent_down(&machine);
    machine.run("kill $(cat /run/sshd.pid)").unwrap();
    machine.cut_link().unwrap();
    rig.set("machines.agent_timeout", "2s");
    let name = &machine.instance().name;
    wait_until("it is released", || !rig.billed().contains(&machine.instance().id));
    let shown = rig.stado.json(&["instances", "show", name]);
    assert_eq!(shown["record"]["release_reason"], "it shut down and did not come back");
}

#[test]
#[ignore = "needs root, unshare, ip, curl and sshd"]
fn a_machine_that_stopped_itself_is_started_again_for_its_result() {
    let Some(network) = Network::enter().unwrap() else { return };
    let rig = Rig::of(&conformance::gcp::DIALECT, Some(&network)).behind_nat();
    rig.set("machines.abandon_after", "3s");
    rig.submit(HELD_JOB);
    wait_until("the job starts", || rig.stado.run(&["logs", "b1"]).stdout == "started\n");
    let machine = rig.machine(0);
    let instance = machine.instance();
    rig.kill_coordinator();
    let_go(&machine);
    wait_until("it powers off", || {
        let calls = machine.stub_calls().unwrap();
        calls.contains("poweroff") || calls.contains("shutdown")
    });
    rig.vendor.halt(&instance.id);
    rig.vendor.set_stock(&instance.offer.instance_type, 0);
    wait_until("it is off", || !machine.is_on());

    let waiting = rig.stado.spawn(&["wait", "b1"]);
    wait_until("its start is refused", || {
        first_machine(&rig)["trouble"].to_string().contains("cannot be started")
    });
    let stopped = first_machine(&rig);
    assert_eq!(stopped["stopped"], true);
    assert!((0.001..0.1).contains(&stopped["usd_per_hour"].as_f64().unwrap()), "{stopped}");
    assert_contains(&rig.stado.run(&["status"]).stdout, " stopped ");
    assert_contains(&rig.stado.run(&["status", "b1"]).stdout, "it has stopped");

    rig.vendor.set_stock(&instance.offer.instance_type, 1);
    wait_until("it runs again", || {
        rig.vendor.machines().iter().any(|it| it.status == Status::Running && it.address.is_some())
    });
    machine.run(START_AGENT).unwrap();
    waiting.finish().success();
    assert_eq!(rig.stado.run(&["logs", "b1"]).stdout, "started\nended\n");
    rig.wait_until_nothing_is_held();
    assert_eq!((&rig.job("b1")["attempts"], rig.vendor.history().len()), (&json!(1), 1));
}
