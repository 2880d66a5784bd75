//! Why a job failed, `--stall-timeout`, `--keep-on-failure`, and `ssh` to a job on this host.

use std::fs;
use std::process::Command;

use super::{gate, job, local, open_gate, read, shared, wait_for_log, write};
use crate::support::{assert_contains, wait_until};

#[test]
fn the_cause_of_a_failure_is_reported_only_with_evidence() {
    let stado = local();
    let cuda = "echo 'torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB'";
    for (line, code, reason) in [
        ("kill -KILL $$", 137, "signal 9, SIGKILL"),
        ("exit 139", 139, "exit code 139, which a shell gives for SIGSEGV"),
        (&format!("{cuda}; exit 1"), 1, "CUDA out of memory: exit code 1"),
        (&format!("{cuda}; seq 2000; exit 1"), 1, "exit code 1"),
    ] {
        let run = stado.run(&["run", "--", line]);
        assert_eq!(run.code, Some(code));
        assert_contains(&run.stderr, &format!("failed ({reason})"));
    }
    stado.run(&["run", "--", cuda]).success();
}

#[test]
#[ignore = "needs root and unshare"]
fn sigkill_is_reported_as_out_of_memory_if_the_kernel_oom_count_rose() {
    let stado = local();
    let stado_command = stado.command(&[]);
    // The count is a plain file, in a mount namespace of the test's own.
    let script = r#"mount -t tmpfs counts /sys/fs/cgroup || exit
        echo 'oom_kill 4' >/sys/fs/cgroup/memory.events
        "$0" run -- 'echo oom_kill 5 >/sys/fs/cgroup/memory.events; kill -9 $$'
        "$0" run -- 'kill -9 $$'
        "$0" run -- 'echo oom_kill 6 >/sys/fs/cgroup/memory.events; exit 1'"#;
    let mut unshare = Command::new("unshare");
    unshare.args(["--mount", "sh", "-c", script]).arg(stado_command.get_program()).env_clear();
    unshare.envs(stado_command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let ended = unshare.current_dir(stado.working_folder()).output().unwrap();
    assert_eq!(ended.status.code(), Some(1), "{ended:?}");
    let reasons = ["b1", "b2", "b3"].map(|id| job(&stado, id)["reason"].take());
    assert_eq!(
        reasons,
        ["out of memory: the kernel killed it", "signal 9, SIGKILL", "exit code 1"]
    );
}

#[test]
fn status_wait_and_run_show_last_lines_as_a_terminal_would() {
    let stado = local();
    let line = r"[ $STADO_INDEX -lt 60 ] && exit
        seq 20; printf '1%%\r2%%\r\n\033[31mboom\033[0m\a\n'; exit 3";
    let run = stado.run(&["run", "--array=1-64", "--", line]);
    let status = stado.run(&["status", "b1"]);
    let wait = stado.run(&["wait", "b1"]);
    let lines: String = (13..=20).map(|n| format!("  {n}\n")).collect();
    for reported in [&run.stderr, &status.stdout, &wait.stderr] {
        assert_contains(reported, "b1.60 failed (exit code 3) after ");
        assert_contains(reported, &format!("Its last lines:\n{lines}  2%\n  boom\\u{{7}}\n"));
        assert_contains(reported, "2 more failed");
    }
    assert_contains(&stado.run(&["status", "b1.64"]).stdout, "  boom");
    assert!(!stado.run(&["run", "--", "echo boom; exit 3"]).stderr.contains("boom"));
}

#[test]
fn a_stall_timeout_ends_a_silent_job_with_its_outputs_and_spares_one_that_prints() {
    let stado = local();
    let line = format!("echo part >$STADO_OUTPUT_DIR/file; echo began; {}", gate(&stado));
    let chatty = "for n in $(seq 40); do printf '\\r%s' $n; sleep 0.1; done";
    let [stalled, spared] =
        [("1s", &*line, "stalled"), ("3s", chatty, "spared")].map(|(limit, line, to)| {
            stado.spawn(&["run", "--stall-timeout", limit, "-o", to, "--", line])
        });
    let stalled = stalled.finish();
    assert_eq!(stalled.code, Some(124));
    assert_contains(&stalled.stderr, "failed (stalled: no output for 1s)");
    assert_eq!(read(&stado, "stalled/file"), "part\n");
    spared.finish().success();
}

#[test]
fn an_invalid_duration_is_refused() {
    let stado = local();
    for (flag, rule) in [
        ("--stall-timeout=0", "at least 1s"),
        ("--keep-on-failure=0", "more than zero"),
        ("--keep-on-failure=25h", "at most 24h"),
    ] {
        let refused = stado.run(&["submit", flag, "--", "true"]);
        assert_eq!(refused.code, Some(1));
        assert_contains(&refused.stderr, rule);
    }
}

#[test]
fn ssh_enters_a_running_job_and_a_kept_one_with_its_variables_but_no_secret() {
    let mut stado = local();
    stado.env("TOKEN", "a secret value");
    write(&stado.working_folder().join("data"), "sent\n");
    let line = format!("echo own >$TMPDIR/file; echo started; {}; exit 3", gate(&stado));
    let flags = ["--keep-on-failure=1h", "--secret=TOKEN", "--env=ODD=it's $(odd)\n"];
    let run = stado.spawn(&[&["run"], &flags[..], &["--", &line]].concat());
    wait_for_log(&stado, "b1", "started");
    let look = || {
        let line = r#"cat data $TMPDIR/file; echo "$ODD" $STADO_JOB_ID ${TOKEN-unset}; exit 7"#;
        for ssh in
            [stado.run(&["ssh", "b1", "--", line]), stado.run_with_input(&["ssh", "b1"], line)]
        {
            assert_eq!(
                (ssh.code, &*ssh.stdout),
                (Some(7), "sent\nown\nit's $(odd)\n b1.0 unset\n")
            );
            assert_contains(&ssh.stderr, "no secret is written to disk: TOKEN");
        }
    };
    look();
    open_gate(&stado);
    assert_contains(&run.finish().stderr, "`stado ssh b1.0` opens the failed job's folder for ");
    stado.run(&["run", "--no-workdir", "--", "true"]).success();
    stado.run(&["coordinator", "stop"]).success();
    look();
    let script = fs::read_to_string(stado.home().join("agent/attempts/b1.0.1/enter")).unwrap();
    assert!(!script.contains("secret value"));
    assert_contains(&stado.run(&["ssh", "b1", "-NL", "80"]).stderr, "its ports need no -L");
}

#[test]
fn kept_folders_are_deleted_on_expiry_or_success_and_ssh_then_refuses() {
    let stado = local();
    let places = shared(&stado, "places");
    let ran = shared(&stado, "ran");
    for (keep, code) in [("1s", 1), ("1h", 0)] {
        let line = format!("echo $PWD $TMPDIR >>'{}'; exit {code}", places.display());
        assert_eq!(stado.run(&["run", "--keep-on-failure", keep, "--", &line]).code, Some(code));
    }
    for place in fs::read_to_string(places).unwrap().split_whitespace() {
        wait_until(&format!("{place} is deleted"), || !fs::exists(place).unwrap());
    }
    let refused = stado.run(&["ssh", "b1", "--", "touch", ran.to_str().unwrap()]);
    assert_eq!((refused.code, ran.exists()), (Some(1), false));
    assert_contains(&refused.stderr, "b1.0 has ended and its folder is gone");
}

#[test]
fn an_agent_exits_if_its_kept_folders_were_deleted_with_the_home() {
    let mut stado = local();
    stado.force_sqlite();
    assert_eq!(stado.run(&["run", "--keep-on-failure=1h", "--", "false"]).code, Some(1));
    stado.run(&["coordinator", "stop"]).success();
    let lock = fs::File::open(stado.home().join("agent/agent.lock")).unwrap();
    assert!(lock.try_lock().is_err());
    fs::remove_dir_all(stado.home()).unwrap();
    wait_until("the agent leaves", || lock.try_lock().is_ok());
}
