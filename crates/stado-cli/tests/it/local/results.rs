//! Which of the files that a job writes are returned.

use std::path::Path;

use super::{gate, job, local, open_gate, read, shared, wait_for_log, write};
use crate::support::{Stado, assert_contains, wait_until};

/// The files below a folder of the working folder, sorted.
fn files_in(stado: &Stado, folder: &str) -> Vec<String> {
    let root = stado.working_folder().join(folder);
    let name = |path: &Path| Some(path.strip_prefix(&root).ok()?.to_str()?.to_owned());
    let files = stado.files().into_iter().filter(|(_, content)| content.is_some());
    files.filter_map(|(path, _)| name(&path)).filter(|name| name != ".stado-fetched").collect()
}

#[test]
fn only_new_and_changed_files_are_returned() {
    let stado = local();
    for name in ["edited", "same-size", "untouched", "deleted", "outputs/.gitkeep"] {
        write(&stado.working_folder().join(name), "old");
    }
    write(&stado.working_folder().join(".gitignore"), "*.npz\n");
    let line = "echo weights >outputs/model.npz; echo more >>edited; printf new >same-size
        rm deleted; echo job >>extended; echo 1 >$STADO_OUTPUT_DIR/metric";
    let setup = "echo setup >prepared; echo setup >extended";
    for (batch, flag, folder) in [("b1", "--retries=0", ""), ("b2", "--array=1-2", "/2")] {
        stado.run(&["run", flag, "--setup", setup, "--", line]).success();
        let results = format!("stado-results/{batch}{folder}");
        let expected = ["edited", "extended", "metric", "outputs/model.npz", "same-size"];
        assert_eq!(files_in(&stado, &results), expected);
        assert_eq!(read(&stado, &format!("{results}/outputs/model.npz")), "weights\n");
        assert_eq!(read(&stado, &format!("{results}/extended")), "setup\njob\n");
    }
}

#[test]
fn a_failed_and_a_cancelled_job_return_their_files() {
    let stado = local();
    assert_eq!(stado.run(&["run", "--", "echo partial >model; exit 3"]).code, Some(3));
    assert_eq!(read(&stado, "stado-results/b1/model"), "partial\n");

    stado
        .run(&["submit", "--", &format!("echo early >model; echo up; {}", gate(&stado))])
        .success();
    wait_for_log(&stado, "b2", "up");
    stado.run(&["cancel", "b2"]).success();
    stado.run(&["results", "b2", "out"]).success();
    assert_eq!(read(&stado, "out/model"), "early\n");
}

#[test]
fn environments_and_caches_are_left_behind_and_reported_by_every_command() {
    let stado = local();
    let line = "mkdir -p v/lib .cache/x hf pkg/__pycache__ build clone/.git
        touch v/pyvenv.cfg v/lib/a .cache/x/b hf/c pkg/__pycache__/d build/CACHEDIR.TAG clone/.git/e
        touch model scratch.tmp; mkfifo pipe";
    let flags = ["run", "--env=HF_HOME=hf", "--discard=*.tmp", "--", line];
    let run = stado.run(&flags).success();
    assert_eq!(files_in(&stado, "stado-results/b1"), ["model"]);
    let others = [&["wait", "b1"][..], &["results", "b1", "out"]].map(|it| stado.run(it).success());
    for reported in others.iter().chain([&run]) {
        for name in ["v/", ".cache/", "hf/", "build/", "clone/.git/", "scratch.tmp", "pipe"] {
            assert_contains(&reported.stderr, name);
        }
        assert!(!reported.stderr.contains("__pycache__"), "{reported:?}");
    }
}

#[test]
fn a_link_is_followed_only_to_files_that_the_job_made() {
    let stado = local();
    let outside = shared(&stado, "outside");
    let input = shared(&stado, "input");
    write(&outside.join("old"), "there before");
    write(&input, "input");
    write(&stado.working_folder().join("runs/sent"), "sent");
    let line = format!(
        r#"mkdir runs/7; echo seven >runs/7/model; ln -s 7 runs/latest; ln -s .. runs/7/up
        echo temporary >$TMPDIR/t; echo new >'{0}/new'; echo cached >$STADO_CACHE_DIR/c
        ln -s $TMPDIR/t '{0}/new' '{0}/old' '{0}' $STADO_CACHE_DIR/c $STADO_INPUT_DIR/in runs/sent .
        ln -s nothing dangling; ln -s $PWD/runs $STADO_OUTPUT_DIR/all"#,
        outside.display()
    );
    let setup = "sleep 0.1";
    let input = format!("--input=in={}", input.display());
    let run = stado.run(&["run", &input, "--setup", setup, "--", &line]).success();
    let expected =
        ["all/7/model", "all/latest/model", "new", "runs/7/model", "runs/latest/model", "t"];
    assert_eq!(files_in(&stado, "stado-results/b1"), expected);
    assert_eq!(read(&stado, "stado-results/b1/runs/latest/model"), "seven\n");
    for name in ["old", "outside", "sent", "dangling", "a link to an input", "into a cache"] {
        assert_contains(&run.stderr, name);
    }
}

#[test]
fn a_name_in_both_the_output_folder_and_the_working_folder_loses_neither_file() {
    let stado = local();
    let line =
        "echo a >model; echo b >$STADO_OUTPUT_DIR/model; echo c >same; cp same $STADO_OUTPUT_DIR
        mkdir logs; echo d >logs/1; echo e >$STADO_OUTPUT_DIR/logs";
    let run = stado.run(&["run", "--", line]).success();
    let expected = ["logs", "model", "same", "working-folder/logs/1", "working-folder/model"];
    assert_eq!(files_in(&stado, "stado-results/b1"), expected);
    assert_eq!(read(&stado, "stado-results/b1/model"), "b\n");
    assert_contains(&run.stderr, "working-folder/");
}

#[test]
fn the_last_checkpoint_is_returned_with_the_results() {
    let stado = local();
    stado.run(&["run", "--", "echo final >$STADO_CHECKPOINT_DIR/model"]).success();
    assert_eq!(read(&stado, "stado-results/b1/checkpoint/model"), "final\n");

    // The folder must not exist beforehand, since a script takes it as the sign to resume.
    let line = "mkdir out out/ckpt; echo 1 >out/ckpt/a; echo 2 >out/ckpt/b.tmp; echo 3 >out/plot";
    stado.run(&["run", "--checkpoint=out/ckpt", "--", line]).success();
    assert_eq!(files_in(&stado, "stado-results/b2"), ["out/ckpt/a", "out/ckpt/b.tmp", "out/plot"]);
    stado.run(&["run", "--checkpoint=out/ckpt", "--discard=*.tmp", "--", line]).success();
    assert_eq!(files_in(&stado, "stado-results/b3"), ["out/ckpt/a", "out/plot"]);
    stado.run(&["run", "--checkpoint=out/ckpt", "--discard=ckpt/", "--", line]).success();
    assert_eq!(files_in(&stado, "stado-results/b4"), ["out/plot"]);

    // Files left by a crash may be incomplete, so they are returned but not used as a checkpoint.
    let crash = "echo last >$STADO_CHECKPOINT_DIR/model; kill -KILL $$";
    assert_eq!(stado.run(&["run", "--", crash]).code, Some(137));
    assert_eq!(read(&stado, "stado-results/b5/checkpoint/model"), "last\n");
}

#[test]
fn a_retry_resumes_from_the_scripts_own_folder_with_its_links_and_times() {
    let stado = local();
    let line =
        "if [ -d ckpt ]; then cat ckpt/latest; readlink ckpt/latest; ls -t ckpt/step*; exit; fi
        mkdir ckpt; for n in 9 10 2; do echo $n >ckpt/step$n; sleep 0.02; done
        ln -s step2 ckpt/latest; exit 1";
    let run = stado.run(&["run", "--checkpoint=ckpt", "--retries=1", "--", line]).success();
    assert_eq!(run.stdout, "2\nstep2\nckpt/step2\nckpt/step10\nckpt/step9\n");
    assert_eq!(read(&stado, "stado-results/b1/ckpt/latest"), "2\n");
}

#[test]
fn results_over_the_limit_return_what_fits_and_report_the_rest() {
    let mut stado = local();
    stado.env("STADO_STORAGE_MAX_OUTPUTS", "4MB");
    let line = "head -c 20000000 /dev/urandom >model.bin; echo 0.93 >metric";
    let run = stado.run(&["run", "--retries=2", "--", line]);
    assert_eq!((run.code, job(&stado, "b1")["attempts"].as_u64()), (Some(1), Some(1)), "{run:?}");
    assert_eq!(files_in(&stado, "stado-results/b1"), ["metric"]);
    assert_contains(&run.stderr, "model.bin");
    assert_contains(&run.stderr, "storage.max_outputs");
    assert!(job(&stado, "b1")["history"][0]["output_bytes"].as_u64().unwrap() < 1000);
}

#[test]
fn a_checkpoint_over_the_limit_is_reported_at_its_first_save() {
    let mut stado = local();
    stado.env("STADO_STORAGE_MAX_OUTPUTS", "4MB");
    let line =
        format!("head -c 8000000 /dev/urandom >$STADO_CHECKPOINT_DIR/state; {}", gate(&stado));
    let run = stado.spawn(&["run", "--", &line]);
    wait_for_log(&stado, "b1", "over storage.max_outputs");
    wait_until("run says so", || (run.stdout() + &run.stderr()).contains("storage.max_outputs"));
    wait_until("status says so", || stado.run(&["status", "b1"]).stdout.contains("max_outputs"));
    open_gate(&stado);
    let run = run.finish();
    assert_eq!(run.code, Some(1));
    assert_contains(&run.stderr, "checkpoint/state");
}

#[test]
fn the_files_of_a_running_job_can_be_fetched_whole_or_in_part() {
    let stado = local();
    write(&stado.working_folder().join("code"), "sent");
    let line = format!(
        "echo 1 >$STADO_OUTPUT_DIR/loss.csv; head -c 2M /dev/urandom >model; echo 1 >v/kept
         echo 1 >$STADO_CHECKPOINT_DIR/step; {}; echo 2 >>$STADO_OUTPUT_DIR/loss.csv",
        gate(&stado)
    );
    stado.json(&["submit", "--mount=v=volume:v", "--", &line]);
    wait_until("it has a checkpoint", || job(&stado, "b1")["checkpoint"].is_object());

    let part = stado.run(&["results", "b1", "part", "--include=*.csv"]).success();
    assert_contains(&part.stderr, "b1 has not ended");
    assert_eq!(files_in(&stado, "part"), ["loss.csv"]);
    assert!(stado.stored("chunks").is_empty());
    stado.run(&["results", "b1"]).success();
    assert_eq!(files_in(&stado, "stado-results/b1"), ["checkpoint/step", "loss.csv", "model"]);

    open_gate(&stado);
    stado.run(&["wait", "b1"]).success();
    stado.run(&["results", "b1"]).success();
    assert_eq!(read(&stado, "stado-results/b1/loss.csv"), "1\n2\n");
}

#[test]
fn background_processes_left_by_a_job_are_reported() {
    let run = local().run(&["run", "--", "sleep 100 &"]).success();
    assert_contains(&run.stderr, "the job ended while sleep still ran");
}

#[test]
#[ignore = "needs python3"]
fn the_resumed_example_gives_the_same_model_as_an_uninterrupted_run() {
    let stado = local();
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/train");
    let workdir = format!("--workdir={}", example.display());
    let line = "python3 train.py --epochs $((STADO_ATTEMPT * 10 + 10)) | tee train.log
        [ $STADO_ATTEMPT = 2 ]";
    let flags = ["run", &workdir, "--checkpoint=checkpoints", "--retries=1", "--", line];
    stado.run(&flags).success();
    assert_contains(&read(&stado, "stado-results/b1/train.log"), "resuming after epoch 20");
    stado.run(&["run", &workdir, "--", "python3", "train.py"]).success();
    let model = |batch| read(&stado, &format!("stado-results/{batch}/outputs/model.json"));
    assert_eq!(model("b1"), model("b2"));
}

#[test]
fn files_written_before_a_resume_are_not_lost() {
    let stado = local();
    let line = "mkdir -p ck out; if [ -e ck/s ]; then echo 2 >>out/rows; exit; fi
        echo best >out/best; echo 1 >>out/rows; touch ck/s; exit 1";
    let retried = stado.run(&["run", "--checkpoint=ck", "--retries=1", "--", line]).success();
    stado.run(&["run", "--checkpoint=ck", "--", line]);
    stado.run(&["rerun", "b2", "--resume"]).success();
    stado.run(&["wait", "b3"]).success();
    let rerun = stado.run(&["results", "b3"]).success();
    for (reported, batch, first) in [(retried, "b1", "b1.0.1"), (rerun, "b3", "b2.0.1")] {
        let file = |name: &str| read(&stado, &format!("stado-results/{batch}/{name}"));
        let earlier = file(&format!(".stado-replaced/{first}/out/rows"));
        assert_eq!([file("out/best"), file("out/rows"), earlier], ["best\n", "2\n", "1\n"]);
        assert_contains(&reported.stderr, "The job wrote out/rows again after it resumed");
    }
}
