//! How shell lines run, and when they fail.

use std::path::Path;

use super::{job, local, logs, read, wait_for_log, write, write_program};
use crate::support::{assert_contains, wait_until};

#[test]
fn a_line_runs_in_bash_unless_another_shell_is_named() {
    let stado = local();
    write_program(&stado.working_folder().join("train"), "sleep 0.5; echo trained; touch model");
    write(&stado.working_folder().join("vars"), "false\nA=sourced");
    stado.run(&["run", "--", "./train &> train.log"]).success();
    assert_eq!(read(&stado, "stado-results/b1/train.log"), "trained\n");
    let line = "source vars\n[[ $A == s* ]] && echo $A {1..3}";
    assert_eq!(stado.run(&["run", "--", line]).success().stdout, "sourced 1 2 3\n");
    assert_eq!(stado.run(&["run", "--shell=sh", "--", "echo $0"]).success().stdout, "sh\n");
    let missing = stado.run(&["run", "--shell=no-such-shell", "--", "true"]);
    assert_eq!(
        (missing.code, &*missing.stdout),
        (Some(127), "stado: no-such-shell: command not found\n")
    );
}

#[test]
fn a_command_or_a_setup_stops_at_its_first_failing_line() {
    let stado = local();
    let script = "sh -c 'exit 3'\necho second";
    let named = "stado: exit code 3 from line 1: sh -c 'exit 3'\n";
    let run = stado.run(&["run", "--", script]);
    assert_eq!((run.code, &*run.stdout), (Some(3), named));
    let run = stado.run(&["run", "--setup", script, "--", "echo job"]);
    assert_eq!(
        (run.code, &job(&stado, "b2")["reason"]),
        (Some(3), &"setup failed: exit code 3".into())
    );
    assert!(run.stdout.starts_with(named) && !run.stdout.contains("job"), "{run:?}");
    for lax in ["set +e\nfalse\necho second", "false; echo second"] {
        assert_eq!(stado.run(&["run", "--", lax]).success().stdout, "second\n");
    }
}

#[test]
fn a_failure_before_a_pipe_fails_the_job_and_a_closed_pipe_does_not() {
    let stado = local();
    assert_eq!(stado.run(&["run", "--", "sh -c 'echo crash; exit 3' | tee log"]).code, Some(3));
    assert_eq!(read(&stado, "stado-results/b1/log"), "crash\n");
    assert_eq!(stado.run(&["run", "--", "yes | head -1"]).success().stdout, "y\n");
    write(&stado.working_folder().join("jobs"), "false | cat\nyes | head -1\n");
    stado.run(&["run", "--batch=jobs"]);
    assert_eq!(["b3.1", "b3.2"].map(|id| job(&stado, id)["state"].take()), ["failed", "succeeded"]);
}

#[test]
#[ignore = "needs python3"]
fn pythons_broken_pipe_is_no_failure_and_its_other_exceptions_are() {
    let stado = local();
    stado.run(&["run", "--", "python3 -c 'while True: print(1)' | head -1"]).success();
    assert_eq!(stado.run(&["run", "--", "python3 -c 'print(1); 1/0' | head -1"]).code, Some(1));
    let own = "python3 -c 'raise BrokenPipeError(32, \"Broken pipe\")' | tee log";
    assert_eq!(stado.run(&["run", "--", own]).code, Some(1));
}

#[test]
fn a_job_starts_with_the_variables_that_its_setup_left() {
    let stado = local();
    write_program(
        &stado.working_folder().join("bin/show"),
        r#"echo "$A|$lr|$STADO_INDEX|${GONE-unset}|$KEPT""#,
    );
    let exports =
        "export PATH=$PWD/bin:$PATH A=$'two\\nlines' lr=setup STADO_INDEX=9; unset GONE; cd /";
    for setup in [
        exports.to_owned(),
        format!("{exports}\nexit 0"),
        format!("trap : EXIT\n{exports}"),
        format!("trap : EXIT\n{exports}\nexit"),
        format!("{exports}\nexec true"),
    ] {
        let flags = ["run", "--grid=lr=a,b", "--env=GONE=1", "--env=KEPT=k", "--setup", &setup];
        let run = stado.run(&[&flags[..], &["--", "show", "argv"]].concat()).success();
        assert_eq!(run.stdout, "two\nlines|a|1|unset|k\ntwo\nlines|b|2|unset|k\n", "{setup}");
    }
}

#[test]
#[ignore = "needs python3 with venv"]
fn a_job_runs_the_python_that_its_setup_activated() {
    let stado = local();
    let setup = "python3 -m venv --without-pip v && . v/bin/activate";
    let line = "python3 -c 'import os, sys; print(os.path.relpath(sys.prefix))'";
    for jobs in ["--array=1-1", "--array=1-2"] {
        let run = stado.run(&["run", jobs, "--setup", setup, "--", line]).success();
        assert!(!run.stdout.is_empty() && run.stdout.lines().all(|line| line == "v"), "{run:?}");
    }
}

#[test]
fn env_extends_the_jobs_path() {
    let stado = local();
    let run = stado.run(&["run", "--env=PATH=/opt/x:$PATH", "--", "ls -d /; echo $PATH"]).success();
    assert_eq!(run.stdout, format!("/\n/opt/x:{}\n", std::env::var("PATH").unwrap()));
}

#[test]
fn the_temporary_folder_has_room_for_a_socket_and_is_deleted() {
    let stado = local();
    let run = stado.run(&["run", "--", "touch $TMPDIR/file; cd $TMPDIR; pwd -P"]).success();
    let folder = Path::new(run.stdout.trim());
    assert!(folder.as_os_str().len() + 1 + 65 <= 107, "{folder:?}");
    wait_until("it is deleted", || !folder.exists());
    stado.run(&["coordinator", "stop"]).success();
    wait_until("nothing is left", || !folder.parent().unwrap().exists());
}

#[test]
fn a_job_that_is_stopped_can_still_print_through_its_pipe() {
    let stado = local();
    let trainer = "trap 'sleep 0.3; echo saving; echo saved >model; exit' TERM
        echo up; while :; do sleep 0.05; done 2>/dev/null";
    write_program(&stado.working_folder().join("train"), trainer);
    stado.run(&["submit", "--", "./train | cat | tee log"]).success();
    wait_for_log(&stado, "b1", "up");
    stado.run(&["cancel", "b1"]).success();
    stado.run(&["results", "b1", "out"]).success();
    assert_eq!([read(&stado, "out/model"), read(&stado, "out/log")], ["saved\n", "up\nsaving\n"]);
}

#[test]
#[ignore = "needs python3"]
fn a_job_that_is_stopped_keeps_its_workers_while_it_saves() {
    let stado = local();
    let trainer = "import multiprocessing, signal, time
pool = multiprocessing.get_context('fork').Pool(1)
worker = multiprocessing.active_children()[0]
stopping = []
signal.signal(signal.SIGTERM, lambda *_: stopping.append(1))
print('up')
while not stopping:
    time.sleep(0.05)
time.sleep(0.3)
print('alive', worker.is_alive(), pool.apply(abs, [-7]))";
    write(&stado.working_folder().join("train.py"), trainer);
    stado.run(&["submit", "--", "python3 train.py | tee log"]).success();
    wait_for_log(&stado, "b1", "up");
    stado.run(&["cancel", "b1"]).success();
    assert_contains(&logs(&stado, "b1"), "alive True 7");
}

#[test]
fn a_slow_reader_of_the_jobs_output_can_finish() {
    let stado = local();
    stado.run(&["run", "--", "echo all > >(sleep 1; cat >log)"]).success();
    assert_eq!(read(&stado, "stado-results/b1/log"), "all\n");
}
