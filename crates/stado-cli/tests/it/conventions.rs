//! What all commands have in common: errors, exit codes, escaping, and the generated references.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use serde_json::json;

use crate::support::{Stado, assert_contains};

#[test]
fn under_json_an_error_is_one_envelope_on_standard_output() {
    let mut stado = Stado::new();
    stado.env("WC_PROVIDERS", "lambda");
    let finished = stado.run(&["config", "validate", "--json"]);
    assert_eq!((finished.code, finished.stderr.as_str()), (Some(1), ""));
    let envelope = json!({
        "status": "error",
        "error_code": "config",
        "retryable": false,
        "message": "lambda provider needs lambda.region (environment override LAMBDA_REGION)",
    });
    assert_eq!(finished.json(), envelope);
}

#[test]
fn wrong_usage_exits_2_with_or_without_json() {
    let stado = Stado::new();
    let finished = stado.run(&["config", "shwo", "--json"]);
    assert_eq!((finished.code, &finished.json()["error_code"]), (Some(2), &json!("refused")));
    assert_contains(finished.json()["message"].as_str().unwrap(), "'show'");

    let finished = stado.run(&["config", "shwo", "--", "--json"]);
    assert_eq!((finished.code, finished.stdout.as_str()), (Some(2), ""));
    assert_contains(&stado.run(&["--json", "--help"]).success().stdout, "Usage: stado");
}

#[test]
fn a_command_without_its_separator_gets_a_tip() {
    let is_tipped = |line: &str| {
        let finished = Stado::new().run(&Vec::from_iter(line.split(' ')));
        assert_eq!(finished.code, Some(2));
        finished.stderr.contains("put `--` before the command")
    };
    for line in ["run python3 train.py --lr 3", "submit --vram 24 nvidia-smi", "ssh b1 ls"] {
        assert!(is_tipped(line), "{line}");
    }
    assert!(!is_tipped("run --vrm 24 -- true") && !is_tipped("overview all"));
}

#[test]
fn a_closed_pipe_is_not_an_error() {
    let stado = Stado::new();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = stado.command(&["config", "show"]).stdout(writer).output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), vec![]));
}

#[test]
fn a_table_shows_control_characters_escaped() {
    let mut stado = Stado::new();
    stado.env("STADO_HOME", "a\u{1b}[2J\nb");
    assert_contains(&stado.run(&["config", "show"]).success().stdout, r"a\u{1b}[2J\nb/store");
}

#[test]
fn an_unrelated_non_utf8_variable_is_ignored() {
    let mut stado = Stado::new();
    stado.env("LEGACY", OsStr::from_bytes(b"\xff"));
    stado.run(&["config", "validate"]).success();
}

#[test]
fn the_reference_pages_are_current() {
    for (name, page) in [
        ("openapi", include_str!("../../../../docs/openapi.json")),
        ("providers", include_str!("../../../../docs/providers.md")),
        ("settings", include_str!("../../../../docs/settings.md")),
        ("commands", include_str!("../../../../docs/commands.md")),
    ] {
        let printed = Stado::new().run(&["reference", name]).success().stdout;
        assert!(printed == page, "docs/{name} is stale; run `cargo xtask docs`");
    }
}

#[test]
fn the_command_reference_needs_no_home_and_leaves_out_what_is_hidden() {
    let mut stado = Stado::new();
    stado.env("STADO_HOME", "");
    let page = stado.run(&["reference", "commands"]).success().stdout;
    assert_contains(&page, "\n## stado credentials item put\n");
    assert_contains(&page, "| `--role <ROLE>` |");
    assert!(!page.contains("## stado reference") && !page.contains("MISPLACED"), "{page}");
}

#[test]
fn completions_need_no_profile_and_omit_hidden_commands() {
    let mut stado = Stado::new();
    stado.env("WC_PROVIDERS", "no-such-vendor");
    for shell in ["bash", "zsh", "Fish", "elvish", "powershell"] {
        let script = stado.run(&["completions", shell]).success().stdout;
        ["repair-rbac", "keep-on-failure"].iter().for_each(|it| assert_contains(&script, it));
        assert!(!script.contains("openapi") && !script.contains("keep-environment"), "{shell}");
    }
    let script = stado.json(&["completions", "bash"])["script"].as_str().unwrap().to_owned();
    assert!(!stado.home().exists());

    let tab = "COMP_WORDS=(stado doctor --la) COMP_CWORD=2; _stado stado --la doctor";
    let file = stado.working_folder().join("tab.bash");
    fs::write(&file, format!("{script}\n{tab}; echo \"${{COMPREPLY[*]}}\"")).unwrap();
    assert_eq!(Command::new("bash").arg(file).output().unwrap().stdout, b"--launch\n");
}

#[test]
fn a_man_page_is_written_for_each_command_that_is_not_hidden() {
    let mut stado = Stado::new();
    stado.env("WC_PROVIDERS", "no-such-vendor");
    stado.run(&["reference", "man", "man/man1"]).success();
    let page = |name: &str| fs::read_to_string(stado.working_folder().join("man/man1").join(name));
    assert_contains(&page("stado.1").unwrap(), r"stado\-doctor(1)");
    assert_contains(&page("stado-credentials-item-put.1").unwrap(), r"\-\-role");
    assert_contains(&page("stado-run.1").unwrap(), r"run\fR [OPTIONS] [\-\- <COMMAND>...]");
    assert!(page("stado-reference.1").is_err() && !stado.home().exists());
}
