//! Volumes, and the places at which a job finds its mounts.

use std::fs;
use std::path::Path;

use rustix::process::{Signal, kill_process};

use super::{gate, job, local, logs, open_gate, read, shared, wait_for_log, write};
use crate::support::{Stado, assert_contains, wait_until, write_random_bytes};

/// Each file of the volume `v`, as `name=content`.
fn contents(stado: &Stado, flags: &[&str]) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    let to = folder.path().to_str().unwrap();
    stado.run(&[&["volume", "get", "v", to], flags].concat()).success();
    let files = walkdir::WalkDir::new(to).sort_by_file_name().into_iter().flatten();
    let describe = |path: &Path| {
        let content = fs::read_to_string(path).ok()?;
        Some(format!("{}={}", path.strip_prefix(to).ok()?.display(), content.trim()))
    };
    files.filter_map(|file| describe(file.path())).collect()
}

fn run(stado: &Stado, line: &str) -> String {
    stado.run(&["run", "--mount=v=volume:v", "--", line]).success().stdout
}

#[test]
fn a_volume_is_created_on_first_use_and_has_what_earlier_jobs_left() {
    let stado = local();
    run(&stado, "mkdir -p v/a/b v/empty; echo 1 >v/a/b/one; echo 2 >v/two; ln -s a/b/one v/link");
    assert!(!stado.working_folder().join("stado-results").exists());
    let line = "cat v/link; ls v; rm -r v/two v/link; echo 3 >>v/a/b/one";
    assert_eq!(run(&stado, line), "1\na\nempty\nlink\ntwo\n");
    assert_eq!(contents(&stado, &[]), ["a/b/one=1\n3"]);
    assert_eq!(contents(&stado, &["--version=1"]), ["a/b/one=1", "link=1", "two=2"]);
    let as_input = ["run", "--input=in=volume:v", "--", "cat $STADO_INPUT_DIR/in/a/b/one"];
    assert_eq!(stado.run(&as_input).success().stdout, "1\n3\n");
}

#[test]
fn put_adds_files_and_rm_frees_them() {
    let stado = local();
    write(&shared(&stado, "set/a"), "a");
    write(&shared(&stado, "set/b"), "b");
    write(&shared(&stado, "b"), "new");
    stado.run(&["volume", "put", "v", "../set"]).success();
    let put = stado.run(&["volume", "put", "v", "../b"]).success();
    assert_eq!(put.stdout, "The volume v has 2 files (4 B).\n");
    assert_eq!(contents(&stado, &[]), ["a=a", "b=new"]);
    assert_contains(&stado.run(&["volume", "ls"]).stdout, "v       2        2      4 B");

    let line = format!("head -c 3M /dev/urandom >v/large; {}", gate(&stado));
    stado.json(&["submit", "--mount=v=volume:v", "--", &line]);
    assert_contains(&stado.run(&["volume", "rm", "v"]).stderr, "b1 uses the volume v");
    open_gate(&stado);
    stado.run(&["wait", "b1"]).success();
    assert!(!stado.stored("chunks").is_empty());
    stado.run(&["volume", "rm", "v"]).success();
    for args in
        [&["volume", "get", "v", "out"][..], &["submit", "--input=a=volume:v", "--", "true"]]
    {
        assert_contains(&stado.run(args).stderr, "there is no volume v");
    }
    stado.run(&["coordinator", "stop"]).success();
    let _coordinator = stado.spawn(&["coordinator"]);
    wait_until("its chunks are deleted", || stado.stored("chunks").is_empty());
}

#[test]
fn concurrent_jobs_keep_all_their_files_and_a_conflict_loses_neither_version() {
    let stado = local();
    run(&stado, "cd v; echo 0 >both.txt; echo 0 >edited; echo 0 >dropped");
    let start = |change: &str| {
        let line = format!("echo started; {}; cd v; echo same >same; {change}", gate(&stado));
        stado.json(&["submit", "--mount=v=volume:v", "--", &line]);
    };
    start("echo 2 >both.txt; echo 2 >two; rm edited");
    wait_for_log(&stado, "b2", "started");
    run(&stado, "cd v; echo 3 | tee both.txt three edited; echo same >same; rm dropped");
    open_gate(&stado);
    stado.run(&["wait", "b2"]).success();

    let expected =
        ["both.conflict-b2.0.1.txt=2", "both.txt=3", "edited=3", "same=same", "three=3", "two=2"];
    assert_eq!(contents(&stado, &[]), expected);
    let warnings = job(&stado, "b2")["history"][0]["summary"]["warnings"].to_string();
    assert_contains(&warnings, "saved as \\\"both.conflict-b2.0.1.txt");
    assert_contains(&warnings, "kept although this job deleted it");
    assert!(!warnings.contains("same"), "{warnings}");
}

#[test]
fn the_jobs_of_a_sweep_all_add_to_one_version() {
    let stado = local();
    let line = "echo $STADO_INDEX >deep/v/$STADO_INDEX";
    stado.run(&["run", "--mount=deep/v=volume:v", "--array=1-6", "--", line]).success();
    assert_eq!(contents(&stado, &[]), ["1=1", "2=2", "3=3", "4=4", "5=5", "6=6"]);
    assert_eq!(stado.json(&["volume", "ls", "v"])["versions"].as_array().unwrap().len(), 1);
    assert!(!stado.working_folder().join("stado-results/b1/1").exists());
}

#[test]
fn a_running_job_saves_its_finished_files_which_outlast_its_machine() {
    let stado = local();
    let line = format!(
        "[ $STADO_ATTEMPT = 1 ] || {{ ls v; exit; }}; echo 1 >v/done; exec 3>v/open; echo 1 >&3; {}",
        gate(&stado)
    );
    stado.json(&["submit", "--mount=v=volume:v", "--", &line]);
    let is_saved = || stado.json(&["volume", "ls"])["volumes"][0]["versions"][0].is_object();
    wait_until("it is saved", is_saved);
    assert_eq!(contents(&stado, &[]), ["done=1"]);
    kill_process(stado.agent_pid().unwrap(), Signal::KILL).unwrap();
    stado.run(&["wait", "b1"]).success();
    assert_eq!(logs(&stado, "b1"), "done\n");
}

#[test]
fn the_last_changes_outlast_a_restart_of_both_the_agent_and_the_coordinator() {
    let stado = local();
    let line = format!("echo started; {}; echo 1 >v/late", gate(&stado));
    stado.json(&["submit", "--mount=v=volume:v", "--", &line]);
    wait_for_log(&stado, "b1", "started");
    kill_process(stado.coordinator_pid().unwrap(), Signal::KILL).unwrap();
    open_gate(&stado);
    let record = stado.home().join("agent/attempts/b1.0.1/b1.0.1.record");
    wait_until("it has ended", || fs::read_to_string(&record).unwrap().contains("ended"));
    kill_process(stado.agent_pid().unwrap(), Signal::KILL).unwrap();
    stado.run(&["wait", "b1"]).success();
    assert_eq!(job(&stado, "b1")["attempts"], 1);
    assert_eq!(contents(&stado, &[]), ["late=1"]);
}

#[test]
fn every_job_finds_what_the_setup_wrote_to_a_volume() {
    let stado = local();
    let flags = ["--mount=v=volume:v", "--setup=echo model >v/model", "--array=1-3"];
    let run = stado.run(&[&["run"], &flags[..], &["--", "grep -q model v/model"]].concat());
    assert_eq!(run.code, Some(0), "{run:?}");
}

#[test]
fn a_mount_outside_the_working_folder_leaves_nothing_and_never_covers_a_path() {
    let mut stado = local();
    let home = shared(&stado, "user");
    write(&home.join("own/file"), "mine");
    stado.env("HOME", &home);
    write_random_bytes(&shared(&stado, "weights"), 1, 1);
    let absolute = shared(&stado, "mnt/weights");
    let mount = format!("--mount={}=../weights", absolute.display());
    let line = format!("wc -c <{}; echo $STADO_INDEX >~/new/v/$STADO_INDEX", absolute.display());
    let run = stado.run(&["run", &mount, "--mount=~/new/v=volume:v", "--array=1-2", "--", &line]);
    assert_eq!(run.success().stdout, "1048576\n".repeat(2));
    assert_eq!(contents(&stado, &[]), ["1=1", "2=2"]);
    assert!(!shared(&stado, "mnt").exists() && !home.join("new").exists());

    let refused = stado.run(&["run", "--mount=~/own=volume:v", "--", "true"]);
    assert_contains(&refused.stderr, "own: it exists on this machine");
    assert_eq!(fs::read_to_string(home.join("own/file")).unwrap(), "mine");
}

#[test]
fn a_mount_takes_the_place_of_a_local_folder_and_a_change_to_a_read_only_one_is_reported() {
    let stado = local();
    write(&stado.working_folder().join("data/sample"), "local");
    stado.run(&["run", "--", "echo full >$STADO_OUTPUT_DIR/all"]).success();
    let line = "ls data | tee listing; chmod u+w data; touch data/new";
    let run = stado.run(&["run", "--mount=data=results:b1", "--", line]).success();
    assert_eq!(read(&stado, "stado-results/b2/listing"), "all\n");
    assert_contains(&run.stderr, "changed the read-only mount data");
}

#[test]
fn results_as_a_source_have_the_checkpoint_and_a_folder_for_each_job_of_a_sweep() {
    let stado = local();
    let line = "head -c 900K /dev/urandom >$STADO_CHECKPOINT_DIR/state; seq 30000 >numbers
        echo $STADO_INDEX >>numbers";
    stado.run(&["run", "--array=1-20", "-o", "../fetched", "--", line]).success();
    let line = format!(
        "cd $STADO_INPUT_DIR; for n in $(seq 20); do diff -r all/$n '{0}'/$n || exit; done
         diff -r one '{0}'/7",
        shared(&stado, "fetched").display()
    );
    stado
        .run(&["run", "--input=all=results:b1", "--input=one=results:b1.7", "--", &line])
        .success();
}
