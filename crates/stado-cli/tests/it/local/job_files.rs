//! `-f job.toml`.

use serde_json::json;

use super::{local, read, write};
use crate::support::assert_contains;

const JOB: &str = r#"# A sweep.
command = """
echo "$(cat data) $lr $dims $A $B"
"""
budget = 2.50
max_failures = 3
priority = -2
spot = false

[env]
A = "file"
B = 10

[grid]
lr = [1e-3, 0.10]
dims = ["64,64"]
"#;

#[test]
fn a_job_file_gives_the_same_jobs_when_saved_on_windows() {
    let stado = local();
    let folder = stado.working_folder().join("project");
    write(&folder.join("data"), "here");
    let windows = format!("\u{feff}{}", JOB.replace('\n', "\r\n"));
    let utf16 = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
    for contents in [JOB.as_bytes(), windows.as_bytes(), &utf16] {
        std::fs::write(folder.join("job.toml"), contents).unwrap();
        let run = stado.run(&["run", "-f", "project/job.toml"]).success();
        assert_eq!(run.stdout, "here 1e-3 64,64 file 10\nhere 0.10 64,64 file 10\n");
    }
    let status = stado.run(&["status", "b2"]).stdout;
    assert_contains(&status, "2 succeeded\nbudget $2.50, priority -2, max failures 3\n");
}

#[test]
fn flags_override_a_job_file_and_its_paths_are_relative_to_it() {
    let stado = local();
    let folder = stado.working_folder().join("project");
    write(&folder.join("src/data"), "src");
    write(&folder.join("lines"), "cat data");
    write(&folder.join("job.toml"), &format!("workdir = 'src'\n{JOB}"));
    let run = |flags: &[&str]| {
        stado.run(&[&["run", "--grid=lr=5", "-f", "project/job.toml"], flags].concat()).success()
    };
    assert_eq!(run(&["--env", "B=flag", "--priority", "9"]).stdout, "src 5 64,64 file flag\n");
    assert_eq!(stado.json(&["status", "b1"])["batches"][0]["priority"], json!(9));
    assert_eq!(run(&["--no-workdir", "--", "ls; echo $A"]).stdout, "file\n");
    assert_eq!(run(&["--batch", "project/lines"]).stdout, "src");

    write(&folder.join("job.toml"), "workdir = 'src'\nbatch = 'lines'\noutput = 'out'");
    assert_eq!(run(&[]).stdout, "src");
    assert!(folder.join("out/index.csv").exists());
    let submitted = stado.run(&["submit", "-f", "project/job.toml"]).success();
    assert_contains(&submitted.stderr, "`output` counts only in `stado run`");
}

#[test]
fn variables_come_from_this_shell_and_from_an_env_file_beside_the_job_file() {
    let mut stado = local();
    stado.env("A", "shell");
    let folder = stado.working_folder();
    write(&folder.join("project/.env"), "B=beside\nC=beside");
    write(&folder.join(".env"), "C=flag");
    write(
        &folder.join("project/job.toml"),
        "command = 'echo $A $B $C'\nenv = ['A']\nenv_file = '.env'",
    );
    let run = stado.run(&["run", "-f", "project/job.toml", "--env-file=.env"]).success();
    assert_eq!(run.stdout, "shell beside flag\n");
}

#[test]
fn a_job_files_checkpoint_and_shell_are_not_local_paths_and_patterns_combine() {
    let stado = local();
    let folder = stado.working_folder().join("project");
    let job = r#"command = 'mkdir -p saved; echo $STADO_ATTEMPT >>saved/all; touch a.tmp lr=1 lr=2; test $STADO_ATTEMPT = 2'
        retries = 1
        shell = 'sh'
        checkpoint = './saved/'
        discard = ['*.tmp', 'lr=1']"#;
    write(&folder.join("job.toml"), job);
    let absolute = format!("--checkpoint={}/saved", folder.display());
    for (batch, flag) in [("b1", "--priority=0"), ("b2", &absolute)] {
        stado.run(&["run", "-f", "project/job.toml", "--discard=lr=2", flag]).success();
        let results = stado.working_folder().join("stado-results").join(batch);
        assert_eq!(read(&stado, &format!("stado-results/{batch}/saved/all")), "1\n2\n");
        assert_eq!(std::fs::read_dir(results).unwrap().count(), 1);
    }
}

#[test]
fn a_mistake_in_a_job_file_is_refused_with_its_line() {
    let stado = local();
    let cases = [
        ("\n\nparalel = 2", "line 3: `paralel` is not an option (did you mean `parallel`?)"),
        ("cpus = 1\nparallel = 0", "line 2: invalid value '0' for `parallel`"),
        ("cpus = 1\ngpu = a10", "job.toml, line 2: "),
        ("spot = 'yes'", "line 1: `spot` takes true or false"),
        ("vram = [24, 48]", "line 1: one value is expected"),
        ("command = 'true'\nbatch = 'lines'", "line 2: `batch` cannot be used with `command`"),
        ("file = 'job.toml'", "`file` is not an option"),
        ("cpus = 1", "job.toml has no command"),
        ("c\0p\0u\0s\0", "job.toml, line 1: this contains a NUL character"),
    ];
    for (contents, cause) in cases {
        write(&stado.working_folder().join("job.toml"), contents);
        assert_contains(&stado.refusal(&["submit", "-f", "job.toml"], ""), cause);
    }
    assert_contains(&stado.refusal(&["run", "-f", "gone.toml"], ""), "cannot read gone.toml");
}
