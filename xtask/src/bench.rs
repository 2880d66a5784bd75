//! Installs the tools that Stado is compared with, and runs the benchmarks.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use anyhow::Result;

use crate::shell::{cargo, run, target_dir};

/// The tools that Stado is compared with, the part that runs each, and its pip packages.
const PEERS: [(&str, &str, &[&str]); 2] = [
    ("dstack", "dstack", &["dstack[server]==0.22.5", "sentry-sdk<3"]),
    ("hyperqueue", "sweep", &["hyperqueue==0.27.0"]),
];

pub fn run_benchmarks(parts: &[String]) -> Result<()> {
    let peers = target_dir().join("peers");
    for (name, part, packages) in PEERS {
        if !parts.is_empty() && !parts.iter().any(|chosen| chosen == part) {
            continue;
        }
        run(Command::new("python3").args(["-m", "venv"]).arg(peers.join(name)))?;
        let mut pip = Command::new(peers.join(name).join("bin/pip"));
        run(pip.args(["install", "--quiet", "--disable-pip-version-check"]).args(packages))?;
    }
    // Two separate builds, so that the measured binary has the same features as an installed one.
    run(&mut cargo("build --release -p stado-cli"))?;
    run(&mut cargo("build --profile soak -p bench"))?;
    // A peer contacts the internet by default, so the benchmark gets a network with only loopback.
    let mut isolated = Command::new("unshare");
    // A part that runs sshd needs all of the host's accounts, so root stays out of a user namespace.
    if std::fs::metadata("/proc/self")?.uid() != 0 {
        isolated.arg("--map-root-user");
    }
    isolated.args(["--net", "sh", "-c"]);
    isolated.args([r#"ip link set lo up && exec "$@""#, "sh"]);
    isolated
        .arg(target_dir().join("soak/bench"))
        .arg("--stado")
        .arg(target_dir().join("release/stado"));
    run(isolated.arg("--peers").arg(peers).args(parts))
}
