//! Installing the peers, and running the benchmarks beside them.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use anyhow::Result;

use crate::shell::{cargo, run, target};

const PEERS: [(&str, &[&str]); 2] = [
    ("dstack", &["dstack[server]==0.22.5", "sentry-sdk<3"]),
    ("hyperqueue", &["hyperqueue==0.27.0"]),
];

pub fn measure(parts: &[String]) -> Result<()> {
    let (peers, built) = (target().join("peers"), target().join("release"));
    for (name, packages) in PEERS {
        run(Command::new("python3").args(["-m", "venv"]).arg(peers.join(name)))?;
        let mut pip = Command::new(peers.join(name).join("bin/pip"));
        run(pip.args(["install", "--quiet", "--disable-pip-version-check"]).args(packages))?;
    }
    // Apart, so that what is measured has the features of an installed build.
    run(&mut cargo("build --release -p stado-cli"))?;
    run(&mut cargo("build --profile soak -p bench"))?;
    // A peer has outward defaults, so nothing but loopback is within reach.
    let mut isolated = Command::new("unshare");
    // The machines of `booting` need the real root, with all of its accounts.
    if std::fs::metadata("/proc/self")?.uid() != 0 {
        isolated.arg("--map-root-user");
    }
    isolated.args(["--net", "sh", "-c"]);
    isolated.args([r#"ip link set lo up && exec "$@""#, "sh"]);
    isolated.arg(target().join("soak/bench")).arg("--stado").arg(built.join("stado"));
    run(isolated.arg("--peers").arg(peers).args(parts))
}
