//! Commands that are refused before anything is queued or created.

use std::fs;

use serde_json::json;

use super::{local, shared, write};
use crate::support::{Stado, assert_contains};

#[test]
fn with_no_provider_a_job_is_refused_with_advice_that_works() {
    let stado = Stado::new();
    for command in ["run", "submit"] {
        let message = stado.refusal(&[command, "--", "echo ran"], "");
        assert_contains(&message, "`stado config set providers local` or set WC_PROVIDERS=local");
        assert_contains(&message, "`stado setup` adds a vendor");
    }
    stado.run(&["config", "set", "providers", "local"]).success();
    assert_eq!(stado.run(&["run", "--", "echo ran"]).success().stdout, "ran\n");
}

#[test]
fn a_flag_that_does_not_parse_exits_2_with_the_fix() {
    let stado = local();
    let cases = [
        (["--vram", "lots"], "write it as 24, 24GB"),
        (["--gpu", "a10:0"], "as in h100:8"),
        (["--cpus", "0"], "--cpus"),
        (["--array", "5-1"], "as in 1-500"),
        (["--array", "0-1000000"], "split the submission"),
        (["--timeout", "soon"], "90s"),
        (["--timout", "1s"], "'--timeout'"),
        (["--workdir=.", "--no-workdir"], "cannot be used with"),
    ];
    for ([flag, value], fix) in cases {
        let finished = stado.run(&["run", flag, value, "--", "true"]);
        assert_eq!(finished.code, Some(2), "{finished:?}");
        assert_contains(&finished.stderr, fix);
    }
    assert!(!stado.home().exists());
}

#[test]
fn a_wrong_provider_folder_or_profile_is_refused_before_anything_is_made() {
    let stado = local();
    let refusal = |flag, value| stado.refusal(&["run", flag, value, "--", "true"], "");
    assert_contains(&refusal("--provider", "locl"), "did you mean `local`?");
    assert_contains(&refusal("--provider", "lambda"), "error: PROVIDER_NOT_ENABLED");
    assert_contains(&refusal("--workdir", "nowhere"), "--workdir: nowhere is not a folder");
    stado.write_profile("{");
    assert_contains(&refusal("--cpus", "1"), "config.json");
}

#[test]
fn a_job_that_could_not_run_as_asked_is_refused_and_not_queued() {
    let stado = local();
    write(&stado.working_folder().join("file"), "");
    let cases: [(&[&str], _); 7] = [
        (&["--no-workdir", "--cpus", "99999", "--", "true"], "local: this host has"),
        (&["--vram", "9999", "--", "true"], "of disk free; `stado setup` adds a vendor"),
        (&["--memory", "999999GB", "--", "true"], "no enabled provider can run this job"),
        (&["--timeout", "0s", "--", "true"], "more than zero"),
        (&["--env", "CUDA_VISIBLE_DEVICES=1", "--", "true"], "Stado sets CUDA_VISIBLE_DEVICES"),
        (&["--output", "file", "--", "true"], "cannot make the folder file"),
        (&["--", " "], "the command is empty"),
    ];
    for (args, reason) in cases {
        let refused = stado.run(&[&["run", "--json"], args].concat());
        assert_eq!((refused.code, &refused.json()["error_code"]), (Some(1), &json!("refused")));
        assert_contains(&refused.stdout, reason);
    }
    assert_eq!(stado.run(&["status"]).success().stdout, "no jobs\n");
}

#[test]
fn a_checkpoint_folder_pattern_or_shell_that_cannot_work_is_refused_with_the_fix() {
    let stado = local();
    write(&stado.working_folder().join("model.pt"), "");
    let whole_folder = format!("--checkpoint={}", stado.working_folder().display());
    for (flag, problem) in [
        ("--checkpoint=.", "is the whole working folder"),
        ("--checkpoint=", "is the whole working folder"),
        (&whole_folder, "is the whole working folder"),
        ("--checkpoint=..", "is not a path inside the working folder"),
        ("--checkpoint=a/../../b", "is not a path inside the working folder"),
        ("--checkpoint=/var/checkpoints", "is not a path inside the working folder"),
        ("--checkpoint=model.pt", "is a file"),
        ("--checkpoint=model.pt/sub", "is a file"),
        ("--checkpoint=$STADO_CHECKPOINT_DIR", "is saved without this flag"),
        ("--discard=", "--discard needs a pattern"),
        ("--discard=a[z-a]", "write it as in a .gitignore file"),
        ("--shell=", "--shell is empty"),
    ] {
        assert_contains(&stado.refusal(&["submit", flag, "--", "true"], ""), problem);
    }
}

#[test]
fn a_home_too_long_for_a_socket_is_refused_before_it_is_made() {
    let mut stado = local();
    stado.env("STADO_HOME", shared(&stado, &"long".repeat(30)));
    for args in [&["run", "--", "true"][..], &["coordinator"], &["agent"]] {
        assert_contains(&stado.refusal(args, ""), "too long for a socket; set STADO_HOME");
    }
}

#[test]
fn a_damaged_database_is_reported_and_not_modified() {
    let mut stado = local();
    stado.force_sqlite();
    stado.run(&["run", "--", "true"]).success();
    stado.run(&["coordinator", "stop"]).success();
    let path = stado.home().join("stado.db");
    let mut damaged = fs::read(&path).unwrap();
    damaged[4096..].fill(0xff);
    fs::write(&path, &damaged).unwrap();
    for args in [&["status"][..], &["run", "--", "true"]] {
        let finished = stado.run(args);
        assert_eq!(finished.code, Some(1), "{finished:?}");
        assert_contains(&finished.stderr, path.to_str().unwrap());
    }
    assert!(fs::read(&path).unwrap() == damaged);
}
