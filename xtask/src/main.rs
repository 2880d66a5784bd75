//! Stado's chores: `cargo xtask --help`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::Parser;

#[derive(Parser)]
enum Chore {
    /// Write the reference pages in docs/ from the code; a test fails while they are stale
    Docs,
    /// Time a release build beside its peers, as whole processes and with durability on
    Bench {
        /// Only these parts, such as `sweep` or `fleet`
        parts: Vec<String>,
    },
    /// Build a statically linked stado, which runs as the agent on any x86-64 Linux machine
    Static,
    /// Run the engine under random faults, then kill real coordinators and agents (as root)
    Soak {
        /// How many seeds to run
        #[arg(long, default_value_t = 10_000)]
        seeds: u64,
        /// How many processes to kill
        #[arg(long, default_value_t = 200)]
        kills: u64,
    },
}

fn main() -> Result<()> {
    match Chore::parse() {
        Chore::Docs => {
            for file in ["commands.md", "providers.md", "settings.md", "openapi.json"] {
                let page = file.split('.').next().unwrap_or(file);
                let text = output(cargo().args(["run", "--quiet", "--", "reference", page]))?;
                fs::write(root().join(format!("docs/{file}")), text)?;
            }
        }
        Chore::Bench { parts } => bench(&parts)?,
        Chore::Static => {
            // Without --target, the flag would reach procedural macros, which cannot be static.
            const TARGET: &str = "x86_64-unknown-linux-gnu";
            let mut build = cargo();
            build.env("RUSTFLAGS", "-C target-feature=+crt-static");
            output(build.args(["build", "--release", "--target", TARGET]))?;
            println!("{}", target().join(TARGET).join("release/stado").display());
        }
        Chore::Soak { seeds, kills } => {
            let engine = "test -p stado-engine --test it --profile soak -- --nocapture random::";
            let real = "test --workspace --test it -- --nocapture --include-ignored kills::";
            let parts = [(engine, "STADO_SEEDS", seeds), (real, "STADO_KILLS", kills)];
            for (words, variable, count) in parts.into_iter().filter(|(.., count)| *count > 0) {
                run(cargo().args(words.split(' ')).env(variable, count.to_string()))?;
            }
        }
    }
    Ok(())
}

fn bench(parts: &[String]) -> Result<()> {
    const PEERS: [(&str, &[&str]); 2] = [
        ("dstack", &["dstack[server]==0.22.5", "sentry-sdk<3"]),
        ("hyperqueue", &["hyperqueue==0.27.0"]),
    ];
    let (peers, built) = (target().join("peers"), target().join("release"));
    for (name, packages) in PEERS {
        run(Command::new("python3").args(["-m", "venv"]).arg(peers.join(name)))?;
        let mut pip = Command::new(peers.join(name).join("bin/pip"));
        run(pip.args(["install", "--quiet", "--disable-pip-version-check"]).args(packages))?;
    }
    run(cargo().args(["build", "--release", "-p", "stado-cli", "-p", "bench"]))?;
    // A peer has outward defaults, so nothing but loopback is within reach.
    let mut isolated = Command::new("unshare");
    isolated.args([
        "--map-root-user",
        "--net",
        "sh",
        "-c",
        r#"ip link set lo up && exec "$@""#,
        "sh",
    ]);
    isolated.arg(built.join("bench")).arg("--stado").arg(built.join("stado"));
    run(isolated.arg("--peers").arg(peers).args(parts).stderr(Stdio::inherit()))
}

fn root() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}

fn target() -> PathBuf {
    root().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

fn cargo() -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(root()).stderr(Stdio::inherit());
    cargo
}

fn run(command: &mut Command) -> Result<()> {
    output(command.stdout(Stdio::inherit())).map(drop)
}

/// What a command that must succeed prints.
fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} ended with {}: {complaint}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}
