//! `--input`, the cache folder, and what `submit` sends and leaves out.

use std::fs::{self, File};
use std::time::Duration;

use rustix::process::Signal;

use super::{gate, local, open_gate, read, shared, wait_for_log, write};
use crate::support::{Frozen, Running, Stado, assert_contains, wait_until, write_random_bytes};

fn stored_bytes(stado: &Stado) -> u64 {
    ["chunks", "manifests"].iter().flat_map(|kind| stado.stored(kind)).map(|it| it.len()).sum()
}

#[test]
fn a_file_and_a_folder_arrive_by_name_and_are_stored_once() {
    let stado = local();
    let file = shared(&stado, "it's a.bin");
    let folder = shared(&stado, "set");
    write_random_bytes(&file, 3, 1);
    write_random_bytes(&folder.join("deep/same.bin"), 3, 1);
    write(&folder.join("labels é.csv"), "cat\n");
    let inputs = [format!("--input=one={}", file.display()), "--input=set=../set".to_owned()];
    let line = format!(
        r#"cd $STADO_INPUT_DIR; cmp one "{}" && diff -r set '{}' && ls"#,
        file.display(),
        folder.display()
    );
    for _ in 0..2 {
        let run = stado.run(&["run", &inputs[0], &inputs[1], "--", &line]).success();
        assert_eq!(run.stdout, "one\nset\n");
        assert_eq!(stored_bytes(&stado) >> 20, 3);
    }
}

#[test]
fn an_input_is_read_only_and_forcing_a_write_affects_no_other_job() {
    let stado = local();
    write_random_bytes(&shared(&stado, "set/large"), 1, 1);
    write(&shared(&stado, "set/small"), "small\n");
    let line = format!(
        "cd $STADO_INPUT_DIR/set; diff -r . '{}' && stat -c %a . large small &&
         chmod u+w . large small && echo spoilt | tee -a large small extra >/dev/null",
        shared(&stado, "set").display()
    );
    let flags = ["--input=set=../set", "--array=1-2", "--parallel=1"];
    let run = stado.run(&[&["run"], &flags[..], &["--", &line]].concat()).success();
    assert_eq!(run.stdout, "555\n444\n444\n".repeat(2));
}

#[test]
fn a_one_line_edit_stores_little_more_than_that_file() {
    let stado = local();
    let folder = stado.working_folder();
    write_random_bytes(&folder.join("weights.bin"), 20, 1);
    let mut random = fastrand::Rng::with_seed(1);
    for number in 0..1000 {
        let text: String = std::iter::repeat_with(|| random.alphanumeric()).take(8000).collect();
        write(&folder.join(format!("src/{number}.txt")), &text);
    }
    let mut totals = Vec::new();
    for line in ["first\n", "second\n"] {
        write(&folder.join("src/500.py"), line);
        assert_eq!(stado.run(&["run", "--", "cat src/500.py"]).success().stdout, line);
        totals.push(stored_bytes(&stado));
    }
    println!("bytes stored after each: {totals:?}");
    assert!(totals[0] > 25 << 20 && totals[1] - totals[0] < 2 << 20, "{totals:?}");
}

#[test]
fn large_or_secret_files_that_are_not_sent_are_reported() {
    let stado = local();
    let folder = stado.working_folder();
    for name in [".git/HEAD", ".env", "small.log", "data/a", "given/.env.local", "given/b"] {
        write(&folder.join(name), "text");
    }
    write(&folder.join(".gitignore"), "data/\n*.log\n");
    File::create(folder.join("data/large")).unwrap().set_len(60 << 20).unwrap();
    let line = "ls -A; ls -A $STADO_INPUT_DIR/in";
    let run = stado.run(&["run", "--input=in=given", "--", line]).success();
    assert_eq!(run.stdout, ".gitignore\nb\n");
    for notice in [
        "Left out as ignored, and large: data. ",
        "Left out .env, ",
        "Left out given/.env.local, ",
        "The job finds given only as $STADO_INPUT_DIR/in.",
    ] {
        assert_contains(&run.stderr, notice);
    }
}

#[test]
fn the_cache_persists_across_batches_and_is_the_default_for_models_and_packages() {
    let stado = local();
    stado.run(&["run", "--", "echo kept >$STADO_CACHE_DIR/file"]).success();
    let line = r#"cat $STADO_CACHE_DIR/file
        for it in $HF_HOME $PIP_CACHE_DIR $UV_CACHE_DIR; do echo ${it#$STADO_CACHE_DIR}; done"#;
    let run = stado.run(&["run", "--env=UV_CACHE_DIR=/own", "--", line]).success();
    assert_eq!(run.stdout, "kept\n/huggingface\n/pip\n/own\n");
}

#[test]
fn an_input_in_a_job_file_is_relative_to_that_file() {
    let stado = local();
    write(&shared(&stado, "project/data.txt"), "found\n");
    let file = "command = 'cp $STADO_INPUT_DIR/it $STADO_OUTPUT_DIR'\ninput = ['it=data.txt']";
    write(&shared(&stado, "project/job.toml"), file);
    stado.run(&["run", "-f", "../project/job.toml"]).success();
    assert_eq!(read(&stado, "stado-results/b1/it"), "found\n");
}

#[test]
fn an_input_that_cannot_be_sent_is_refused_with_the_cause() {
    let stado = local();
    write(&shared(&stado, "file"), "");
    fs::create_dir(shared(&stado, "set")).unwrap();
    std::os::unix::fs::symlink("nowhere", shared(&stado, "set/link")).unwrap();
    for (flags, code, cause) in [
        (&["--input=../file"][..], 2, "write NAME=PATH"),
        (&["--input=../up=../file"], 2, "cannot name an input"),
        (&["--input=a=missing"], 1, "--input a: cannot read missing"),
        (&["--input=a=/dev/null"], 1, "is not a file or a folder"),
        (&["--input=a=../file", "--input=a=../set"], 1, "the name is given twice"),
        (&["--input=a=../set"], 1, "its links must lead somewhere"),
    ] {
        let refused = stado.run(&[&["submit"], flags, &["--", "true"]].concat());
        assert_eq!(refused.code, Some(code), "{refused:?}");
        assert_contains(&refused.stderr, cause);
    }
    assert_eq!(stado.json(&["status"])["counts"]["queued"], 0);
}

#[test]
fn status_shows_the_progress_of_inputs_and_outputs() {
    let stado = local();
    write_random_bytes(&shared(&stado, "data"), 200, 1);
    stado.run(&["run", "--", "true"]).success();
    let agent = stado.agent_pid().unwrap();
    // The agent runs only in short bursts, so that no transfer finishes before it is seen.
    let watch = |frozen: Frozen, what: &str| {
        let mut frozen = Some(frozen);
        wait_until(what, || {
            frozen = None;
            std::thread::sleep(Duration::from_millis(5));
            frozen = Some(Frozen::new(agent));
            std::thread::sleep(Duration::from_millis(150));
            let shown = stado.run(&["status", "b2"]).stdout;
            shown.contains(&format!("running ({what}, ")) && shown.contains(" of 200.00 MiB)")
        });
    };
    let write = "head -c 200M /dev/urandom >$STADO_OUTPUT_DIR/noise";
    let line = format!("{write}; echo written; {}", gate(&stado));
    let frozen = Frozen::new(agent);
    stado.run(&["submit", "--input=data=../data", "--", &line]).success();
    watch(frozen, "uploading");
    wait_for_log(&stado, "b2", "written");
    let frozen = Frozen::new(agent);
    open_gate(&stado);
    watch(frozen, "returning outputs");
}

/// Returns a submit that is suspended before it has sent a fifth of the 200 MiB file `large`.
fn suspended_in_mid_upload(stado: &Stado, line: &str) -> Running {
    let mut seed = 0;
    loop {
        seed += 1;
        write_random_bytes(&stado.working_folder().join("large"), 200, seed);
        let before = stored_bytes(stado);
        let submit = stado.spawn(&["submit", "--", line]);
        while submit.peak_mib().is_some() && stored_bytes(stado) < before + (1 << 20) {
            std::thread::sleep(Duration::from_millis(1));
        }
        submit.suspend();
        if (1 << 20..40 << 20).contains(&(stored_bytes(stado) - before)) {
            return submit;
        }
        submit.signal(Signal::CONT);
        submit.finish().success();
    }
}

#[track_caller]
fn log_of_batch(stado: &Stado, submit: Running) -> String {
    let batch = submit.finish().success().stdout;
    stado.run(&["wait", batch.trim()]).success();
    super::logs(stado, batch.trim())
}

#[test]
fn a_suspended_submit_blocks_no_other_and_succeeds_when_it_continues() {
    let stado = local();
    let first = suspended_in_mid_upload(&stado, "wc -c <large");
    let second = stado.spawn(&["submit", "--", "wc -c <large"]);
    assert_eq!(log_of_batch(&stado, second), "209715200\n");
    first.signal(Signal::CONT);
    assert_eq!(log_of_batch(&stado, first), "209715200\n");
}

#[test]
fn a_suspended_submit_does_not_keep_the_coordinator_running() {
    let stado = local();
    let submit = suspended_in_mid_upload(&stado, "wc -c <large");
    wait_until("the coordinator has left", || stado.coordinator_pid().is_none());
    submit.signal(Signal::CONT);
    assert_eq!(log_of_batch(&stado, submit), "209715200\n");
}

#[test]
fn a_large_file_that_changes_during_upload_is_sent_in_its_new_state() {
    let stado = local();
    let submit = suspended_in_mid_upload(&stado, "cat large");
    write(&stado.working_folder().join("large"), "rewritten\n");
    submit.signal(Signal::CONT);
    assert_eq!(log_of_batch(&stado, submit), "rewritten\n");
}
