//! `--secret`, on this host.

use std::fs;

use conformance::skarbiec::Health;
use serde_json::{Value, json};

use super::{
    allow_for_jobs, assert_in_no_file, assert_lacks, skarbiec_for, store_and_grant, words,
};
use crate::support::{Stado, assert_contains, database_files, wait_until};

const VALUE: &str = "hf_Marker0fTheJob";
const STORED: &str = "HF_TOKEN=huggingface#token";
/// Prints the value backwards, so that masking does not hide it.
const PRINT_REVERSED: &str = r#"printf '%s\n' "${HF_TOKEN-unset}" | rev"#;

fn local() -> Stado {
    let mut stado = Stado::new();
    stado.write_profile(r#"{"providers": ["local"]}"#);
    stado.env("PATH", std::env::var_os("PATH").unwrap());
    stado
}

#[track_caller]
fn received(stado: &Stado, flags: &[&str]) -> String {
    let printed = stado.run(&[&["run"], flags, &["--", PRINT_REVERSED]].concat()).success().stdout;
    printed.trim_end().chars().rev().collect()
}

#[track_caller]
fn refusal(stado: &Stado, flags: &str) -> String {
    let refused =
        stado.run(&[&words("--json submit")[..], &words(flags), &["--", "true"]].concat());
    assert_eq!((refused.code, &refused.json()["error_code"]), (Some(1), &json!("refused")));
    assert_eq!(stado.json(&["status"])["jobs"], json!([]));
    assert_lacks("the refusal", refused.stdout.as_bytes(), VALUE);
    refused.json()["message"].as_str().unwrap().to_owned()
}

fn put(stado: &Stado, value: &str) {
    let put = words("credentials item put --role HuggingFace --type token");
    stado.run_with_input(&put, &json!({"Token": value}).to_string()).success();
}

fn job(stado: &Stado, id: &str) -> Value {
    stado.json(&["status", id])["jobs"][0].take()
}

/// Queues a job that names `secret` where nothing can run it until [`resume_and_wait`].
fn queue(stado: &Stado, secret: &str) {
    stado.json(&["queue", "pause"]);
    stado.json(&["submit", "--secret", secret, "--", PRINT_REVERSED]);
}

fn resume_and_wait(stado: &Stado) -> Value {
    stado.json(&["queue", "resume"]);
    stado.run(&["wait", "b1"]);
    job(stado, "b1")
}

#[test]
fn the_submitters_variable_reaches_its_job_alone_and_shows_nowhere() {
    let mut stado = local();
    stado.env("STADO_LOG", "trace");
    stado.env("HF_TOKEN", VALUE);
    assert_eq!(received(&stado, &["--secret", "HF_TOKEN"]), VALUE);
    assert_eq!(received(&stado, &[]), "unset");

    let gate = stado.home().with_file_name("gate");
    let line = format!(
        r#"echo "whole $HF_TOKEN" >&2; printf 'cut %.5s' "$HF_TOKEN"
           until [ -e {0} ] || [ ! -d {1} ]; do sleep 0.05; done; printf '%s, %.3s' "${{HF_TOKEN#?????}}" "$HF_TOKEN""#,
        gate.display(),
        stado.home().display()
    );
    let run = stado.spawn(&["run", "--secret", "HF_TOKEN", "--", &line]);
    wait_until("the first read is shown", || stado.run(&["logs", "b3"]).stdout.contains("cut "));
    let files = assert_in_no_file(&stado.home(), VALUE);
    for name in ["coordinator.log", "b3.0.1.record", "log"].iter().chain(database_files()) {
        assert!(files.iter().any(|file| file == name), "{name} is not in {files:?}");
    }
    fs::write(gate, "").unwrap();
    assert_eq!(run.finish().success().stdout, "whole [redacted]\ncut [redacted], hf_");
    assert_lacks("the status", stado.json(&["status"]).to_string().as_bytes(), VALUE);
    assert_in_no_file(&stado.home(), VALUE);
}

#[test]
fn a_sealed_value_survives_a_restart_but_not_the_loss_of_its_key() {
    for key_is_lost in [false, true] {
        let mut stado = local();
        stado.env("HF_TOKEN", VALUE);
        queue(&stado, "HF_TOKEN");
        stado.json(&["coordinator", "stop"]);
        stado.env("HF_TOKEN", "another");
        if key_is_lost {
            let key = stado.files().into_keys().find(|path| path.ends_with("secrets.key"));
            fs::remove_file(key.unwrap()).unwrap();
            let job = resume_and_wait(&stado);
            assert_eq!(job["state"], "failed");
            assert_contains(
                job["reason"].as_str().unwrap(),
                "the key that sealed the value is gone",
            );
        } else {
            assert_eq!(resume_and_wait(&stado)["state"], "succeeded");
            let log = stado.run(&["logs", "b1"]).stdout;
            assert_eq!(log.trim_end().chars().rev().collect::<String>(), VALUE);
        }
    }
}

#[test]
fn a_stored_field_is_given_only_if_allowed_and_with_its_current_value() {
    let stado = local();
    let flags = format!("--secret {STORED}");
    assert_contains(&refusal(&stado, &flags), "add huggingface to agent.skarbiec.roles and");
    allow_for_jobs(&stado, "huggingface", "token");
    assert_contains(&refusal(&stado, &flags), "no live vault item tagged stado:role:huggingface");
    put(&stado, VALUE);
    assert_contains(&refusal(&stado, "--secret A=huggingface#other"), "is not allowed for jobs");
    assert_contains(&refusal(&stado, "--secret A=Cloud-Lambda#api_key"), "no job may be given");

    assert_eq!(received(&stado, &["--secret", STORED]), VALUE);
    put(&stado, "rotated");
    assert_eq!(received(&stado, &["--secret", "HF_TOKEN=HuggingFace#TOKEN"]), "rotated");
    assert_in_no_file(&stado.home(), VALUE);
}

#[test]
fn a_field_that_is_no_longer_allowed_fails_the_attempt_with_the_cause() {
    let stado = local();
    allow_for_jobs(&stado, "huggingface", "token");
    put(&stado, VALUE);
    queue(&stado, STORED);
    stado.json(&["config", "unset", "agent.skarbiec"]);
    stado.json(&["coordinator", "stop"]);
    let job = resume_and_wait(&stado);
    assert_eq!((&job["state"], &job["attempts"]), (&json!("failed"), &json!(1)));
    let reason = job["reason"].as_str().unwrap();
    assert_contains(reason, "the secret HF_TOKEN: huggingface#token is not allowed for jobs");
}

#[test]
fn an_invalid_secret_flag_queues_nothing_and_prints_no_value() {
    let mut stado = local();
    for name in ["HF_TOKEN", "STADO_INDEX"] {
        stado.env(name, VALUE);
    }
    stado.env("HUGE", "x".repeat(70_000));
    for (flags, part) in [
        ("--secret UNSET", "the variable UNSET is not set"),
        (&format!("--secret {VALUE}"), "give its name without a $"),
        (&format!("--secret HF_TOKEN={VALUE}"), "never a value"),
        ("--secret HF_TOKEN=a#b#c", "never a value"),
        (&format!("--secret HF_TOKEN --secret {STORED}"), "names HF_TOKEN twice"),
        ("--secret HF_TOKEN --env HF_TOKEN=1", "with --env and --secret"),
        ("--secret STADO_INDEX", "Stado sets STADO_INDEX"),
        ("--secret HUGE", "over 64 KiB"),
    ] {
        assert_contains(&refusal(&stado, flags), part);
    }
}

#[test]
fn the_env_store_serves_a_role_and_keeps_a_vendors_key_from_jobs() {
    let mut stado = local();
    stado.env("STADO_CREDENTIALS_STORE", "env");
    stado.env("WC_AGENT_SKARBIEC_ROLES", "huggingface");
    stado.env("WC_AGENT_SKARBIEC_SECRET_FIELDS", "huggingface#token");
    for name in ["HUGGINGFACE_TOKEN", "LAMBDA_API_KEY"] {
        stado.env(name, VALUE);
    }
    assert_contains(&refusal(&stado, "--secret LAMBDA_API_KEY"), "no job may be given");
    assert_eq!(received(&stado, &["--secret", STORED]), VALUE);
}

#[test]
fn skarbiec_serves_a_granted_field_unless_its_item_is_a_providers_too() {
    let stado = local();
    let skarbiec = skarbiec_for(&stado);
    allow_for_jobs(&stado, "huggingface", "token");
    let flags = format!("--secret {STORED}");
    assert_contains(&refusal(&stado, &flags), "add read:role:huggingface#token to the grant");

    skarbiec.grant("role:huggingface#token");
    skarbiec.store("both", &["huggingface", "cloud-lambda"], &json!({"token": VALUE})).unwrap();
    assert_contains(&refusal(&stado, &flags), "being also cloud-lambda, is a provider's");
    skarbiec.store("both", &["huggingface"], &json!({"token": VALUE})).unwrap();
    assert_eq!(received(&stado, &["--secret", STORED]), VALUE);
    assert_in_no_file(&stado.home(), VALUE);
}

#[test]
fn while_skarbiec_hangs_other_jobs_run_and_the_one_that_waits_can_be_cancelled() {
    let stado = local();
    let skarbiec = skarbiec_for(&stado);
    allow_for_jobs(&stado, "huggingface", "token");
    store_and_grant(&skarbiec, "huggingface", "token", VALUE);
    let submit = ["submit", "--no-workdir", "--secret", STORED, "--", "true"];

    skarbiec.set_health(Health::Hanging);
    assert_contains(&stado.run(&submit).success().stderr, "slow to give the job's secrets");
    wait_until("b1 is placed", || job(&stado, "b1")["state"] == "running");
    stado.json(&["cancel", "b1"]);
    assert_eq!(received(&stado, &[]), "unset");
    let attempt = job(&stado, "b1")["history"][0].take();
    assert_eq!((&attempt["reason"], &attempt["log_bytes"]), (&json!("cancelled"), &json!(0)));
}

#[test]
fn jobs_wait_out_a_skarbiec_503_and_then_succeed_at_their_first_attempt() {
    let stado = local();
    let skarbiec = skarbiec_for(&stado);
    allow_for_jobs(&stado, "huggingface", "token");
    store_and_grant(&skarbiec, "huggingface", "token", VALUE);
    skarbiec.set_health(Health::Overloaded);
    let run = stado.spawn(&["run", "--array=1-20", "--secret", STORED, "--", "true"]);
    let cause = "its secrets cannot be read";
    wait_until("run says why", || run.stderr().contains(cause));
    wait_until("status says why", || stado.run(&["status"]).stdout.contains(cause));
    assert_contains(&run.stderr(), "HTTP 503: skarbiec request capacity exhausted");
    assert_eq!(received(&stado, &[]), "unset");

    skarbiec.set_health(Health::Up);
    run.finish().success();
    let jobs = stado.json(&["status", "b1"])["jobs"].take();
    assert!(jobs.as_array().unwrap().iter().all(|job| job["attempts"] == 1), "{jobs}");
}
