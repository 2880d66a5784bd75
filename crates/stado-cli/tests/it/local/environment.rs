//! What a job runs with: its folder, its arguments and its variables.

use super::{local, read, shared, write, write_program};
use crate::support::{Stado, assert_contains, wait_until};

const LIST: &str = "find . -type f | LC_ALL=C sort";

#[track_caller]
fn printed(stado: &Stado, args: &[&str]) -> String {
    stado.run(&[&["run"], args].concat()).success().stdout
}

#[test]
fn a_job_runs_in_a_copy_of_the_folder_without_ignored_files() {
    let stado = local();
    let folder = stado.working_folder();
    for name in ["a.log", "data/big", ".env", ".git/HEAD", "sub/naïve name"] {
        write(&folder.join(name), "original");
    }
    write(&folder.join(".gitignore"), "*.log\r\n");
    write(&folder.join(".stadoignore"), "data/\n");
    write_program(&folder.join("go.sh"), "echo changed | tee sub/* >$STADO_OUTPUT_DIR/out");

    let first = stado.run(&["run", "--", "./go.sh"]).success();
    assert_contains(&first.stderr, "Left out .env");
    assert_eq!(read(&stado, "sub/naïve name"), "original");
    assert_eq!(read(&stado, "stado-results/b1/out"), "changed\n");
    let sent = "./.gitignore\n./.stadoignore\n./go.sh\n./sub/naïve name\n";
    assert_eq!(printed(&stado, &["--", LIST]), sent);
    assert_eq!(printed(&stado, &["--workdir", "sub", "--", LIST]), "./naïve name\n");
    assert_eq!(printed(&stado, &["--no-workdir", "--", LIST]), "");
}

#[test]
fn the_output_folder_is_not_sent_unless_it_is_the_working_folder() {
    let stado = local();
    write(&stado.working_folder().join("input"), "");
    write(&stado.working_folder().join("out/earlier"), "");
    assert_eq!(printed(&stado, &["-o", "out", "--", LIST]), "./input\n");
    let line = format!("{LIST} >$STADO_OUTPUT_DIR/list");
    printed(&stado, &["-o", ".", "--", &line]);
    assert_eq!(read(&stado, "list"), "./input\n./out/earlier\n");
}

#[test]
fn one_argument_is_a_shell_line_and_arguments_and_variables_stay_text() {
    let stado = local();
    assert_eq!(printed(&stado, &["--", "echo $((1 + 2)) | tr 3 x"]), "x\n");

    let mark = shared(&stado, "mark");
    let text = format!("a=b; $(touch {0}) `touch {0}` '\" * $HOME \\n\n\u{1b}[2Jé", mark.display());
    let arguments = printed(&stado, &["--", "printf", "[%s]", &text, "", "--json"]);
    assert_eq!(arguments, format!("[{text}][][--json]"));
    let variables = ["--env", &format!("A={text}"), "--env", "B="];
    let line = ["--", r#"printf '[%s]' "$A" "${B-unset}""#];
    assert_eq!(printed(&stado, &[&variables[..], &line].concat()), format!("[{text}][]"));
    assert!(!mark.exists());

    printed(&stado, &["--", ": \u{1b}[2J"]);
    assert_contains(&stado.run(&["status"]).success().stdout, r": \u{1b}[2J");
}

#[test]
fn a_job_finds_programs_where_its_own_submitter_would() {
    let mut stado = local();
    printed(&stado, &["--", "true"]);
    write_program(&shared(&stado, "venv/tool"), "echo found");
    stado.env("PATH", shared(&stado, "venv"));
    assert_eq!(printed(&stado, &["--", "tool", "argument"]), "found\n");
}

fn with_credentials() -> Stado {
    let mut stado = local();
    for name in ["LAMBDA_API_KEY", "AWS_SECRET_ACCESS_KEY", "HF_TOKEN"] {
        stado.env(name, "hunter2");
    }
    stado
}

#[track_caller]
fn assert_no_credential_reaches_a_job(stado: &Stado) {
    let variables = printed(stado, &["--", "env"]);
    assert_contains(&variables, "STADO_JOB_ID=b1.0\n");
    assert!(!variables.contains("hunter2") && !variables.contains("STADO_HOME"), "{variables}");
}

#[test]
fn the_callers_credentials_reach_no_job() {
    assert_no_credential_reaches_a_job(&with_credentials());
}

#[test]
fn a_manually_started_agent_passes_no_credential_to_jobs() {
    let stado = with_credentials();
    let agent = stado.spawn(&["agent"]);
    wait_until("the agent runs", || stado.agent_pid().is_some());
    assert_no_credential_reaches_a_job(&stado);
    assert_contains(&stado.run(&["agent"]).stderr, "another agent is already running");
    stado.run(&["coordinator", "stop"]).success();
    assert_contains(&agent.finish().success().stderr, "dismissed");
}

#[test]
fn a_cpu_sweep_defaults_its_thread_count_to_its_cpus() {
    let stado = local();
    for (flags, threads) in [
        (&["--array=1-2"][..], "1\n1\n"),
        (&["--array=1-2", "--env=OMP_NUM_THREADS=7"], "7\n7\n"),
        (&[], "unset\n"),
    ] {
        let run = stado.run(&[&["run"], flags, &["--", "echo ${OMP_NUM_THREADS-unset}"]].concat());
        assert_eq!(run.success().stdout, threads);
    }
}
