//! Checks which dependencies each cargo feature and each adapter pulls in.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Result, ensure};

use crate::shell::{cargo, output, root, run};

const STORAGE_FEATURES: [&str; 4] = ["postgres", "s3", "gcs", "azure-blob"];
/// Name prefixes of the database, server, SSH and encryption crates that no adapter may use.
const FORBIDDEN_IN_ADAPTERS: [&str; 8] =
    ["sqlx", "libsqlite3", "object_store", "axum", "rcgen", "russh", "ssh-key", "age"];

pub fn check_isolation() -> Result<()> {
    let providers = providers()?;
    let vendors_with = |feature: &str| -> Result<Vec<String>> {
        let tree = crates_in(&["-p", "stado-cli", "--no-default-features", "--features", feature])?;
        Ok(providers.iter().filter(|id| tree.contains(&format!("stado-{id}"))).cloned().collect())
    };
    for feature in STORAGE_FEATURES.into_iter().chain([""]) {
        let vendors = vendors_with(feature)?;
        ensure!(vendors.is_empty(), "with the features `{feature}`, the binary has {vendors:?}");
    }
    let by_default = vendors_with("default")?;
    ensure!(by_default == providers, "by default, the binary has only {by_default:?}");
    for id in &providers {
        let vendors = vendors_with(id)?;
        ensure!(vendors == [id.as_str()], "the feature {id} pulls in {vendors:?}");

        let adapter = format!("stado-{id}");
        let tree = crates_in(&["-p", &adapter])?;
        let is_forbidden = |name: &&String| match name.strip_prefix("stado-") {
            Some(ours) => ours != "core" && ours != id,
            None => FORBIDDEN_IN_ADAPTERS.iter().any(|prefix| name.starts_with(prefix)),
        };
        let forbidden: Vec<_> = tree.iter().filter(is_forbidden).collect();
        ensure!(forbidden.is_empty(), "{adapter} pulls in {forbidden:?}");
        println!("{id}: no other vendor; the adapter is {} crates in all", tree.len());
    }
    Ok(())
}

pub fn build_each_alone() -> Result<()> {
    for feature in providers()?.iter().map(String::as_str).chain(STORAGE_FEATURES) {
        println!("building with {feature} alone");
        run(cargo("build --locked --quiet --no-default-features --features").arg(feature))?;
    }
    Ok(())
}

/// The providers' ids, sorted. Each is also the name of a folder and of a cargo feature.
fn providers() -> Result<Vec<String>> {
    let folders = fs::read_dir(root().join("crates/providers"))?;
    let ids = folders.map(|folder| Ok(folder?.file_name().to_string_lossy().into_owned()));
    Ok(Vec::from_iter(ids.collect::<Result<BTreeSet<_>>>()?))
}

/// The names of all crates in the dependency tree that these `cargo tree` arguments select.
fn crates_in(selection: &[&str]) -> Result<BTreeSet<String>> {
    let tree = output(cargo("tree --locked --edges normal,build --prefix none").args(selection))?;
    Ok(tree.lines().filter_map(|line| line.split(' ').next()).map(str::to_owned).collect())
}
