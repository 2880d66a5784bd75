//! Jobs that read and write a bucket.

use std::fs;

use rustix::process::{Signal, kill_process};

use super::{gate, job, local, open_gate, wait_for_log};
use crate::support::{Stado, assert_contains, wait_until};

/// A home with the key of the tests' bucket, and a new folder in that bucket.
fn with_bucket() -> (Stado, String) {
    let stado = local();
    let url = std::env::var("STADO_TEST_BUCKET").unwrap();
    let (endpoint, bucket) = url.rsplit_once('/').unwrap();
    stado.json(&["config", "set", "data.s3.endpoint", endpoint]);
    let put = ["credentials", "item", "put", "--role", "data-s3", "--type", "bundle"];
    stado.run_with_input(&put, &std::env::var("STADO_TEST_BUCKET_KEY").unwrap()).success();
    (stado, format!("s3://{bucket}/{:x}", fastrand::u64(..)))
}

/// A line of `NAME:TEXT` for each line of each file in the folder.
fn contents(stado: &Stado, folder: &str) -> String {
    let line = "cd $STADO_INPUT_DIR/a; grep -r '' | LC_ALL=C sort";
    stado.run(&["run", &format!("--input=a={folder}"), "--", line]).stdout
}

#[test]
#[ignore = "needs a bucket, named by STADO_TEST_BUCKET"]
fn what_a_job_writes_renames_and_deletes_in_a_mount_goes_back_to_the_bucket() {
    let (stado, folder) = with_bucket();
    let mount = format!("--mount=data={folder}");
    let missing = stado.run(&["run", &format!("--input=a={folder}"), "--", "true"]);
    assert_contains(&missing.stderr, "it does not exist, or is empty");

    let first = "cd data; mkdir old; touch empty; ln -s kept link
        for name in kept gone moved old/a file 'a b+%#?é'; do echo 1 >\"$name\"; done";
    let run = stado.run(&["run", &mount, "--", first]).success();
    assert_contains(&run.stderr, "a bucket holds only regular files");
    let second = "cd data; [ -f empty ]; rm -r gone old file; mv moved renamed; mkdir file
        echo 2 >old; echo 2 >file/b; echo 2 >>kept";
    stado.run(&["run", &mount, "--", second]).success();
    let expected = "a b+%#?é:1\nfile/b:2\nkept:1\nkept:2\nold:2\nrenamed:1\n";
    assert_eq!(contents(&stado, &folder), expected);

    let one_object = format!("--mount=kept={folder}/kept");
    let run = stado.run(&["run", &one_object, "--", "chmod u+w kept; echo 3 >kept"]).success();
    assert_contains(&run.stderr, "read-only mount");
    assert_eq!(contents(&stado, &folder), expected);
}

#[test]
#[ignore = "needs a bucket, named by STADO_TEST_BUCKET"]
fn a_running_job_saves_its_mount_and_deletes_only_the_files_that_it_had() {
    let (stado, folder) = with_bucket();
    let mount = format!("--mount=data={folder}");
    let line = format!("echo 1 >data/early; {}; rm data/*; echo 3 >data/late", gate(&stado));
    stado.json(&["submit", &mount, "--", &line]);
    wait_until("the file is saved", || contents(&stado, &folder) == "early:1\n");
    stado.run(&["run", &mount, "--", "cp data/early data/other"]).success();
    open_gate(&stado);
    stado.run(&["wait", "b1"]).success();
    assert_eq!(contents(&stado, &folder), "late:3\nother:1\n");
}

#[test]
#[ignore = "needs a bucket, named by STADO_TEST_BUCKET"]
fn the_jobs_of_a_sweep_share_a_mount_whose_file_each_of_them_replaces() {
    let (stado, folder) = with_bucket();
    let mount = format!("--mount=data={folder}");
    stado.run(&["run", &mount, "--", "echo 0 >data/last"]).success();
    let line = "echo $STADO_INDEX >data/last; echo done >data/$STADO_INDEX";
    stado.run(&["run", &mount, "--array=1-3", "--parallel=1", "--", line]).success();
    assert_eq!(contents(&stado, &folder), "1:done\n2:done\n3:done\nlast:3\n");
}

#[test]
#[ignore = "needs a bucket, named by STADO_TEST_BUCKET"]
fn a_job_fails_if_it_writes_more_to_a_mount_than_the_limit() {
    let (stado, folder) = with_bucket();
    stado.json(&["config", "set", "storage.max_outputs", "1MB"]);
    let line = "echo 1 >data/a; head -c 2M /dev/zero >data/b";
    let run = stado.run(&["run", &format!("--mount=data={folder}"), "--", line]);
    assert_ne!(run.code, Some(0));
    assert_contains(&run.stderr, "raise storage.max_outputs");
    assert_eq!(contents(&stado, &folder), "a:1\n");
}

#[test]
#[ignore = "needs a bucket, named by STADO_TEST_BUCKET"]
fn output_to_has_the_results_of_each_job_as_they_are_fetched() {
    let (stado, folder) = with_bucket();
    let line = r#"cd "$STADO_CHECKPOINT_DIR"; echo $STADO_INDEX >>steps
        if [ $(wc -l <steps) = 1 ]; then echo early >"$STADO_OUTPUT_DIR/first"; exit 1; fi
        echo late >"$STADO_OUTPUT_DIR/second""#;
    let output_to = format!("--output-to={folder}");
    stado.run(&["run", &output_to, "--array=4-5", "--retries=1", "--", line]).success();
    let job = |index| {
        let steps = format!("{index}/checkpoint/steps:{index}\n").repeat(2);
        format!("{steps}{index}/first:early\n{index}/second:late\n")
    };
    assert_eq!(contents(&stado, &folder), job(4) + &job(5));

    let line = "head -c 40M /dev/urandom >large; sha256sum <large";
    let sum = stado.run(&["run", &output_to, "--", line]).success().stdout;
    let input = format!("--input=a={folder}/large");
    let read = stado.run(&["run", &input, "--", "sha256sum <$STADO_INPUT_DIR/a"]);
    assert_eq!(read.success().stdout, sum);
}

#[test]
#[ignore = "needs a bucket, named by STADO_TEST_BUCKET"]
fn a_job_whose_copy_fails_has_not_succeeded_and_keeps_its_results() {
    let (stado, folder) = with_bucket();
    let line = format!("echo started; {}; echo kept >out", gate(&stado));
    let run = stado.spawn(&["run", &format!("--output-to={folder}"), "--", &line]);
    wait_until("the job starts", || run.stdout().contains("started"));
    let put = ["credentials", "item", "put", "--role", "data-s3", "--type", "bundle"];
    stado.run_with_input(&put, r#"{"access_key_id": "a", "secret_access_key": "b"}"#).success();
    wait_until("the new key is used", || {
        let dry_run = ["run", "--dry-run", &format!("--output-to={folder}"), "--", "true"];
        stado.run(&dry_run).stderr.contains("the service refused the key")
    });
    open_gate(&stado);
    assert_contains(&run.finish().stderr, "cannot copy the results to the bucket");
    let job = stado.json(&["status", "b1"])["jobs"][0].take();
    assert_eq!((job["state"].as_str(), job["attempts"].as_u64()), (Some("failed"), Some(1)));
    stado.json(&["results", "b1", "fetched"]);
    assert_eq!(fs::read_to_string(stado.working_folder().join("fetched/out")).unwrap(), "kept\n");
}

#[test]
#[ignore = "needs a bucket, named by STADO_TEST_BUCKET"]
fn the_last_changes_and_the_copy_outlast_a_restart_of_the_agent_and_the_coordinator() {
    let (stado, folder) = with_bucket();
    let flags = [format!("--mount=data={folder}/data"), format!("--output-to={folder}/results")];
    stado.run(&["run", &flags[0], "--", "echo 0 >data/old"]).success();
    let line = format!("echo started; {}; rm data/old; echo 1 | tee data/new out", gate(&stado));
    stado.json(&["submit", &flags[0], &flags[1], "--", &line]);
    wait_for_log(&stado, "b2", "started");
    kill_process(stado.coordinator_pid().unwrap(), Signal::KILL).unwrap();
    open_gate(&stado);
    let record = stado.home().join("agent/attempts/b2.0.1/b2.0.1.record");
    wait_until("it has ended", || fs::read_to_string(&record).unwrap().contains("ended"));
    kill_process(stado.agent_pid().unwrap(), Signal::KILL).unwrap();
    stado.run(&["wait", "b2"]).success();
    assert_eq!(job(&stado, "b2")["attempts"], 1);
    assert_eq!(contents(&stado, &folder), "data/new:1\nresults/out:1\n");
}
