//! Real disks that fill up: small ones in memory, in the test's own mount namespace.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use conformance::isolation::Network;

use super::fixture::{BLOCKED_JOB, Fixture, unblock_job};
use crate::support::{Stado, assert_contains, wait_until};

/// Puts a disk of this size under `folder`, with what the folder held.
fn mount_small_disk(folder: &Path, size: &str) {
    let line = r#"mkdir -p "$0"; mv "$0" "$0.old"; mkdir "$0"
        mount -t tmpfs -o "size=$1,mode=700" small "$0" && cp -a "$0.old/." "$0""#;
    assert!(
        Command::new("sh").args(["-c", line]).arg(folder).arg(size).status().unwrap().success()
    );
}

fn fill(folder: &Path) -> PathBuf {
    let path = folder.join("ballast");
    let mut file = File::create(&path).unwrap();
    while file.write_all(&[0; 4096]).is_ok() {}
    path
}

#[test]
#[ignore = "needs root, unshare, ip, mount and curl"]
fn a_full_store_acknowledges_nothing_and_loses_nothing() {
    let Some(mut fixture) = Fixture::booting() else { return };
    fixture.stado.force_sqlite();
    fixture.set("machines.idle_timeout", "1s");
    mount_small_disk(&fixture.stado.home(), "32m");
    let run = fixture.start(&format!(
        "{BLOCKED_JOB}; seq 50000 >$STADO_OUTPUT_DIR/numbers; touch /var/tmp/ended"
    ));
    let coordinator = fixture.stado.coordinator_pid();
    let ballast = fill(&fixture.stado.home());
    unblock_job(&fixture.machine(0));
    wait_until("the job ends", || fixture.machine(0).read("/var/tmp/ended").is_ok());
    let submit = fixture.stado.spawn(&["submit", "--no-workdir", "--vram", "24", "--", "true"]);
    let status = || fixture.stado.run(&["status"]);
    wait_until("status says so", || status().stderr.contains("database or disk is full"));
    assert_contains(&status().stdout, "1 running");
    assert_eq!((submit.stdout(), fixture.stado.coordinator_pid()), (String::new(), coordinator));

    fs::remove_file(ballast).unwrap();
    assert_eq!(run.finish().success().stdout, "started\nended\n");
    let numbers =
        fs::read_to_string(fixture.stado.working_folder().join("stado-results/b1/numbers"));
    assert_eq!(numbers.unwrap().lines().count(), 50_000);
    assert_eq!(submit.finish().success().stdout, "b2\n");
    fixture.stado.run(&["wait", "b2"]).success();
    assert_eq!(fixture.job("b1")["attempts"], 1);
    fixture.wait_until_all_released();
    assert_eq!(fixture.stado.coordinator_pid(), coordinator);
}

#[test]
#[ignore = "needs root, unshare, ip and mount"]
fn a_small_work_area_is_cleaned_after_each_job_and_takes_none_while_it_is_full() {
    let Some(_namespaces) = Network::enter().unwrap() else { return };
    let mut stado = Stado::new();
    stado.env("WC_PROVIDERS", "local");
    stado.env("PATH", std::env::var_os("PATH").unwrap());
    stado.json(&["config", "init"]);
    let area = stado.home().join("agent");
    mount_small_disk(&area, "32m");
    let leave = |size| format!("head -c {size} /dev/urandom >$STADO_OUTPUT_DIR/file");
    stado.run(&["run", "--array", "1-20", "--parallel", "1", "--", &leave("4M")]).success();
    let agent = stado.agent_pid();

    let overfilled = stado.run(&["run", "--", &leave("64M")]);
    assert_contains(&overfilled.stderr, "disk full");
    let job = |batch| stado.json(&["status", batch])["jobs"][0].take();
    wait_until("its files are gone", || fs::read_dir(area.join("attempts")).unwrap().count() == 0);
    stado.json(&["queue", "pause"]);
    let waiting = stado.spawn(&["run", "--no-workdir", "--", "true"]);
    wait_until("the agent has seen it full", || {
        fill(&area);
        let refusal = stado.run(&["submit", "--dry-run", "--disk", "1TB", "--", "true"]);
        format!("{refusal:?}").contains("0 GB of 32 MB of disk free")
    });
    stado.json(&["queue", "resume"]);
    wait_until("it waits for disk", || job("b3")["waiting"] == "local: no disk is free");
    fs::remove_file(area.join("ballast")).unwrap();
    waiting.finish().success();
    assert_eq!(stado.agent_pid(), agent);
}
