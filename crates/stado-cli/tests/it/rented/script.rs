//! The startup script, on machines that really run it.

use std::fs;

use conformance::isolation::Machine;

use super::fixture::{BLOCKED_JOB, Fixture, unblock_job};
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
    let Some(fixture) = Fixture::booting() else { return };
    let run = fixture.start(BLOCKED_JOB);
    let machine = fixture.machine(0);
    let state = || (agent_pid(&machine), machine.read("/etc/hosts").unwrap());
    let before = state();
    machine.run(SCRIPT).unwrap();
    // In the foreground, the script returns only if it leaves the first agent running and starts no
    // other.
    machine.run("timeout 60 /var/lib/stado/boot").unwrap();
    unblock_job(&machine);
    assert_eq!(run.finish().success().stdout, "started\nended\n");
    assert_eq!(state(), before);
}

#[test]
#[ignore = "needs root, unshare, ip, curl and systemd-analyze"]
fn under_systemd_a_valid_unit_brings_the_agent_back_after_a_reboot() {
    let Some(fixture) = Fixture::booting() else { return };
    let run = fixture.start(BLOCKED_JOB);
    let machine = fixture.machine(0);
    machine.run(&format!("mkdir -p /run/systemd/system && {SCRIPT}")).unwrap();
    assert_contains(&machine.stub_calls().unwrap(), "enable --now --no-block stado-agent.service");
    assert_eq!(machine.run(&format!("systemd-analyze verify {UNIT} 2>&1")).unwrap(), "");

    machine.reboot().unwrap();
    unblock_job(&machine);
    let unit = machine.read(UNIT).unwrap();
    let start = unit.lines().find_map(|line| line.strip_prefix("ExecStart=")).unwrap();
    machine.run(&format!("env -i PATH=$PATH setsid --fork {start} &>/dev/null")).unwrap();
    let run = run.finish().success();
    assert_eq!(run.stdout, "started\nstarted\nended\n");
    assert_eq!(machine.run("hostname").unwrap().trim(), machine.instance().name);
    assert_eq!(fixture.vendor.history().len(), 1);
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn the_agent_starts_although_systemd_refuses_its_unit() {
    let Some(fixture) = Fixture::booting() else { return };
    let run = fixture.start(BLOCKED_JOB);
    let machine = fixture.machine(0);
    machine.reboot().unwrap();
    unblock_job(&machine);
    let broken = "mkdir -p /run/systemd/system && ln -s /bin/false /usr/local/bin/systemctl";
    machine.run(&format!("{broken} && {SCRIPT}")).unwrap();
    run.finish().success();
    assert_eq!(fixture.vendor.history().len(), 1);
}

#[test]
#[ignore = "needs root, unshare, ip, curl and /bin/ls"]
fn an_agent_that_cannot_run_pauses_the_provider_with_its_boot_log_until_it_is_replaced() {
    let Some(fixture) = Fixture::booting() else { return };
    let build = fixture.stado.home().join("agent-build");
    fs::copy("/bin/ls", &build).unwrap();
    fixture.set("agent.binary", build.to_str().unwrap());
    let batch = fixture.submit("true");
    let reason = fixture.waiting_for(&batch, "paused until");
    assert_contains(&reason, "after 3 failed boots");
    assert_contains(&reason, "unrecognized option '--enrolled'");
    assert_contains(&reason, "the agent exited with status 2");
    fixture.wait_until_nothing_is_billed();
    assert_eq!(fixture.vendor.history().len(), 3);

    let fixed = build.with_extension("new");
    fs::copy(env!("CARGO_BIN_EXE_stado"), &fixed).unwrap();
    fs::rename(fixed, build).unwrap();
    fixture.stado.spawn(&["wait", &batch]).finish().success();
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn nothing_is_downloaded_from_a_coordinator_with_another_certificate() {
    let Some(fixture) = Fixture::booting() else { return };
    let elsewhere = format!("{}:1", fixture.address.ip());
    fixture.set("coordinator.listen", &elsewhere);
    let other = Stado::new();
    let url = format!("https://{}", fixture.address);
    other.json(&["config", "set", "coordinator.listen", &fixture.address.to_string()]);
    other.json(&["config", "set", "coordinator.public_url", &url]);
    let impostor = other.spawn(&["coordinator"]);
    let batch = fixture.submit("true");
    let machine = fixture.machine(0);
    wait_until("the script refuses the key", || {
        machine.read(BOOT_LOG).is_ok_and(|log| log.contains("does not match pinned public key"))
    });
    assert!(machine.run("ls /var/lib/stado/stado*").is_err());

    // It keeps retrying, so the right coordinator is found once it is there.
    drop(impostor);
    fixture.set("coordinator.listen", &fixture.address.to_string());
    fixture.stado.spawn(&["wait", &batch]).finish().success();
    assert_eq!(fixture.vendor.history().len(), 1);
}
