//! The startup script, on machines that really run it.

use std::fs;

use conformance::isolation::Machine;

use super::rig::{HELD_JOB, Rig, let_go};
use crate::support::{Stado, assert_contains, wait_until};

const SCRIPT: &str = "/var/lib/cloud/user-data";
const BOOT_LOG: &str = "/var/lib/stado/boot.log";
const UNIT: &str = "/etc/systemd/system/stado-agent.service";

fn agent_pid(machine: &Machine) -> String {
    machine.read("/var/lib/stado/agent.lock").unwrap()
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn running_the_script_again_disturbs_neither_the_agent_nor_its_job() {
    let Some(rig) = Rig::booting() else { return };
    let run = rig.start(HELD_JOB);
    let machine = rig.machine(0);
    let state = || (agent_pid(&machine), machine.read("/etc/hosts").unwrap());
    let before = state();
    machine.run(SCRIPT).unwrap();
    // In the foreground, this returns only if it leaves the first one to it.
    machine.run("timeout 60 /var/lib/stado/boot").unwrap();
    let_go(&machine);
    assert_eq!(run.finish().success().stdout, "started\nended\n");
    assert_eq!(state(), before);
}

#[test]
#[ignore = "needs root, unshare, ip, curl and systemd-analyze"]
fn under_systemd_a_valid_unit_brings_the_agent_back_after_a_reboot() {
    let Some(rig) = Rig::booting() else { return };
    let run = rig.start(HELD_JOB);
    let machine = rig.machine(0);
    machine.run(&format!("mkdir -p /run/systemd/system && {SCRIPT}")).unwrap();
    assert_contains(&machine.stub_calls().unwrap(), "enable --now --no-block stado-agent.service");
    assert_eq!(machine.run(&format!("systemd-analyze verify {UNIT} 2>&1")).unwrap(), "");

    machine.reboot().unwrap();
    let_go(&machine);
    let unit = machine.read(UNIT).unwrap();
    let start = unit.lines().find_map(|line| line.strip_prefix("ExecStart=")).unwrap();
    machine.run(&format!("env -i PATH=$PATH setsid --fork {start} &>/dev/null")).unwrap();
    let run = run.finish().success();
    assert_eq!(run.stdout, "started\nstarted\nended\n");
    assert_eq!(machine.run("hostname").unwrap().trim(), machine.instance().name);
    assert_eq!(rig.vendor.history().len(), 1);
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn the_agent_starts_although_systemd_refuses_its_unit() {
    let Some(rig) = Rig::booting() else { return };
    let run = rig.start(HELD_JOB);
    let machine = rig.machine(0);
    machine.reboot().unwrap();
    let_go(&machine);
    let broken = "mkdir -p /run/systemd/system && ln -s /bin/false /usr/local/bin/systemctl";
    machine.run(&format!("{broken} && {SCRIPT}")).unwrap();
    run.finish().success();
    assert_eq!(rig.vendor.history().len(), 1);
}

#[test]
#[ignore = "needs root, unshare, ip, curl and /bin/ls"]
fn an_agent_that_cannot_run_pauses_the_provider_with_its_boot_log_until_it_is_replaced() {
    let Some(rig) = Rig::booting() else { return };
    let build = rig.stado.home().join("agent-build");
    fs::copy("/bin/ls", &build).unwrap();
    rig.set("agent.binary", build.to_str().unwrap());
    let batch = rig.submit("true");
    let reason = rig.waiting_for(&batch, "paused until");
    assert_contains(&reason, "after 3 failed boots");
    assert_contains(&reason, "unrecognized option '--enrolled'");
    assert_contains(&reason, "the agent exited with status 2");
    rig.wait_until_nothing_is_billed();
    assert_eq!(rig.vendor.history().len(), 3);

    let mended = build.with_extension("new");
    fs::copy(env!("CARGO_BIN_EXE_stado"), &mended).unwrap();
    fs::rename(mended, build).unwrap();
    rig.stado.spawn(&["wait", &batch]).finish().success();
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn nothing_is_downloaded_from_a_coordinator_with_another_certificate() {
    let Some(rig) = Rig::booting() else { return };
    let elsewhere = format!("{}:1", rig.address.ip());
    rig.set("coordinator.listen", &elsewhere);
    let other = Stado::new();
    let url = format!("https://{}", rig.address);
    other.json(&["config", "set", "coordinator.listen", &rig.address.to_string()]);
    other.json(&["config", "set", "coordinator.public_url", &url]);
    let impostor = other.spawn(&["coordinator"]);
    let batch = rig.submit("true");
    let machine = rig.machine(0);
    wait_until("the script refuses the key", || {
        machine.read(BOOT_LOG).is_ok_and(|log| log.contains("does not match pinned public key"))
    });
    assert!(machine.run("ls /var/lib/stado/stado*").is_err());

    // It goes on asking, so the right coordinator is found once it is there.
    drop(impostor);
    rig.set("coordinator.listen", &rig.address.to_string());
    rig.stado.spawn(&["wait", &batch]).finish().success();
    assert_eq!(rig.vendor.history().len(), 1);
}
