//! A job on a machine that boots the script that the adapter sent.

use std::time::Duration;

use serde_json::json;
use stado_core::ErrorKind;
use stado_sim::{Fault, Operation};

use super::fixture::{BLOCKED_JOB, Fixture, KEY, enrolment, unblock_job};
use crate::support::assert_contains;

#[test]
#[ignore = "needs root, unshare, ip, curl and /usr/bin/python3"]
fn a_failed_run_keeps_its_code_and_outputs_and_rm_returns_with_nothing_billed() {
    let Some(fixture) = Fixture::booting() else { return };
    fixture.vendor.set_release_delay(Duration::from_secs(2));
    fixture.copy_training_script();
    let flags = ["run", "--vram", "24", "--rm", "--", "python3 train.py; exit 3"];
    let run = fixture.stado.spawn(&flags).finish();
    assert_eq!((run.code, fixture.billed()), (Some(3), vec![]), "{run:?}");
    assert!(fixture.accuracy("b1") >= 0.9);
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn output_streams_from_a_machine_named_as_its_instance_which_then_takes_the_next_job() {
    let Some(fixture) = Fixture::booting() else { return };
    let run = fixture.start(BLOCKED_JOB);
    let machine = fixture.machine(0);
    let name = &machine.instance().name;
    let listed = &fixture.stado.json(&["instances", "list"])["instances"][0];
    assert_eq!((&listed["name"], &listed["held_by"]), (&json!(name), &json!(["b1.0"])));
    unblock_job(&machine);
    assert_eq!(run.finish().success().stdout, "started\nended\n");

    // Distributed training looks up its own host's name.
    let line = "getent hosts $(hostname) >/dev/null && echo $(hostname) $CUDA_VISIBLE_DEVICES";
    let next = fixture.stado.spawn(&["run", "--vram", "24", "--", line]).finish().success();
    assert_eq!(next.stdout, format!("{name} 0\n"));
    assert_eq!(fixture.vendor.history().len(), 1);
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn the_key_leaks_nowhere_even_if_the_vendor_echoes_it() {
    let Some(mut fixture) = Fixture::booting() else { return };
    fixture.set("credentials.store", "env");
    fixture.stado.env(&fixture.descriptor.env_var("api_key"), KEY);
    fixture.vendor.inject(Operation::Offers, [Fault::Refuse(ErrorKind::CredentialRefused)]);
    fixture.vendor.inject(Operation::Launch, [Fault::FailAfterEffect]);
    let run = fixture.start(&format!("env; {BLOCKED_JOB}"));
    let machine = fixture.machine(0);
    let on_machine = machine.run("cat /proc/[0-9]*/environ /var/lib/stado/*.* /var/log/*; true");
    unblock_job(&machine);
    let run = run.finish().success();
    assert_contains(&run.stdout, "STADO_JOB_ID=");
    assert!(!run.stdout.contains(&enrolment(machine.instance()).token));

    let holds_key = |bytes: &[u8]| bytes.windows(KEY.len()).any(|part| part == KEY.as_bytes());
    assert!(fixture.server.exchanges().iter().any(|exchange| holds_key(&exchange.answer)));
    let script = machine.instance().script.clone().unwrap();
    for text in [script, on_machine.unwrap(), run.stdout, run.stderr] {
        assert!(!text.contains(KEY), "{text}");
    }
    fixture.stado.json(&["coordinator", "stop"]);
    for (path, bytes) in fixture.stado.files() {
        assert!(!holds_key(&bytes.unwrap_or_default()), "{}", path.display());
    }
}

#[test]
#[ignore = "needs root, unshare, ip, curl and cc"]
fn eight_jobs_share_one_machine_of_eight_gpus_each_with_its_own() {
    let Some(fixture) = Fixture::booting() else { return };
    fixture.stado.json(&["quota", "set", "lambda", "nvidia-tesla-v100-16gb", "--total", "8"]);
    // None ends until all eight run, each on a device that no other has.
    let line = "mkdir -p /var/tmp/held && mkdir /var/tmp/held/$CUDA_VISIBLE_DEVICES || exit 1
        until [ $(ls /var/tmp/held | wc -l) = 8 ]; do sleep 0.1; done; echo $CUDA_VISIBLE_DEVICES";
    fixture.stado.json(&["submit", "--gpu", "v100", "--array", "1-8", "--", line]);
    fixture.stado.spawn(&["wait", "b1"]).finish().success();
    let logs = fixture.stado.run(&["logs", "b1"]).success().stdout;
    let mut devices = Vec::from_iter(logs.lines());
    devices.sort_unstable();
    assert_eq!((devices.concat().as_str(), fixture.vendor.history().len()), ("01234567", 1));
}

#[test]
#[ignore = "needs root, unshare, ip and curl"]
fn a_pipeline_under_rm_runs_on_one_machine_under_one_budget_and_leaves_nothing_billed() {
    let Some(fixture) = Fixture::booting() else { return };
    let text = "vram = 24\nbudget = 5\n[jobs.first]\ncommand = 'echo one'\n\
                [jobs.second]\ncommand = 'echo two'\nafter = 'first'";
    std::fs::write(fixture.stado.working_folder().join("job.toml"), text).unwrap();
    let run = fixture.stado.spawn(&["run", "-f", "job.toml", "--rm"]).finish().success();
    assert_eq!(run.stdout, "one\ntwo\n");
    assert_eq!((fixture.vendor.history().len(), fixture.billed()), (1, vec![]));
    let cost = fixture.stado.run(&["cost", "b1"]).success().stdout;
    assert_contains(&cost, "The pipeline b1 to b2 has cost $");
    assert_contains(&cost, " of its budget of $5.00.");
}
