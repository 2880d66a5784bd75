//! Jobs on this host.

mod arrays;
mod batch_control;
mod buckets;
mod coordinator;
mod crashes;
mod data;
mod debugging;
mod dependencies;
mod env_values;
mod environment;
mod gpus;
mod isolation;
mod job_files;
mod live_output;
mod market;
mod outages;
mod pipelines;
mod queue;
mod refusals;
mod reports;
mod results;
mod resuming;
mod running;
mod setup;
mod shell;
mod sources;
mod stopping;
mod sweeps;
mod transfer_kills;
mod volumes;
mod web_sources;
mod working_folder;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::{Stado, wait_until};

/// A Stado that runs jobs on this host.
fn local() -> Stado {
    let mut stado = Stado::new();
    stado.env("WC_PROVIDERS", "local");
    stado.env("PATH", std::env::var_os("PATH").unwrap());
    stado
}

/// A file outside the home and the working folder, through which a test and its job communicate.
fn shared(stado: &Stado, name: &str) -> PathBuf {
    stado.home().with_file_name(name)
}

/// A shell command that waits for [`open_gate`], or until the test's folder has been deleted.
fn gate(stado: &Stado) -> String {
    let gate = shared(stado, "gate");
    let folder = stado.working_folder();
    format!(
        "while [ ! -e '{}' ] && [ -d '{}' ]; do sleep 0.05; done",
        gate.display(),
        folder.display()
    )
}

fn open_gate(stado: &Stado) {
    write(&shared(stado, "gate"), "");
}

fn write(path: &Path, contents: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, contents).unwrap();
}

fn write_program(path: &Path, script: &str) {
    write(path, &format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
}

/// A file of the working folder.
#[track_caller]
fn read(stado: &Stado, name: &str) -> String {
    fs::read_to_string(stado.working_folder().join(name)).unwrap()
}

#[track_caller]
fn job(stado: &Stado, id: &str) -> Value {
    stado.json(&["status", id])["jobs"][0].take()
}

#[track_caller]
fn logs(stado: &Stado, id: &str) -> String {
    stado.run(&["logs", id]).success().stdout
}

#[track_caller]
fn wait_for_log(stado: &Stado, id: &str, text: &str) {
    wait_until(&format!("{id} prints {text}"), || stado.run(&["logs", id]).stdout.contains(text));
}

/// Whether the process whose id a job wrote to `file` still runs. A zombie has no command line.
fn is_alive(file: &Path) -> bool {
    let pid = fs::read_to_string(file).unwrap();
    fs::read(format!("/proc/{}/cmdline", pid.trim())).is_ok_and(|line| !line.is_empty())
}
