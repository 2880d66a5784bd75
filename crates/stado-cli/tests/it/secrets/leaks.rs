//! A credential that the vendor echoes in its errors appears nowhere, with any store.

use std::fs;

use conformance::skarbiec::TOKEN;
use stado_core::ErrorKind;
use stado_sim::{Fault, Operation};

use super::{assert_in_no_file, assert_lacks, skarbiec_for, store_and_grant, words};
use crate::rented::fixture::{Fixture, KEY};
use crate::support::{Stado, assert_contains, database_files, wait_until};

const JOB_SECRET: &str = "hf_Marker0fTheJob";

/// Takes a job through a refused key, a failing vendor and a launch, with all logging on.
fn assert_no_credential_leaks(mut fixture: Fixture) {
    fixture.stado.env("STADO_LOG", "trace");
    fixture.stado.env("HF_TOKEN", JOB_SECRET);
    let mut printed = String::new();
    let mut run = |line: &str| {
        let finished = fixture.stado.run(&words(line));
        printed += &format!("{line}: {}{}\n", finished.stdout, finished.stderr);
    };
    fixture.vendor.revoke_key(KEY);
    run("submit --vram 24 --secret HF_TOKEN -- true");
    fixture.waiting_for("b1", "the key [redacted] is not valid");
    for command in ["instances list", "resources show", "status", "offers", "doctor", "overview"] {
        run(command);
        run(&format!("--json {command}"));
    }

    fixture.vendor.inject(Operation::Launch, [Fault::Refuse(ErrorKind::CredentialRefused)]);
    fixture.vendor.add_key(KEY, "ours");
    let machine = fixture.launched(0);
    fixture.vendor.inject_until_lifted(Operation::ALL, Fault::Refuse(ErrorKind::Unexpected));
    run("cancel b1");
    wait_until("the failure is on record", || {
        fixture.stado.json(&["status"]).to_string().contains("with the key [redacted]")
    });
    for command in ["status", "--json status", "credentials item ls", "config show"] {
        run(command);
    }

    let echoes = |status| {
        let mut answers = fixture.server.exchanges().into_iter().filter(|it| it.status == status);
        answers.any(|it| String::from_utf8_lossy(&it.answer).contains(KEY))
    };
    assert!(echoes(401) && echoes(500));
    assert_contains(&printed, "the key [redacted] is not valid");
    for secret in [KEY, TOKEN, JOB_SECRET] {
        assert_lacks(&printed, printed.as_bytes(), secret);
        assert_lacks("the startup script", machine.script.as_ref().unwrap().as_bytes(), secret);
        let files = assert_in_no_file(&fixture.stado.home(), secret);
        for name in ["coordinator.log", "quotas.json"].iter().chain(database_files()) {
            assert!(files.iter().any(|file| file == name), "{name} is not in {files:?}");
        }
    }
}

#[test]
fn no_credential_leaks_with_the_built_in_store() {
    assert_no_credential_leaks(Fixture::new());
}

#[test]
fn no_credential_leaks_with_the_env_store() {
    let mut fixture = Fixture::new();
    fixture.set("credentials.store", "env");
    fixture.stado.env("LAMBDA_API_KEY", KEY);
    assert_no_credential_leaks(fixture);
}

#[test]
fn no_credential_leaks_with_skarbiec() {
    let fixture = Fixture::new();
    let skarbiec = skarbiec_for(&fixture.stado);
    store_and_grant(&skarbiec, "cloud-lambda", "api_key", KEY);
    assert_no_credential_leaks(fixture);
}

#[test]
fn no_env_value_is_stored_in_the_clear() {
    let mut stado = Stado::new();
    stado.env("WC_PROVIDERS", "local");
    stado.env("STADO_LOG", "trace");
    stado.env("PYTHONPATH", "/marker/of/the/shell");
    let token = format!("--env=HF_TOKEN={JOB_SECRET}");
    fs::write(stado.working_folder().join("prod.env"), "A=marker-of-the-file").unwrap();
    let flags = ["--env=PYTHONPATH", "--env=B=marker-of-the-flag", "--env-file=prod.env", &token];
    let line = "echo $HF_TOKEN ${#A} ${#B} ${#PYTHONPATH}";
    let run = stado.run(&[&["run"], &flags[..], &["--", line]].concat()).success();
    assert_eq!(run.stdout, "[redacted] 18 18 20\n");
    stado.json(&["rerun", "b1"]);
    stado.json(&["wait", "b2"]);
    // The script with which `stado ssh` enters a job holds its unmasked variables while it runs.
    wait_until("the agent has let go of the job", || {
        fs::read_dir(stado.home().join("agent/attempts")).into_iter().flatten().count() == 0
    });

    for value in [JOB_SECRET, "marker-of-the-file", "marker-of-the-flag", "/marker/of/the/shell"] {
        let files = assert_in_no_file(&stado.home(), value);
        for name in ["coordinator.log"].iter().chain(database_files()) {
            assert!(files.iter().any(|file| file == name), "{name} is not in {files:?}");
        }
    }
}

#[test]
#[ignore = "needs root, unshare and ip"]
fn a_rented_machine_gets_a_jobs_secret_and_keeps_it_in_no_file() {
    let Some(mut fixture) = Fixture::booting() else { return };
    fixture.stado.env("STADO_LOG", "trace");
    fixture.stado.env("HF_TOKEN", JOB_SECRET);
    let line = r#"echo "$HF_TOKEN has ${#HF_TOKEN}""#;
    let run = fixture.stado.run(&["run", "--vram", "24", "--secret", "HF_TOKEN", "--", line]);
    assert_eq!(run.success().stdout, format!("[redacted] has {}\n", JOB_SECRET.len()));
    let folder = fixture.machine(0).run("dirname $(find /var /root /opt -name agent.key)").unwrap();
    let search = format!("grep -rlF {JOB_SECRET} {} /var/log || echo none", folder.trim());
    assert_eq!(fixture.machine(0).run(&search).unwrap().trim(), "none");
    assert_in_no_file(&fixture.stado.home(), JOB_SECRET);
}
