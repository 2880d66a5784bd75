//! Each job has its own working folder.

use std::collections::BTreeSet;

use super::{job, local, logs, read, shared, write};
use crate::support::{Stado, assert_contains};

/// A shell command that waits until as many jobs have reached it as the host runs at once, up to two.
fn barrier(stado: &Stado) -> String {
    let folder = shared(stado, "arrived");
    let jobs = std::thread::available_parallelism().unwrap().get().min(2);
    // A host that is busy takes one job at a time, so the wait is bounded.
    format!(
        "mkdir -p '{0}'; touch '{0}'/$STADO_JOB_ID; for _ in {{1..60}}; do \
         [ $(ls '{0}' | wc -l) -ge {jobs} ] && break; sleep 0.05; done",
        folder.display()
    )
}

#[test]
fn a_script_that_resumes_from_its_folder_gives_each_grid_value_its_own_model() {
    let stado = local();
    let script = format!(
        "mkdir -p checkpoints outputs; [ -e checkpoints/last ] || echo $lr >checkpoints/last
        {}; cp checkpoints/last outputs/model",
        barrier(&stado)
    );
    write(&stado.working_folder().join("train.sh"), &script);
    for (batch, parallel) in [("b1", "--parallel=3"), ("b2", "--parallel=1")] {
        stado.run(&["run", "--grid=lr=0.01,0.3,3", parallel, "--", "bash train.sh"]).success();
        let model = |job| read(&stado, &format!("stado-results/{batch}/{job}/outputs/model"));
        assert_eq!([1, 2, 3].map(model), ["0.01\n", "0.3\n", "3\n"]);
    }
}

#[test]
fn changes_to_the_working_folder_do_not_reach_the_next_job() {
    let stado = local();
    for name in ["appended", "in-place", "mode", "deleted", "folder/a", "swapped/b", "locked/c"] {
        write(&stado.working_folder().join(name), "sent\n");
    }
    let setup = "head -c 3000000 /dev/zero >large; ln -s appended link; chmod 555 locked
        mkdir v; touch v/pyvenv.cfg; echo module >v/small; head -c 100000 /dev/zero >v/large";
    let line = format!(
        "find . -printf '%p %y %m %l\\n' -type f -printf '%T@\\n' -exec cksum {{}} + | sort | cksum
        {}
        echo job >>appended; chmod 600 mode; rm deleted link; mv folder renamed; chmod 700 locked
        for f in in-place large v/small v/large; do printf X | dd of=$f conv=notrunc status=none; done
        rm -r swapped v/large locked/c; touch swapped v/large v/added; ln -s mode link; chmod 500 .",
        barrier(&stado)
    );
    stado.run(&["run", "--array=1-6", "--setup", setup, "--", &line]).success();
    let seen = BTreeSet::from_iter((1..=6).map(|index| logs(&stado, &format!("b1.{index}"))));
    assert_eq!(seen.len(), 1, "{seen:?}");

    let run = stado.run(&["run", "--array=1-3", "--parallel=1", "--", "cat appended; rm -rf $PWD"]);
    assert_eq!(run.success().stdout, "sent\n".repeat(3));
}

#[test]
fn paths_written_by_setup_resolve_to_the_jobs_own_folder() {
    let stado = local();
    let setup = "mkdir data; export DATA=$PWD/data OUT=$STADO_OUTPUT_DIR; echo $PWD/data >path
        ln -s $PWD/data link";
    let line = format!(
        "for d in $DATA $(cat path) link; do echo $STADO_INDEX >>$d/who; done; {}; cp data/who $OUT",
        barrier(&stado)
    );
    stado.run(&["run", "--array=1-4", "--setup", setup, "--", &line]).success();
    for index in 1..=4 {
        assert_eq!(
            read(&stado, &format!("stado-results/b1/{index}/who")),
            format!("{index}\n").repeat(3)
        );
    }
}

#[test]
fn the_parent_folder_is_private_to_the_job_and_its_files_are_returned() {
    let stado = local();
    let line = "mkdir ../outputs; echo $STADO_INDEX >>../shared; cp ../shared ../outputs/model
        echo $STADO_INDEX >>../../above; [ -d ../work ]";
    stado.run(&["run", "--array=1-3", "--setup=echo setup >../shared", "--", line]).success();
    let model = |job| read(&stado, &format!("stado-results/b1/{job}/parent-folder/outputs/model"));
    assert_eq!([1, 3].map(model), ["setup\n1\n", "setup\n3\n"]);
    assert_eq!(read(&stado, "stado-results/b1/3/parent-folder/parent-folder/above"), "3\n");
}

#[test]
fn the_large_files_of_an_environment_are_not_copied() {
    let stado = local();
    let setup =
        "mkdir v; touch v/pyvenv.cfg; head -c 20000000 /dev/zero >v/lib.so; stat -c %i v/lib.so";
    let line = format!("stat -c %i v/lib.so; {}", barrier(&stado));
    let run = stado.run(&["run", "--array=1-4", "--setup", setup, "--", &line]).success();
    assert_eq!((run.stdout.lines().count(), BTreeSet::from_iter(run.stdout.lines()).len()), (5, 1));
}

#[test]
fn a_write_to_the_setups_own_folder_fails_its_job_and_reaches_no_later_one() {
    let stado = local();
    let link = shared(&stado, "app").display().to_string();
    let setup = format!("echo setup >state; ln -sfn $PWD '{link}'");
    let line = format!("cat state; [ $STADO_INDEX = 2 ] || echo job >'{link}/state'");
    stado.run(&["run", "--array=1-2", "--parallel=1", "--setup", &setup, "--", &line]);
    assert_contains(job(&stado, "b1.1")["reason"].as_str().unwrap(), r#"a job changed "state""#);
    assert_eq!(
        (&job(&stado, "b1.2")["state"], &*logs(&stado, "b1.2")),
        (&"succeeded".into(), "setup\n")
    );
}

#[test]
#[ignore = "needs python3 with venv"]
fn pythonpath_and_editable_installs_import_the_jobs_own_copy() {
    let mut stado = local();
    write(&stado.working_folder().join("pyproject.toml"), "");
    let module = "import os, pathlib
def save():
    with open(pathlib.Path(__file__).parents[2] / 'model', 'a') as model:
        model.write(os.environ['STADO_INDEX'])";
    write(&stado.working_folder().join("src/lib/__init__.py"), module);
    // The two forms of an editable install that `pip install -e .` leaves.
    let site = "$(python -c 'import site; print(site.getsitepackages()[0])')";
    let by_path = format!("echo $PWD/src >{site}/lib.pth");
    let by_finder = format!(
        r#"echo 'import __editable___lib' >{site}/lib.pth; cat >{site}/__editable___lib.py <<E
import importlib.util, sys
MAPPING = {{'lib': '$PWD/src/lib'}}
class Finder:
    def find_spec(name, *_):
        if name in MAPPING:
            return importlib.util.spec_from_file_location(name, MAPPING[name] + '/__init__.py')
sys.meta_path.append(Finder)
E
python -c 'import lib'"#
    );
    let venv = |at: &str| format!("python3 -m venv --without-pip {at}; . {at}/bin/activate");
    let setups = [
        format!("{}; export PYTHONPATH=$PWD/src", venv("v")),
        format!("{}; {by_path}", venv("v")),
        format!("{}; {by_finder}", venv("v")),
        format!("{}; {by_path}", venv("$STADO_CACHE_DIR/a")),
        format!("{}; {by_finder}", venv("$STADO_CACHE_DIR/b")),
    ];
    for (batch, setup) in (1..).zip(&setups) {
        let line = ["--", "python", "-c", "import lib; lib.save()"];
        stado.run(&[&["run", "--array=1-3", "--setup", setup], &line[..]].concat()).success();
        let model = |job| read(&stado, &format!("stado-results/b{batch}/{job}/model"));
        assert_eq!([1, 2, 3].map(model), ["1", "2", "3"], "{setup}");
    }

    // The cases: an install by an ended batch, an install of the submitter's folder, and their
    // PYTHONPATH.
    let python = stado.home().join("agent/cache/a/bin/python").display().to_string();
    let sweep = |stado: &Stado, batch: &str, setup: &str, python: &str| {
        let line = ["--", python, "-c", "import lib; lib.save()"];
        stado.run(&[&["run", "--array=1-2", "--setup", setup], &line[..]].concat()).success();
        assert_eq!(read(stado, &format!("stado-results/{batch}/2/model")), "2");
        assert!(!stado.working_folder().join("model").exists());
    };
    sweep(&stado, "b6", "true", &python);
    let source = stado.working_folder().join("src");
    let install = by_path.replace("$PWD/src", source.to_str().unwrap());
    sweep(&stado, "b7", &format!(". $STADO_CACHE_DIR/a/bin/activate; {install}"), &python);
    std::fs::remove_file(stado.working_folder().join("pyproject.toml")).unwrap();
    stado.env("PYTHONPATH", source);
    sweep(&stado, "b8", "true", "python3");
}
