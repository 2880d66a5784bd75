//! Skarbiec as the credential store, the secrets of jobs, and where no secret may show.

mod jobs;
mod leaks;
mod profile;
mod reading;
mod storing;

use std::fs;
use std::path::Path;

use conformance::skarbiec::Skarbiec;
use serde_json::json;

use crate::support::Stado;

/// Selects a new, empty Skarbiec as the store.
fn skarbiec_for(stado: &Stado) -> Skarbiec {
    let skarbiec = Skarbiec::start().unwrap();
    for (setting, value) in [
        ("secrets.skarbiec.url", skarbiec.url()),
        ("secrets.skarbiec.token_file", skarbiec.token_file().display().to_string()),
        ("secrets.skarbiec.command", skarbiec.command()),
        ("credentials.store", "skarbiec".to_owned()),
    ] {
        stado.json(&["config", "set", setting, &value]);
    }
    skarbiec
}

/// Stores one field as the item `item-<role>`, under a grant that follows the role.
fn store_and_grant(skarbiec: &Skarbiec, role: &str, field: &str, value: &str) {
    skarbiec.store(&format!("item-{role}"), &[role], &json!({field: value})).unwrap();
    skarbiec.grant(&format!("role:{role}#{field}"));
}

fn allow_for_jobs(stado: &Stado, role: &str, field: &str) {
    stado.json(&["config", "set", "agent.skarbiec.roles", role]);
    stado.json(&["config", "set", "agent.skarbiec.secret_fields", &format!("{role}#{field}")]);
}

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

/// Also in hexadecimal, as libraries log the bytes that they carry.
#[track_caller]
fn assert_lacks(place: &str, bytes: &[u8], secret: &str) {
    let text = String::from_utf8_lossy(bytes);
    let hex: String = secret.bytes().map(|byte| format!("{byte:02x}")).collect();
    assert!(!text.contains(secret) && !text.contains(&hex), "{secret} is in {place}");
}

/// Returns the names of the files that it read. Others may come and go meanwhile.
#[track_caller]
fn assert_in_no_file(folder: &Path, secret: &str) -> Vec<String> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        names.extend(assert_in_no_file(&entry.path(), secret));
        if let Ok(bytes) = fs::read(entry.path()) {
            assert_lacks(&entry.path().display().to_string(), &bytes, secret);
            names.push(entry.file_name().into_string().unwrap());
        }
    }
    names
}
