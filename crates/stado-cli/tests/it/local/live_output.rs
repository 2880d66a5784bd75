//! What `run`, `logs` and `status` show while a job runs.

use std::fs;
use std::process::{Command, Stdio};

use serde_json::json;

use super::gpus::with_two_l4s;
use super::{gate, job, local, open_gate, shared, wait_for_log, write_program};
use crate::support::{assert_contains, wait_until};

#[test]
fn run_prints_each_step_and_ends_with_time_cost_and_outputs() {
    let stado = local();
    let line = "sleep 0.1; echo job | tee $STADO_OUTPUT_DIR/file";
    let setup = format!("echo prepared; {}", gate(&stado));
    // Under --json the log and the steps share standard error, which shows their order.
    let run = stado.spawn(&["--json", "run", "--no-workdir", "--setup", &setup, "--", line]);
    wait_until("the setup prints", || run.stderr().contains("prepared\n"));
    assert_eq!(job(&stado, "b1")["stage"], "setup");
    assert_contains(&stado.run(&["status", "b1"]).stdout, "running (setup)");
    open_gate(&stado);

    let reported = run.finish().success().stderr;
    let lines: Vec<_> = reported.lines().filter(|line| !line.starts_with("waiting: ")).collect();
    let [setup, "prepared", running, "job", last] = lines[..] else { panic!("{reported}") };
    assert!(setup.starts_with("b1.0: setup on ") && setup.ends_with("s, $0.00]"), "{reported}");
    assert!(
        running.starts_with("b1.0: running on ") && running.ends_with("s, $0.00]"),
        "{reported}"
    );
    assert!(last.starts_with("b1.0 succeeded after "), "{reported}");
    assert!(last.ends_with("s and $0.00 in all; outputs are in stado-results/b1"), "{reported}");
    assert!(!reported.contains(['\r', '\x1b']), "{reported:?}");
}

#[test]
fn a_jobs_progress_bar_is_streamed_before_its_line_ends() {
    let stado = local();
    let line = format!(r"printf '\r10%%'; printf '\r\033[1m50%%'; {}", gate(&stado));
    let run = stado.spawn(&["run", "--", &line]);
    wait_until("run draws it", || run.stdout() == "\r10%\r\x1b[1m50%");
    let logs = stado.spawn(&["logs", "b1", "--follow"]);
    wait_until("logs draws it", || logs.stdout() == run.stdout());
    open_gate(&stado);
    assert_eq!(run.finish().success().stdout, logs.finish().success().stdout);
}

#[test]
#[ignore = "needs script"]
fn notes_do_not_overwrite_a_jobs_progress_bar_and_reset_the_terminal() {
    let stado = local();
    let bar = shared(&stado, "bar");
    let frames = r"printf '\033[?25l'; for n in 1 2 3; do printf '\r%s/3' $n; sleep 0.4; done";
    write_program(&bar, frames);
    let run = stado.command(&[]);
    let screen = shared(&stado, "screen");
    let line = format!("'{}' run -- '{}'", run.get_program().display(), bar.display());
    let mut script = Command::new("script");
    script.args(["-qec", &line]).arg(&screen).current_dir(stado.working_folder()).env_clear();
    script.envs(run.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let ended = script.env("TERM", "xterm").stdin(Stdio::null()).output().unwrap();
    assert!(ended.status.success(), "{ended:?}");
    let drawn = "\x1b[?25l\r1/3\r2/3\r3/3\r\n\x1b[0m\x1b[?25h\x1b[Jb1.0 succeeded";
    assert_contains(&fs::read_to_string(screen).unwrap(), drawn);
}

#[test]
fn status_shows_the_use_of_a_running_jobs_own_gpu() {
    let stado = with_two_l4s();
    let busy = shared(&stado, "busy");
    let first = format!("[ -e '{}' ] && echo '12288, 87' || echo '24000, 0'", busy.display());
    let rows =
        format!("echo \"0, NVIDIA L4, 24576, $({first})\"; echo '1, NVIDIA L4, 24576, 9, 5'");
    write_program(&shared(&stado, "bin/nvidia-smi"), &rows);
    let line = format!("touch '{}'; echo started; {}", busy.display(), gate(&stado));
    stado.run(&["submit", "--gpu", "l4", "--", &line]).success();
    wait_for_log(&stado, "b1", "started");
    let expected = json!([{
        "index": 0, "name": "NVIDIA L4", "utilization_percent": 87,
        "memory_used_mib": 12288, "memory_total_mib": 24576,
    }]);
    wait_until("its use is told", || job(&stado, "b1")["gpus"] == expected);
    for args in [&["status"][..], &["status", "b1"]] {
        assert_contains(&stado.run(args).stdout, "b1.0  0: NVIDIA L4  87%  12.0 of 24.0 GiB");
    }
    open_gate(&stado);
    stado.run(&["wait", "b1"]).success();
    assert_eq!(job(&stado, "b1")["gpus"], json!([]));
}
