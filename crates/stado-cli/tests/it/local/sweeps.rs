//! Grids, batch files and the index of results.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;

use serde_json::{Value, json};

use super::{job, local, logs, read, write};
use crate::support::{Stado, assert_contains};

/// The cells of some columns of an `index.csv`, with one row for each job.
pub fn columns<const N: usize>(stado: &Stado, dir: &str, names: [&str; N]) -> Vec<[String; N]> {
    let path = stado.working_folder().join(dir).join("index.csv");
    let mut index = csv::Reader::from_path(path).unwrap();
    let header = index.headers().unwrap().clone();
    let places = names.map(|name| header.iter().position(|column| column == name).unwrap());
    let rows = index.records().map(Result::unwrap);
    rows.map(|row| places.map(|place| row[place].to_owned())).collect()
}

#[test]
fn a_grid_with_an_array_runs_and_indexes_every_combination() {
    let stado = local();
    let line = "echo $opt $lr $STADO_INDEX | tee $STADO_OUTPUT_DIR/said; [ $opt$lr != sgd-1 ]";
    let grid = ["--grid", "opt=adam,sgd", "--grid", "lr=1e-3,-1", "--array", "7-8"];
    let run = stado.run(&[&["run"], &grid[..], &["--", line]].concat());
    let said = "adam 1e-3 7\nadam 1e-3 8\nadam -1 7\nadam -1 8\n\
                sgd 1e-3 7\nsgd 1e-3 8\nsgd -1 7\nsgd -1 8\n";
    assert_eq!((run.code, run.stdout.as_str()), (Some(1), said), "{run:?}");
    assert_contains(&run.stderr, "==> b1.3 lr=-1 opt=adam index 7 <==");

    let last = job(&stado, "b1.8");
    assert_eq!(last["parameters"], json!({"opt": "sgd", "lr": "-1"}));
    assert_contains(&stado.run(&["status", "b1"]).stdout, "exit code 1  lr=-1 opt=sgd index 8\n");
    assert_eq!(read(&stado, "stado-results/b1/5/said"), "sgd 1e-3 7\n");
    let names =
        ["id", "index", "opt", "lr", "state", "exit_code", "attempts", "provider", "folder"];
    let rows = columns(&stado, "stado-results/b1", names);
    assert_eq!(rows.len(), 8);
    assert_eq!(rows[0], ["b1.1", "7", "adam", "1e-3", "succeeded", "0", "1", "local", "1"]);
    assert_eq!(rows[7], ["b1.8", "8", "sgd", "-1", "failed", "1", "1", "local", "8"]);
}

#[test]
fn a_grid_value_is_never_interpreted_by_a_shell_or_a_spreadsheet() {
    let stado = local();
    let grid = "state=$(echo run); echo run,=1+1,a\\,\"b\",two\nlines";
    let run = stado.run(&["run", "--grid", grid, "--", "printf '[%s]' \"$state\""]).success();
    assert_eq!(run.stdout, "[$(echo run); echo run]\n[=1+1]\n[a,\"b\"]\n[two\nlines]\n");

    assert_eq!(stado.json(&["results", "b1", "out"])["index"], "out/index.csv");
    let cells = columns(&stado, "out", ["grid.state"]).concat();
    assert_eq!(cells, ["$(echo run); echo run", "'=1+1", "a,\"b\"", "two\nlines"]);
    assert_eq!(columns(&stado, "out", ["state", "folder"])[0], ["succeeded", ""]);
}

#[test]
fn a_batch_file_gives_the_same_jobs_however_it_was_saved() {
    let stado = local();
    let windows = "\u{feff}echo é $STADO_INDEX\r\n\r\n  # a comment\r\n \t\r\necho '#two' ";
    write(&stado.working_folder().join("jobs.txt"), windows);
    let from_file = stado.run(&["run", "--batch", "jobs.txt"]).success();
    let clean = "echo é $STADO_INDEX\necho '#two'\n";
    let piped = stado.run_with_input(&["run", "--no-workdir", "--batch", "-"], clean).success();
    assert_eq!([from_file.stdout, piped.stdout], ["é 1\n#two\n"; 2]);
    for dir in ["stado-results/b1", "stado-results/b2"] {
        assert_eq!(columns(&stado, dir, ["command"]).concat(), Vec::from_iter(clean.lines()));
    }
}

#[test]
fn a_batch_file_larger_than_a_request_is_read_a_row_at_a_time() {
    let stado = local();
    let lines: String = (1..=50_000).map(|n| format!("echo this is line number {n}\n")).collect();
    stado.run(&["queue", "pause"]).success();
    let submitted = stado.run_with_input(&["submit", "--json", "--batch", "-"], &lines);
    assert_eq!(submitted.success().json()["jobs"], 50_000);
    stado.run(&["cancel", "b1"]).success();
    stado.run(&["queue", "resume"]).success();

    stado.run(&["rerun", "b1.49999"]).success();
    stado.run(&["wait", "b2"]).success();
    assert_eq!(logs(&stado, "b2"), "this is line number 49999\n");
}

#[test]
fn a_job_whose_command_is_missing_from_the_store_fails_and_runs_nothing() {
    let stado = local();
    stado.run(&["queue", "pause"]).success();
    stado.run_with_input(&["submit", "--batch", "-"], "echo one\necho two\n").success();
    fs::remove_dir_all(stado.home().join("store/tables")).unwrap();
    stado.run(&["queue", "resume"]).success();
    assert_eq!(stado.run(&["wait", "b1"]).stdout, "b1: 2 failed\n");
    assert_contains(job(&stado, "b1.2")["reason"].as_str().unwrap(), "is missing or damaged");
    assert_eq!(logs(&stado, "b1"), "");
}

#[test]
fn an_oversized_or_unreadable_sweep_is_refused_before_anything_is_created() {
    let stado = local();
    let thousand = format!("={}", ["x"; 1000].join(","));
    let a = format!("a{thousand}");
    let b = format!("b{thousand}");
    let product = ["submit", "--grid", &a, "--grid", &b, "--array", "1-2", "--", "true"];
    assert_contains(&stado.refusal(&product, ""), "1000 × 1000 × 2 is more than 1,000,000 jobs");

    let utf16: Vec<u8> = "\u{feff}true\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let files: [(&[u8], _); 5] = [
        (&b":\n".repeat(1_000_001), "jobs, line 1000001: this is more than 1,000,000 jobs"),
        (&utf16[2..], "jobs, line 1: this contains a NUL character"),
        (b"true\necho caf\xe9\n", "jobs, line 2: this is not UTF-8"),
        (b"# nothing\n\n", "jobs contains no command"),
        (b"\ntrain \\\n  --fast\n", "jobs, line 2: the line ends with a backslash"),
    ];
    for (contents, cause) in files {
        fs::write(stado.working_folder().join("jobs"), contents).unwrap();
        assert_contains(&stado.refusal(&["submit", "--batch", "jobs"], ""), cause);
    }
}

#[test]
fn a_grid_whose_names_would_not_reach_the_job_queues_nothing() {
    let mut stado = local();
    stado.env("TOKEN", "a secret value");
    let cases = [
        (["--grid", "x=3"], "`x` is given twice"),
        (["--env", "x=3"], "`x` is also given with --env"),
        (["--secret=TOKEN", "--grid=TOKEN=1"], "`TOKEN` is also given with --secret"),
        (["--grid", "STADO_INDEX=3"], "is kept for the variables that Stado sets"),
        (["--grid", "batch-size=3"], "`batch-size` cannot name a variable"),
        (["--grid", "y=1,2,"], "its last value is empty"),
        (["--setup", " "], "--setup is empty"),
    ];
    for ([flag, value], cause) in cases {
        let refused = stado.run(&["submit", "--grid", "x=1,2", flag, value, "--", "true"]);
        assert_ne!(refused.code, Some(0));
        assert_contains(&refused.stderr, cause);
    }
    assert_eq!(stado.json(&["status"])["batches"], Value::Array(Vec::new()));
}

#[test]
fn a_working_folder_is_size_limited_and_sent_once() {
    let stado = local();
    let weights = File::create(stado.working_folder().join("weights")).unwrap();
    let submit = |flags: &[&str]| stado.run(&[&["submit"], flags, &["--", "true"]].concat());
    weights.set_len(3 << 30).unwrap();
    assert_contains(&submit(&[]).stderr, "than 1 GB. Its largest files are weights (3 GB)");
    assert_contains(&submit(&["--max-workdir", "2"]).stderr, "contains more than 2 GB");
    weights.set_len(2 << 20).unwrap();
    assert_eq!(submit(&["--max-workdir", "1MB"]).code, Some(1));
    assert_eq!(stado.run(&["status"]).stdout, "no jobs\n");

    let stored = || {
        submit(&["--max-workdir", "2MB"]).success();
        let files = [stado.stored("chunks"), stado.stored("manifests")].concat();
        files.iter().map(|file| file.ino()).collect::<Vec<_>>()
    };
    assert_eq!(stored(), stored());
}

/// Fails for the values 3 and 7 in the first batch, and then leaves a file that a success does not.
const FAILS_AT_FIRST: &str = r#"cd "$STADO_OUTPUT_DIR"; echo "$x ${STADO_JOB_ID%.*}" >model
    case $STADO_JOB_ID in b1.3|b1.7) mkdir crash; touch crash/dump; exit 1; esac"#;

fn fetch_a_sweep_with_failures(stado: &Stado) {
    stado.run(&["run", "-o", "o", "--grid", "x=1,2,3,4,5,6,7,8,9,1e1", "--", FAILS_AT_FIRST]);
}

#[track_caller]
fn rerun(stado: &Stado, args: &[&str]) {
    let batch = stado.run(&[&["rerun"], args].concat()).success().stdout;
    stado.run(&["wait", batch.trim()]).success();
}

/// Checks that each row's folder holds the model of that row's value and batch. Returns the ids.
#[track_caller]
fn consistent_ids(stado: &Stado) -> String {
    let rows = columns(stado, "o", ["id", "x", "folder", "state"]);
    for [id, x, folder, state] in &rows {
        let batch = id.split('.').next().unwrap();
        assert_eq!(read(stado, &format!("o/{folder}/model")), format!("{x} {batch}\n"));
        let has_crash = stado.working_folder().join(format!("o/{folder}/crash")).exists();
        assert_eq!(has_crash, state == "failed", "{id}");
    }
    rows.into_iter().map(|[id, ..]| id).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_reruns_rows_and_files_replace_the_failed_ones() {
    let stado = local();
    fetch_a_sweep_with_failures(&stado);
    write(&stado.working_folder().join("o/3/notes"), "mine");
    rerun(&stado, &["b1", "--failed"]);
    let fetched = stado.run(&["results", "b2", "o"]).success();
    let merged = "b1.1 b1.2 b2.1 b1.4 b1.5 b1.6 b2.2 b1.8 b1.9 b1.10";
    assert_eq!(consistent_ids(&stado), merged);
    assert_eq!(read(&stado, "o/3/notes"), "mine");
    assert_contains(&fetched.stderr, "Moved the earlier files of b1.3 and 1 more");
    assert_eq!(read(&stado, "o/.stado-replaced/b1.3/model"), "3 b1\n");
    assert!(!stado.working_folder().join("o/index.old.csv").exists());

    let again = stado.run(&["results", "b1", "o"]).success();
    assert_contains(&again.stderr, "holds the results of b2.1, a later run of b1.3");
    assert_contains(&stado.run(&["results", "b1.3", "o/3"]).stderr, "name another folder");
    assert_eq!(consistent_ids(&stado), merged);

    // A rerun that never started replaces nothing, and one job goes to its own folder.
    stado.run(&["queue", "pause"]).success();
    stado.run(&["rerun", "b1"]).success();
    stado.run(&["cancel", "b3"]).success();
    stado.run(&["queue", "resume"]).success();
    stado.run(&["results", "b3", "o"]).success();
    rerun(&stado, &["b2.2"]);
    stado.run(&["results", "b4.2", "o"]).success();
    assert_eq!(consistent_ids(&stado), merged.replace("b2.2", "b4.2"));
}

#[test]
fn a_rerun_of_the_job_at_index_zero_keeps_its_folder() {
    let stado = local();
    stado.run(&["run", "-o", "o", "--array", "0-1", "--", FAILS_AT_FIRST]).success();
    rerun(&stado, &["b1.0"]);
    stado.run(&["results", "b2", "o"]).success();
    assert_eq!(columns(&stado, "o", ["id"]).concat(), ["b2.0", "b1.1"]);
    assert_eq!(read(&stado, "o/0/model"), " b2\n");
}

#[test]
fn a_second_sweep_reuses_a_folder_without_mixing_or_losing_files() {
    let stado = local();
    fetch_a_sweep_with_failures(&stado);
    let first = read(&stado, "o/index.csv");
    write(&stado.working_folder().join("o/2026/notes"), "mine");
    let other = ["--grid", "x=20,30", "--", FAILS_AT_FIRST];
    let run = stado.run(&[&["run", "-o", "o"], &other[..]].concat()).success();
    assert_contains(&run.stderr, "Moved the sweep that was in o to o/.stado-replaced/sweep.");
    assert_eq!(consistent_ids(&stado), "b2.1 b2.2");
    assert!(!stado.working_folder().join("o/3").exists());
    assert_eq!(read(&stado, "o/2026/notes"), "mine");
    assert_eq!(read(&stado, "o/.stado-replaced/sweep/index.csv"), first);
    assert_eq!(read(&stado, "o/.stado-replaced/sweep/3/model"), "3 b1\n");

    // A single job can be fetched beside them, but not into another job's folder.
    stado.run(&["run", "-o", "o", "--", "touch plot; false"]);
    assert!(stado.working_folder().join("o/plot").exists());
    for args in [["b1.1", "o/1"], ["b2.2", "o/1"]] {
        let refused = stado.run(&[&["results"], &args[..]].concat());
        assert_eq!(refused.code, Some(1));
        assert_contains(&refused.stderr, "name another folder");
    }
    assert_eq!(consistent_ids(&stado), "b2.1 b2.2");

    // Another home has a b1 too, and a copy of the folder may lack the hidden record.
    let stranger = local();
    stranger.run(&[&["run"], &other[..]].concat()).success();
    let dir = stado.working_folder().join("o");
    fs::remove_file(dir.join(".stado-fetched")).unwrap();
    stranger.run(&["results", "b1", dir.to_str().unwrap()]).success();
    assert_eq!(consistent_ids(&stado), "b1.1 b1.2");
    assert_eq!(read(&stado, "o/.stado-replaced/sweep-2/1/model"), "20 b2\n");

    for own in ["mine/index.csv", "numbered/2/model"] {
        write(&stado.working_folder().join(own), "mine");
        let refused = stado.run(&["results", "b2", own.split('/').next().unwrap()]);
        assert_eq!((refused.code, read(&stado, own).as_str()), (Some(1), "mine"));
    }
}

#[test]
fn an_emptied_folder_accepts_another_sweep() {
    let stado = local();
    stado.run(&["run", "-o", "o", "--grid", "x=1", "--", FAILS_AT_FIRST]).success();
    fs::remove_dir_all(stado.working_folder().join("o/1")).unwrap();
    fs::remove_file(stado.working_folder().join("o/index.csv")).unwrap();
    stado.run(&["run", "-o", "o", "--grid", "x=5,6", "--", FAILS_AT_FIRST]).success();
    assert_eq!(consistent_ids(&stado), "b2.1 b2.2");
}

#[test]
fn an_index_that_a_spreadsheet_saved_is_kept_and_loses_no_row() {
    for has_record in [true, false] {
        let stado = local();
        fetch_a_sweep_with_failures(&stado);
        let mut saved = csv::WriterBuilder::new();
        saved.delimiter(b';').terminator(csv::Terminator::CRLF);
        let mut saved = saved.from_writer("\u{feff}".as_bytes().to_vec());
        saved.write_record(["note", "id", "x", "command"]).unwrap();
        for [id, x, command] in columns(&stado, "o", ["id", "x", "command"]).iter().rev() {
            saved.write_record(["good", id, &x.replace("1e1", "1,00E+01"), command]).unwrap();
        }
        let saved = String::from_utf8(saved.into_inner().unwrap()).unwrap();
        write(&stado.working_folder().join("o/index.csv"), &saved);
        if !has_record {
            fs::remove_file(stado.working_folder().join("o/.stado-fetched")).unwrap();
        }

        rerun(&stado, &["b1", "--failed"]);
        assert_contains(&stado.run(&["results", "b2", "o"]).success().stderr, "o/index.old.csv");
        assert_eq!(consistent_ids(&stado), "b1.1 b1.2 b2.1 b1.4 b1.5 b1.6 b2.2 b1.8 b1.9 b1.10");
        assert_eq!(read(&stado, "o/index.old.csv"), saved);
    }
}

#[test]
fn a_single_jobs_stale_files_do_not_mix_with_its_reruns() {
    let stado = local();
    write(&stado.working_folder().join("o/notes"), "mine");
    stado.run(&["run", "-o", "o", "--", &FAILS_AT_FIRST.replace("b1.3", "b1.0")]);
    rerun(&stado, &["b1"]);
    stado.run(&["results", "b2", "o"]).success();
    assert!(!stado.working_folder().join("o/crash").exists());
    assert_eq!(stado.run(&["results", "b1", "o"]).code, Some(1));
    assert_eq!([read(&stado, "o/model"), read(&stado, "o/notes")], [" b2\n", "mine"]);
}

#[test]
fn results_defaults_to_the_folder_of_run_unless_another_home_used_it() {
    let stado = local();
    stado.run(&["run", "--grid", "x=1,2", "--", FAILS_AT_FIRST]).success();
    assert_eq!(stado.json(&["results", "b1.2"])["dir"], "stado-results/b1");
    assert_eq!(columns(&stado, "stado-results/b1", ["folder"]).concat(), ["1", "2"]);

    let stranger = local();
    stranger.run(&["run", "--", FAILS_AT_FIRST]).success();
    let mut fetch = stranger.command(&["results", "b1"]);
    assert!(fetch.current_dir(stado.working_folder()).output().unwrap().status.success());
    assert_eq!(read(&stado, "stado-results/b1-2/model"), " b1\n");
}
