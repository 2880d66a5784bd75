//! `--env` and `--env-file`.

use std::fs;

use serde_json::json;
use stado_model::{Command, JobSpec};

use super::{local, logs, shared, write};
use crate::support::{Stado, assert_contains, block_on};

const ENV_FILE: &str = r#"# Settings
export A=plain value # a comment
B = "two\nlines \"quoted\" # kept"   # a comment

C='single $A \n'
D="first
second"
E=
F=${A}/sub#1
G=/opt/x:$UNKNOWN
FROM_SHELL
"#;

#[track_caller]
fn printed(stado: &Stado, flags: &[&str], line: &str) -> String {
    stado.run(&[&["run"], flags, &["--", line]].concat()).success().stdout
}

#[test]
fn a_token_is_masked_and_an_ordinary_value_is_not() {
    let mut stado = local();
    stado.env("HF_TOKEN", "hf_Marker0fTheJob");
    let flags = [
        "--env=HF_TOKEN",
        "--env=DATABASE=postgres://ana:hunter2@db/runs",
        "--env=TOKENIZERS_PARALLELISM=false",
        "--env=MAX_TOKENS=512",
    ];
    let line = "echo $HF_TOKEN ${#HF_TOKEN} $DATABASE $TOKENIZERS_PARALLELISM $MAX_TOKENS";
    let expected = "[redacted] 17 [redacted] false 512\n";
    assert_eq!(printed(&stado, &flags, line), expected);

    stado.run(&["coordinator", "stop"]).success();
    stado.run(&["rerun", "b1"]).success();
    stado.run(&["wait", "b2"]).success();
    assert_eq!(logs(&stado, "b2"), expected);
}

#[test]
fn an_unset_variable_is_refused_without_showing_a_value() {
    let mut stado = local();
    stado.env("TOKEN", "ABC123");
    let refusal = |name| stado.refusal(&["submit", "--env", name, "--", "true"], "");
    assert_contains(&refusal("SEED"), "the variable SEED is not set");
    assert_contains(&refusal("=1"), "write NAME=VALUE");
    assert!(!refusal("ABC123").contains("ABC123"));
}

#[test]
fn an_env_file_accepts_editor_variations_and_is_not_sent() {
    let mut stado = local();
    stado.env("FROM_SHELL", "shell");
    let line = r#"printf '[%s]' "$A" "$B" "${C#*A}" "$D" "${E-unset}" "$F" "${G%:*}" $FROM_SHELL
        test ! -e prod.env"#;
    let expected = "[plain value][two\nlines \"quoted\" # kept][ \\n][first\nsecond][]\
                    [plain value/sub#1][/opt/x][shell]";
    for contents in [ENV_FILE.to_owned(), format!("\u{feff}{}", ENV_FILE.replace('\n', "\r\n"))] {
        write(&stado.working_folder().join("prod.env"), &contents);
        assert_eq!(printed(&stado, &["--env-file=prod.env"], line), expected);
    }
}

#[test]
fn flags_and_reserved_variables_override_an_env_file() {
    let mut stado = local();
    stado.env("S", "secret");
    stado.env("STADO_CREDENTIALS_STORE", "env");
    write(&shared(&stado, "1.env"), "A=1\nB=1\nC=1\nS=1\nlr=1\nSTADO_INDEX=9\nLAMBDA_API_KEY=k");
    write(&shared(&stado, "2.env"), "B=2\nC=2");
    let files = ["--env=C=flag", "--env-file=../1.env", "--env-file=../2.env"];
    let line = "echo $A $B $C ${#S} $lr ${LAMBDA_API_KEY-unset}";
    let run =
        stado.run(&[&["run", "--secret=S", "--grid=lr=5"], &files[..], &["--", line]].concat());
    assert_contains(&run.stderr, "skipping STADO_INDEX, which Stado sets");
    assert_contains(&run.stderr, "skipping LAMBDA_API_KEY, which no job may be given");
    assert_eq!(run.success().stdout, "1 2 flag 6 5 unset\n");
}

#[test]
fn an_ambiguous_env_line_is_refused_by_number_and_never_shown() {
    let stado = local();
    for (line, problem) in [
        ("A=\"marker", "the quote is not closed"),
        ("A=\"marker\nB=\"marker\"", "text follows the closing quote"),
        ("A='it's marker'", "text follows the closing quote"),
        ("A: marker", "write NAME=VALUE"),
        ("marker", "this is not NAME=VALUE"),
        ("A=“marker”", "the value starts with a curly quote"),
        ("A=$(cat marker)", "$(...) and ${NAME:-...} need a shell"),
        ("A=marker\\\nmore", "the value ends with a backslash"),
    ] {
        write(&stado.working_folder().join(".env"), &format!("OK='1\n2'\n{line}\n"));
        let message = stado.refusal(&["submit", "--env-file=.env", "--", "true"], "");
        assert_contains(&message, &format!(".env, line 3: {problem}"));
        assert!(!message.contains("marker"), "{message}");
    }
}

#[test]
fn the_api_takes_plain_values_and_validates_the_spec() {
    let stado = local();
    stado.run(&["run", "--", "true"]).success();
    let submit = |key: &str, spec: &JobSpec| {
        let request = json!({"request_key": key, "spec": spec, "indexes": "0-0"});
        let request = serde_json::from_value(request).unwrap();
        let socket = stado.home().join("stado.sock");
        block_on(async {
            stado_client::Client::over_socket(&socket)
                .unwrap()
                .call(&stado_client::routes::SUBMIT, &request)
                .await
        })
    };
    let mut spec = JobSpec::new(Command::Shell("echo $A".into()));
    spec.env.insert("A".into(), "plain".into());
    submit("first", &spec).unwrap();

    for (spec, problem) in [
        (JobSpec { checkpoint: Some("../up".into()), ..spec.clone() }, "is not a path inside"),
        (JobSpec { discard: vec![String::new()], ..spec.clone() }, "--discard needs a pattern"),
        (JobSpec { shell: Some(" ".into()), ..spec.clone() }, "--shell is empty"),
    ] {
        assert_contains(&format!("{:?}", submit("second", &spec)), problem);
    }
    stado.run(&["wait", "b2"]).success();
    assert_eq!(logs(&stado, "b2"), "plain\n");
}

#[test]
fn a_rerun_accepts_a_sweep_that_sets_the_thread_count_itself() {
    let mut stado = local();
    stado.env("OMP_NUM_THREADS", "three");
    let line = "echo ${#OMP_NUM_THREADS}";
    assert_eq!(printed(&stado, &["--grid=OMP_NUM_THREADS=1,22"], line), "1\n2\n");
    assert_eq!(printed(&stado, &["--array=1-2", "--secret=OMP_NUM_THREADS"], line), "5\n5\n");
    assert_eq!(printed(&stado, &["--array=1-2"], line), "1\n1\n");
    for (old, new, expected) in [("b1", "b4", "2\n"), ("b2", "b5", "5\n"), ("b3.2", "b6", "1\n")] {
        stado.run(&["rerun", old]).success();
        stado.run(&["wait", new]).success();
        assert_eq!(logs(&stado, &format!("{new}.2")), expected);
    }
}

#[test]
fn a_job_does_not_run_if_its_env_values_are_unavailable() {
    let mut stado = local();
    stado.force_sqlite();
    stado.run(&["run", "--env=A=1", "--", "echo ran"]).success();
    stado.run(&["coordinator", "stop"]).success();
    fs::remove_file(stado.home().join("secrets.key")).unwrap();
    stado.run(&["rerun", "b1"]).success();
    crate::support::wait_until("status names the cause", || {
        stado.json(&["status", "b2"]).to_string().contains("the key that sealed the value is gone")
    });
    assert!(!stado.run(&["logs", "b2"]).stdout.contains("ran"));
}
